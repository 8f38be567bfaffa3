"""Experiments on top of `fit`, all from the cache."""
