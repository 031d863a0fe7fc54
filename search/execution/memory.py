"""Reads the memory limits of a container and a Slurm job, and counts the processes that the kernel has killed."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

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


def usable_memory() -> int:
    """Return the bytes of this machine's memory, or of a container's or a Slurm job's limit if that is lower."""
    limits = [psutil.virtual_memory().total, job_memory()]
    for path in _control_files("memory.limit_in_bytes", "memory.max"):
        with suppress(OSError, ValueError):  # The value is `max` if there is no limit.
            limits.append(int(path.read_text()))
    return min(filter(None, limits))


def _control_files(in_version_1: str, in_version_2: str) -> Iterator[Path]:
    """Yield the path of a file of the memory controller, for this process's control group and each of its parents."""
    with suppress(OSError):
        groups = (ROOT / "proc/self/cgroup").read_text()
        for controller, group in re.findall(r"^\d+:(memory|):(.*)", groups, re.MULTILINE):  # cgroup v2 names none
            for folder in (Path(group), *Path(group).parents):
                yield ROOT / f"sys/fs/cgroup/{controller}/{folder}/{in_version_1 if controller else in_version_2}"


def memory_remedy() -> str:
    """Return the advice for a process that was killed for lack of memory."""
    remedy = "raise resources.cpus_per_trial so that fewer trials share a machine"
    if limit := job_memory():
        return f"give the Slurm job more than its {limit / 2**30:.3g} GB with --mem, or {remedy}"
    return remedy


def kernel_kills() -> int:
    """Return how many processes of this control group, or else of this machine, the kernel has killed for memory."""
    for path in (*_control_files("memory.oom_control", "memory.events"), ROOT / "proc/vmstat"):
        with suppress(OSError):
            if match := re.search(r"^oom_kill (\d+)", path.read_text(), re.MULTILINE):
                return int(match[1])
    return 0
