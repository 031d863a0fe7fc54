"""This package runs a study as a Slurm batch job. It starts Ray on the job's nodes, and requeues the job if needed."""
