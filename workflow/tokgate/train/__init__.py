"""Training: SentencePiece, the merge engine, extension and tags."""
