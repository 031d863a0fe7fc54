"""Starts or joins a Ray cluster from the command's own process, and passes stages to Ray Tune."""
