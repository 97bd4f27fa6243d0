"""Scores, and the folders and files that hold results."""
