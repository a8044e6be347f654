"""Appending pieces to a SentencePiece model, whose own ids, pieces and scores stay."""
