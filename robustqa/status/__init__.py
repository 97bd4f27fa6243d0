"""What a save folder holds: what is running, what is best, and what can be deleted."""
