"""Sweeps: many runs in parallel processes, each judged by its mark."""
