"""Whole jobs: `Model` and `load`, a train command, and the check of an environment."""
