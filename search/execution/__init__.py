"""Runs a study's stages on machines: on a local Ray, on a Ray cluster, or in a Slurm job."""
