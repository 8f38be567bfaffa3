"""Decoding sound and pictures with PyAV."""
