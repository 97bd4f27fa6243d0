"""The two ways to show a save folder's catalogue: the results page with its tables and figures, and `status`."""
