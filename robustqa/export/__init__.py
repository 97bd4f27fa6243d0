"""Write a system as a folder that needs nothing else: its weights, its card and the commands that make it."""
