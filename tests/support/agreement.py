"""When two sets of features count as the same."""

import numpy as np


def assert_agree(ours, reference):
    """Raw vectors of unrelated turns already have a cosine near 1, so each dimension is standardised first."""
    ours, reference = (np.array(values, float).reshape(len(values), -1) for values in (ours, reference))
    mean, sd = reference.mean(0), reference.std(0) + 1e-6
    ours, reference = ((values - mean) / sd for values in (ours, reference))

    def median_cosine(a, b):
        return np.median((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))

    assert median_cosine(ours, reference) >= 0.99
    assert median_cosine(np.roll(ours, 1, axis=0), reference) < 0.9, "shuffled turns must fail the same check"
