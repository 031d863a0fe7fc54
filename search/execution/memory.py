"""Reads a Slurm job's memory limit, and counts the processes that the kernel has killed for lack of memory."""

import os
import re
from contextlib import suppress
from pathlib import Path

ROOT = Path("/")
# The variable that each of --mem, --mem-per-cpu and --mem-per-gpu sets in MiB, and the one by which it is multiplied.
_SLURM_LIMITS = {
    "SLURM_MEM_PER_NODE": "",
    "SLURM_MEM_PER_CPU": "SLURM_CPUS_ON_NODE",
    "SLURM_MEM_PER_GPU": "SLURM_GPUS_ON_NODE",
}


def job_memory() -> int | None:
    """Return the bytes of memory that Slurm gave this job on this node, or None if it set no limit."""
    for limit, count in _SLURM_LIMITS.items():
        with suppress(KeyError, ValueError):
            if mebibytes := int(os.environ[limit]) * int(os.environ.get(count, 1)):  # --mem=0 asks for all memory
                return mebibytes * 2**20
    return None


def memory_remedy() -> str:
    """Return the advice for a process that was killed for lack of memory."""
    remedy = "raise resources.cpus_per_trial so that fewer trials share a machine"
    if limit := job_memory():
        return f"give the Slurm job more than its {limit / 2**30:.3g} GB with --mem, or {remedy}"
    return remedy


def kernel_kills() -> int:
    """Return how many processes of this control group, or else of this machine, the kernel has killed for memory."""
    counters = []
    with suppress(OSError):
        groups = (ROOT / "proc/self/cgroup").read_text()
        for controller, group in re.findall(r"^\d+:(memory|):(.*)", groups, re.MULTILINE):  # cgroup v2 names none
            name = "memory.oom_control" if controller else "memory.events"
            for folder in (Path(group), *Path(group).parents):
                counters.append(ROOT / f"sys/fs/cgroup/{controller}/{folder}/{name}")
    for path in (*counters, ROOT / "proc/vmstat"):
        with suppress(OSError):
            if match := re.search(r"^oom_kill (\d+)", path.read_text(), re.MULTILINE):
                return int(match[1])
    return 0
