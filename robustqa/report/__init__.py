"""From a save folder to the results page, with its tables and figures."""
