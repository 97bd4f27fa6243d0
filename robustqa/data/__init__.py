"""Examples, and what a model sees of them: tokens, windows, crops and batches."""
