"""Runs a study as a Slurm batch job: starts Ray on the job's nodes, and requeues the job if needed."""
