"""Generated corpora, for the demo and the tests: written dialogues, synthesised sound and drawn faces."""
