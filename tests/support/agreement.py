"""When two sets of features count as the same."""

import numpy as np

from fpkd.pipeline.encoders.agreement import agreement


def assert_agree(ours, reference):
    assert agreement(ours, reference) >= 0.99
    assert agreement(np.roll(ours, 1, axis=0), reference) < 0.9, "shuffled turns must fail the same check"
