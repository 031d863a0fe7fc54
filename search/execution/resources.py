"""Divides the available machines among a study's stages, as the study's `resources` section asks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nlichain.search.config.schema import Study
from nlichain.search.tuning.allocation import ResourceAllocation
from nlichain.trainables.common.errors import InputError

MAX_SLOTS = 1024  # the most workers at a time, for a cluster that sets no limit on its size


@dataclass(frozen=True)
class Machines:
    """A group of `count` identical machines, each of which has `cpus` CPUs and `gpus` GPUs."""

    cpus: float
    gpus: float
    count: int = 1

    def workers_that_fit(self, cpus: float, gpus: float) -> int:
        """Return how many workers these machines can run at a time, if each worker needs this many CPUs and GPUs."""
        by_gpus = self.gpus / gpus if gpus else math.inf
        if 0 < gpus < 1:  # a worker's fraction must come from a single GPU
            by_gpus = int(self.gpus) * _whole(1 / gpus)
        return self.count * _whole(min(self.cpus / cpus, by_gpus))

    def cpus_to_use_every_gpu(self, gpus: float) -> float:
        """Return one CPU for each worker with this share of a GPU, or less if that would leave a whole GPU idle."""
        workers_per_gpu = _whole(1 / gpus)
        if not self.cpus or self.cpus > (self.gpus - 1) * workers_per_gpu:
            return 1
        return max(0.01, math.floor(100 * self.cpus / (self.gpus * workers_per_gpu)) / 100)


def _whole(quotient: float) -> int:
    return int(quotient + 1e-9)  # the margin absorbs rounding, as in 0.3 / 0.1


def allocate(study: Study, machines: Sequence[Machines]) -> ResourceAllocation:
    """Return the CPUs, GPUs and workers that each stage gets, and how many workers fit on the machines at a time.

    Args:
        study: The study, whose `resources` section is the request.
        machines: The machines that exist, or that the cluster can start.

    Raises:
        InputError: The request is inconsistent, or the machines can never satisfy it. Ray would wait for ever.
    """
    requested = study.resources
    machines = [group for group in machines if group.count]
    cpus = requested.cpus_per_trial
    gpus = requested.gpus_per_trial
    if gpus is None:
        gpus = 1 if any(group.gpus for group in machines) else 0
    if 0 < gpus <= 1 and requested.leaves_cpus_open:
        cpus = min((group.cpus_to_use_every_gpu(gpus) for group in machines), default=cpus)
    prefix_workers = requested.workers_per_intermediate or requested.workers_per_trial
    most_workers = max(requested.workers_per_trial, prefix_workers if any(study.all_chains) else 1)
    slots = sum(group.workers_that_fit(cpus, gpus) for group in machines)
    if slots < most_workers:
        available = ", ".join(f"{group.count} × ({group.cpus:g} CPUs, {group.gpus:g} GPUs)" for group in machines)
        raise InputError(
            f"`resources`: a stage asks for {most_workers} × ({cpus:g} CPUs, {gpus:g} GPUs), but the available "
            f"machines have at most {available}. Lower gpus_per_trial, cpus_per_trial or workers_per_trial, or use a "
            "larger cluster."
        )
    if gpus > 1:
        raise InputError(
            "`resources.gpus_per_trial` is the number of GPUs for each worker, and a worker can use only one. "
            "To train a trial on several GPUs, set it to 1 and raise `workers_per_trial`."
        )
    if 0 < gpus < 1 and most_workers > 1:
        raise InputError(
            "`resources`: a stage with several workers cannot use a fraction of a GPU for each. "
            "Set `gpus_per_trial: 1`."
        )
    if study.training.precision == "fp16" and not gpus:
        raise InputError("`training.precision`: fp16 needs a GPU, and this study runs on CPUs. Use auto or bf16.")
    return ResourceAllocation(cpus, gpus, requested.workers_per_trial, prefix_workers, min(slots, MAX_SLOTS))
