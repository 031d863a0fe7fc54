"""Times encoders on this machine, and estimates the duration of a run for `check`. Nothing is written."""

from collections.abc import Collection
from functools import cache, partial

from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.identity import Reconciled
from nlichain.search.study.records import TrainingRecord
from nlichain.search.tuning.allocation import ResourceAllocation
from nlichain.search.tuning.artifacts import ArtifactCache
from nlichain.search.tuning.cost import CostModel, Rate
from nlichain.search.tuning.estimate import Estimate, RemainingWork, completed_epochs, estimate_run
from nlichain.search.tuning.plan import Plan
from nlichain.trainables.common.store import Store
from nlichain.trainables.stage import Job, is_trained


def probe_rates(costs: CostModel, artifacts: ArtifactCache, encoders: Collection[str], store: Store | None) -> None:
    """Time each of the named encoders as a worker would run it, and put the rates into `costs.probed_rates`.

    `store` is where the encoders' weights may already be stored.
    """
    plan = costs.plan
    gpus = costs.allocation.gpus
    config_by_encoder = {config.encoder: config for config in plan.configs if config.encoder in encoders}
    for name, config in reversed(config_by_encoder.items()):  # the last encoder's weights may still be in memory
        from nlichain.trainables.training.speed import seconds_per_token

        planned = plan.target_stages(config, plan.space.typical, seed=0)[0]
        job = Job(planned.stage, "", "", gpus=gpus, threads=costs.threads(planned), step=plan.step(name, gpus > 0))
        tokens = artifacts.tokens(plan, name, planned.train)
        seconds = seconds_per_token(job, artifacts.weights(plan.encoders[name], store), tokens)
        costs.probed_rates[name] = Rate.from_scoring(seconds * costs.speed_up(planned, workers=1))


def estimate_time(
    plan: Plan,
    allocation: ResourceAllocation,
    artifacts: ArtifactCache,
    directory: StudyDirectory | None,
    stored: Reconciled | None,
    store: Store | None,
    preparation_seconds: float,
) -> Estimate:
    """Estimate how long `nlichain run` would take on this machine, counting only what is not trained yet.

    Args:
        plan: The study's plan.
        allocation: The resources of each stage.
        artifacts: Provides the encoders' weights and tokens.
        directory: The study folder, if one was given.
        stored: What that folder holds.
        store: Where trained intermediate stages and encoders are cached, if anywhere.
        preparation_seconds: The time that it took to read the data and load the encoders.
    """
    work = _remaining_work(plan, directory, stored, store)
    encoders = plan.encoders.keys() if work.n_future_trials else {planned.config.encoder for planned in work.stages}
    if directory and encoders:
        artifacts.load_tokenizers(plan.encoders.values(), directory)
    n_trials = work.n_existing_trials + work.n_future_trials
    costs = CostModel(plan, allocation, n_trials, partial(artifacts.count_tokens, plan))
    probe_rates(costs, artifacts, encoders, store)
    return estimate_run(costs, work, preparation_seconds)


def _remaining_work(
    plan: Plan, directory: StudyDirectory | None, stored: Reconciled | None, store: Store | None
) -> RemainingWork:
    trials = stored.trials if stored else []
    to_run = plan.new_zero_shot_trials(trials)
    for trial in trials:
        needs_test_predictions = stored is not None and stored.new_test and trial.status == "finished"
        if trial.status == "running" or trial.retry or needs_test_predictions:
            to_run.append(trial)
    n_existing = sum(not trial.is_zero_shot for trial in trials)
    budget = max(plan.study.search.trials, stored.manifest.least_trials if stored else 0)
    n_future = max(0, budget - n_existing)
    configs = plan.configs if n_future else [trial.config for trial in to_run]
    is_cached = cache(lambda key: store is not None and is_trained(store, key))
    stages = plan.untrained_prefixes(configs, lambda prefix: is_cached(prefix.stage.key))
    stages += [planned for trial in to_run for planned in plan.stages_of(trial)]
    records: list[TrainingRecord] = [*to_run]
    if directory:
        records += [prefix for prefix in directory.prefixes() if prefix.status != "finished"]
    outcomes = {stage.key: stage.outcome for record in records for stage in record.stages}
    epochs_done = {
        planned.stage.key: completed_epochs(planned, outcomes[planned.stage.key])
        for planned in stages
        if planned.stage.key in outcomes
    }
    return RemainingWork(stages, epochs_done, n_existing, n_future)
