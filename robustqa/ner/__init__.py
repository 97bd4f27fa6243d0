"""Tagging named entities: all that differs from answering questions."""
