"""Writing, reading and verifying shards."""
