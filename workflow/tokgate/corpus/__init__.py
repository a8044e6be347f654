"""Byte premiums, mixtures and the corpora that tokenizers train on."""
