"""Finding speech in a recording, and transcribing it."""
