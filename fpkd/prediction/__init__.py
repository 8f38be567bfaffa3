"""Prediction, which joins both stages: from a recording to labelled turns."""
