"""Trains one stage, with or without Ray: the training loop, its batches, checkpoints and devices."""
