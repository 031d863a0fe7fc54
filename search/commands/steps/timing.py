"""For `check`: times each encoder on this machine, and estimates the run from that. Writes nothing."""

import functools

from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.identity import Reconciled
from nlichain.search.study.records import Trial
from nlichain.search.tuning.artifacts import ArtifactCache
from nlichain.search.tuning.estimate import Estimate, Remaining, estimate
from nlichain.search.tuning.plan import Plan
from nlichain.search.tuning.schedule import ResourceAllocation
from nlichain.search.tuning.workload import Workload
from nlichain.trainables.common.store import Store
from nlichain.trainables.stage import Job, is_trained


def remaining(plan: Plan, directory: StudyDirectory | None, held: Reconciled | None, cache: Store | None) -> Remaining:
    def as_run_finds_it(trial: Trial) -> Trial:
        unscored = bool(held and held.new_test) and trial.status == "finished"
        return trial.replace(status="running") if trial.retry or unscored else trial

    trials = [as_run_finds_it(trial) for trial in held.trials] if held else []
    budget = max(plan.study.search.trials, held.manifest.least_trials if held else 0)
    return Remaining(
        [*plan.new_zero_shot_trials(trials), *trials],
        max(0, budget - sum(not trial.is_zero_shot for trial in trials)),
        directory.prefixes() if directory else [],
        functools.cache(lambda key: cache is not None and is_trained(cache, key)),
    )


def timed_estimate(
    plan: Plan,
    allocation: ResourceAllocation,
    artifacts: ArtifactCache,
    left: Remaining,
    cache: Store | None,
    preparing: float,
) -> Estimate:
    """`preparing` is the seconds that reading the data and loading the encoders have taken."""
    work, speeds = Workload(plan, allocation, functools.partial(artifacts.tokens, plan)), {}
    needed = plan.encoders.keys() if left.unasked else {trial.encoder for trial in left.open}
    for name in [name for name in reversed(plan.encoders) if name in needed]:  # the last may still be in memory
        from nlichain.trainables.training.speed import time_stage

        node = plan.targets(next(each for each in plan.configs if each.encoder == name), plan.space.typical, 0)[0]
        job = Job(
            node.stage, "", "", cpus=allocation.cpus, gpus=allocation.gpus, step=plan.step(name, allocation.gpus > 0)
        )
        speeds[name] = time_stage(
            job, artifacts.weights(plan.encoders[name], cache), artifacts.tokens(plan, name, node.train)
        )
    return estimate(work, left, speeds, preparing)
