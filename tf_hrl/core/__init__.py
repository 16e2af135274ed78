"""Spaces, step units, errors and other small parts that every package shares."""

from tf_hrl._moved import moved_submodules

__getattr__ = moved_submodules(__name__)
