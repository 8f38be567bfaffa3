"""Turning results into what the commands print."""
