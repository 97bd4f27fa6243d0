"""From a save folder to the report: its tables, its figures and its page."""
