"""Fitting the embeddings of new pieces to a pretrained model, for `tokgate adapt --fit`."""
