"""Test-time adaptation: one stream, and a short file for each method."""
