"""`tokgate adapt`: a pretrained model with a changed vocabulary, without torch."""
