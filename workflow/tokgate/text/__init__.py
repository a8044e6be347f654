"""Sources of documents and parallel text, local or remote, and the demo data."""
