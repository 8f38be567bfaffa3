"""Metrics, their intervals, and the published figures that they stand beside."""
