"""Pydantic models: the one place for defaults and validation."""
