"""Checking the cache, and deleting from it."""
