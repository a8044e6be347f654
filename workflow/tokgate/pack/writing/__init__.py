"""Turning documents and conversations into shards."""
