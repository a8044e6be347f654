"""The versions of the package and of its trainers. docs/architecture.md says when each moves."""

__version__ = "0.4.0"

# The `trainer` in the meta.json of a tokenizer that tokgate trained itself. It names the last
# release that changed what a trainer writes, so other releases give the same bytes.
TOKGATE_TRAINER = {"name": "tokgate", "version": "0.1.0"}
