"""Replay and rollout storage, held in variables."""
