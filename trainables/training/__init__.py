"""One stage, in any process: the loop, its batches, checkpoints and devices."""
