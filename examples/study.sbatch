#!/bin/bash
# Runs a study as a Slurm job, on one node or several. Activate nlichain's environment, and then run:
#
#   sbatch examples/study.sbatch STUDY --out DIR [--cache DIR] [other flags of `nlichain run`]
#
# Change the job's size below, or with flags: sbatch --nodes=2 --partition=gpu examples/study.sbatch …
# Ask for CPUs and memory in proportion to the GPUs: --gres=gpu:8 --cpus-per-task=16 --mem=128G
#SBATCH --job-name=nlichain
#SBATCH --nodes=1
#SBATCH --cpus-per-task=4
#SBATCH --gres=gpu:1
#SBATCH --mem=32G
#SBATCH --time=4:00:00
#
# With these settings, the job stops two minutes before its time limit, requeues itself, and appends to the same log.
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

if ! python -P -c 'import nlichain' 2>/dev/null; then
  echo "nlichain is not installed in this job's Python. Activate its environment, and submit the job again." >&2
  exit 2
fi
exec python -P -m nlichain.search.execution.slurm "$@"
