"""What both stages share: turns, modalities, features, errors, files and devices."""
