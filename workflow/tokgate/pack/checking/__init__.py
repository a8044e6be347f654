"""Checking that shards decode back to their source text."""
