"""From frames to one person's aligned face (eq. 7)."""
