"""How a study's `resources:` divide the machines that there are, or can be, among its stages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nlichain.search.config.schema import Study
from nlichain.search.tuning.schedule import ResourceAllocation
from nlichain.trainables.common.errors import InputError

MOST_SLOTS = 1024  # where a node type has no limit


@dataclass(frozen=True)
class Machines:
    cpus: float
    gpus: float
    count: int = 1


def allocate(study: Study, machines: Sequence[Machines]) -> ResourceAllocation:
    """What each stage gets. Refuses what these machines can never give, since Ray would wait for it for ever."""
    asked, machines = study.resources, [kind for kind in machines if kind.count]
    cpus, gpus = asked.cpus_per_trial, asked.gpus_per_trial
    if gpus is None:
        gpus = 1 if any(kind.gpus for kind in machines) else 0
    prefix_workers = asked.workers_per_intermediate or asked.workers_per_trial
    widest = max(asked.workers_per_trial, prefix_workers if any(study.all_chains) else 1)
    slots = sum(
        kind.count * int(min(kind.cpus / cpus, kind.gpus / gpus if gpus else math.inf) + 1e-9) for kind in machines
    )
    if slots < widest:
        have = ", ".join(f"{kind.count} × ({kind.cpus:g} CPUs, {kind.gpus:g} GPUs)" for kind in machines)
        raise InputError(
            f"`resources`: a stage asks for {widest} × ({cpus:g} CPUs, {gpus:g} GPUs), and the most that there can "
            f"ever be is {have}. Lower gpus_per_trial, cpus_per_trial or workers_per_trial, or use a larger cluster."
        )
    if gpus > 1:
        raise InputError(
            "`resources.gpus_per_trial` counts per worker, and one worker uses one GPU. "
            "Set it to 1, and raise `workers_per_trial`."
        )
    if 0 < gpus < 1 < widest:
        raise InputError("`resources`: the workers of one stage cannot share a GPU. Set `gpus_per_trial: 1`.")
    if study.training.precision == "fp16" and not gpus:
        raise InputError("`training.precision`: fp16 needs a GPU, and would silently run as fp32. Use auto or bf16.")
    return ResourceAllocation(cpus, gpus, asked.workers_per_trial, prefix_workers, min(slots, MOST_SLOTS))
