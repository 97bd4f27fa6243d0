"""From files to batches: records, readers, windows and their cache."""
