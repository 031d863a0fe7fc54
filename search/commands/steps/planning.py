"""Plans a new study that has a preset, for the machines that will run it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from nlichain.search.commands.steps.downloads import download
from nlichain.search.config.durations import parse_duration
from nlichain.search.config.loader import Given, StudyFile, StudySource, read_study
from nlichain.search.config.schema import Resources
from nlichain.search.execution.memory import usable_memory
from nlichain.search.study.directory import Location, StudyDirectory
from nlichain.search.tuning.planner import Hardware, Planner, describe_choice
from nlichain.search.tuning.progress import Progress


def planned(
    build: Callable[[Given, int], StudyFile],
    given: Given,
    out: Location | None,
    address: str | None,
    progress: Progress,
) -> StudyFile:
    """Return a study with its preset's plan. A folder keeps the plan with which it first trained.

    Args:
        build: Returns the study for these defaults and, unless the user has decided that, with this many folds.
        given: The time limit, and the defaults that the folder has stored.
        out: The study folder, if one was given.
        address: The address of a Ray cluster, or None for this machine.
        progress: Is told the plan.
    """
    directory = None if out is None else StudyDirectory(out)
    manifest = directory.manifest_if_intact() if directory else None
    plain = build(given, (manifest.folds or 0) if manifest else 0)
    preset = plain.study.preset
    if preset is None or manifest is not None:
        return plain

    def study_with(keys: dict[str, Any], folds: int) -> StudyFile:
        return build(replace(given, defaults=given.defaults.with_plan(keys)), folds)

    download(plain.study.target.paths, plain.downloads, plain.to_fetch, progress)
    budget = plain.study.time_limit or parse_duration(given.defaults.presets[preset]["budget"])
    planner = Planner(plain, study_with, lambda: _hardware(address, plain.study.resources))
    chosen, better = planner.choose(budget)
    if chosen is None:  # Loading the encoders reports why they cannot be found.
        return plain
    for name, reason in planner.unavailable.items():
        progress.warn(f"{name} is left out of the plan: {reason}")
    for sentence in describe_choice(chosen, better, budget):
        progress.say(sentence)
    return replace(chosen.file, planned_seconds=chosen.seconds, planned_bytes=chosen.memory)


def read_planned(
    source: StudySource, given: Given, out: Location | None, address: str | None, progress: Progress
) -> StudyFile:
    """Read a study file or dict with its preset's plan. Such a study decides its own folds."""
    return planned(lambda given, _: read_study(source, given), given, out, address, progress)


def _hardware(address: str | None, resources: Resources) -> Hardware:
    """Return one worker's cores, and the GPUs and memory of this machine or of the Ray cluster at `address`."""
    from nlichain.search.execution.ray import cluster

    (machine,) = cluster.this_machine()
    with cluster.joined(address) as on_cluster:
        machines = cluster.cluster_machines() if on_cluster else [machine]
    gpus = 0 if resources.gpus_per_trial == 0 else int(sum(kind.count * kind.gpus for kind in machines))
    gets_spare_cores = not on_cluster and resources.leaves_cpus_open
    cores = machine.cpus if gets_spare_cores else min(resources.cpus_per_trial, machine.cpus)
    return Hardware(max(1, int(cores)), gpus, math.inf if on_cluster else usable_memory())
