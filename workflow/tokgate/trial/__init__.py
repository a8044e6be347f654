"""Small training runs that check a choice of tokenizer. Nothing else imports torch."""
