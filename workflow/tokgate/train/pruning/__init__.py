"""Removing the pieces of a tokenizer.json that some text needs least."""
