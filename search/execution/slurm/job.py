"""Reads what Slurm reports about the job that this process belongs to."""

import os
import re
import subprocess

from nlichain.trainables.common.errors import RunError, first_line


def scontrol(*arguments: str) -> str:
    """Run Slurm's `scontrol` with these arguments and return its output. Raise `RunError` if it fails."""
    command = ["scontrol", *arguments]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RunError(f"`{' '.join(command)}` failed: {first_line(error)}") from None
    if result.returncode:
        raise RunError(f"`{' '.join(command)}` failed: {(result.stderr or result.stdout).strip()}")
    return result.stdout


def show(kind: str, name: str) -> dict[str, str]:
    """Return the fields that `scontrol show` prints for a job or a node. `kind` is "job" or "node".

    If a field appears twice, the first value is returned, because a later one may be part of the user's own text.
    """
    output = re.sub(r"JobName=.*", "", scontrol("show", kind, name))
    return dict(reversed(re.findall(r"(\w+)=(\S*)", output)))


def job_id() -> str:
    """Return the id by which `scontrol` addresses this job and no other.

    In a job array that is ARRAY_TASK, because the last task's SLURM_JOB_ID addresses the whole array.
    """
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ["SLURM_JOB_ID"]


def node_count() -> int:
    """Return the number of nodes that the job has."""
    return int(os.environ.get("SLURM_JOB_NUM_NODES", "1"))


def other_node_address() -> str:
    """Return the host name or IP address at which Slurm reaches another node of this job."""
    names = scontrol("show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    name = next(name for name in names if name != os.environ["SLURMD_NODENAME"])
    try:
        return show("node", name).get("NodeAddr", name)
    except RunError:  # a site may hide the details of its nodes
        return name


def limit_libraries_to_allocation() -> None:
    """Set the environment variables that keep CUDA and the tokenizers to the GPUs and CPUs that the job was given.

    Many sites do not enforce a job's allocation. `this_machine` applies the limit on CPUs to Ray.
    """
    if "ROCR_VISIBLE_DEVICES" not in os.environ:  # Slurm sets one or both only for a job that was given a GPU
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
    if cpus := os.environ.get("SLURM_CPUS_ON_NODE"):
        os.environ.setdefault("RAYON_NUM_THREADS", cpus)  # the number of threads that the tokenizers use
