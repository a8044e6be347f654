"""Keeping a tokenizer's ids: frozen folders, and the copies of tokenizers that a run replaces."""
