"""Batches, the update loop, gradient exchange, checkpoints and the Ray Train launcher."""
