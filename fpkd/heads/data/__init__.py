"""From an extraction to batches: labels, splits and standardisation."""
