"""Training heads: the loop, the loss and calibration."""
