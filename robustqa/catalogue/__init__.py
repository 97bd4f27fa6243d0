"""The one catalogue of a save folder. `status`, the results page and the model card only show it."""
