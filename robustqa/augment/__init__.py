"""Variants of questions and sentences."""
