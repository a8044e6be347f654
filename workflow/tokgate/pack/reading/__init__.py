"""Reading token ids back from shards."""
