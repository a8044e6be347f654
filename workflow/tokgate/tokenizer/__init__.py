"""Loading, encoding, decoding, chat and export: one class a file format."""
