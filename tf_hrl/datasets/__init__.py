"""Recorded episodes: reading them, checking them against an environment, and writing them."""
