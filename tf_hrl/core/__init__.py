"""Spaces, step units, errors and other small parts that every package shares."""
