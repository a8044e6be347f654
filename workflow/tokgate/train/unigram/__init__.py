"""The native Unigram engine: segments, then seeds, then pruning, then a SentencePiece model."""
