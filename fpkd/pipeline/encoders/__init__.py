"""The frozen encoders. They take prompts and arrays, and so import neither PyAV nor mediapipe."""
