"""`nlichain curve`: the learning curve, from fine-tuning on samples of increasing size."""

from contextlib import ExitStack
from dataclasses import replace
from itertools import count, product
from typing import Any

import numpy as np

from nlichain.ensembling.candidates.candidate import Candidate, Predictions
from nlichain.ensembling.candidates.kinds import CURVE
from nlichain.search.commands.steps.conclusions import conclude
from nlichain.search.commands.steps.session import Session, opened, read_study_for
from nlichain.search.commands.steps.training import StageRunner, why_none_finished
from nlichain.search.config.loader import StudySource
from nlichain.search.study.candidates import store_candidates, trial_candidate
from nlichain.search.study.directory import Location
from nlichain.search.study.records import Trial
from nlichain.search.study.remembered import cache_for
from nlichain.search.tuning.plan import Plan
from nlichain.search.tuning.progress import Progress
from nlichain.search.tuning.recovery import probabilities, reopened
from nlichain.search.tuning.samplers.fixed import FixedSampler
from nlichain.trainables.common.errors import RunError
from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.common.store import Damaged


def curve(
    study: StudySource, out: Location, cache: Location | None, address: str | None, progress: Progress
) -> dict[str, Any]:
    """Train the learning curve's missing trials, store their predictions, and return the contents of summary.json."""
    cache = cache_for(out, cache, progress.warn)
    file = read_study_for(study, out, cache, progress, address)
    with opened(file, out, progress) as session, ExitStack() as stack:
        directory = session.directory
        runner = StageRunner(session, cache, address, stack)
        runner.begin(will_train=not directory.store.names("curve") or session.new_test)
        plan = runner.plan
        n_train = len(session.corpus.hold_out.train)
        too_large = [f"{size:,}" for size in plan.study.curve.sizes if size != "all" and size > n_train]
        if too_large:
            progress.warn(
                f"`curve.sizes`: train has {n_train:,} pairs, so that size replaces {' and '.join(too_large)}"
            )
        planned = curve_trials(plan)
        recorded = {trial.keys: trial for trial in directory.trials("curve")}
        resumed = []
        for trial in (recorded[trial.keys] for trial in planned if trial.keys in recorded):
            runs_again = trial.retry or (trial.status == "finished" and _candidate(session, plan, trial) is None)
            resumed.append(reopened(plan, directory, trial) if runs_again else trial)
        taken_ids = {trial.id for trial in recorded.values()}
        free_ids = (CURVE.id(number) for number in count() if CURVE.id(number) not in taken_ids)
        new = [trial.replace(id=next(free_ids)) for trial in planned if trial.keys not in recorded]
        trials = runner.run(FixedSampler(new), resumed, sorted({trial.size or 0 for trial in planned}))
        finished = [trial for trial in trials if trial.status == "finished"]
        if not finished:
            raise RunError(why_none_finished(trials))
        candidates = [_candidate(session, plan, trial) for trial in finished]
        store_candidates(directory, session.manifest, CURVE, list(filter(None, candidates)))
        return conclude(session)


def curve_trials(plan: Plan) -> list[Trial]:
    """Return a trial for each size, encoder, chain and seed of the curve, all with the same hyperparameters.

    The hyperparameters do not come from the search, which saw every label and would favour the small samples.
    """
    study = plan.study
    n_train = len(plan.corpus.hold_out.train)
    params = plan.space.typical | study.curve.model_dump(include=set(plan.space.dimensions), exclude_none=True)
    sizes = sorted({n_train if size == "all" else min(size, n_train) for size in study.curve.sizes})
    strip_deid = study.preprocessing.strip_deid
    configs = [config for config in plan.configs if config.prefix_seed == 0 and config.strip_deid == strip_deid]
    trials = []
    for repeat, size, config in product(range(study.curve.seeds), sizes, configs):
        seed = derive_seed(study.seed, "curve", plan.for_seed(config), size, repeat)
        trial = Trial(id=CURVE.id(0), kind="curve", **config._asdict(), params=params, seed=seed, size=size)
        trials.append(plan.with_stages(trial))
    return trials


def _candidate(session: Session, plan: Plan, trial: Trial) -> Candidate | None:
    """Return a finished trial with its predictions on test, or on dev if test has no labels.

    Return None if the predictions are missing or damaged.
    """
    corpus = session.corpus
    try:
        in_model_order = probabilities(plan, session.directory, trial, corpus.reported)
    except Damaged:
        return None
    alphabetical = in_model_order[:, np.argsort(corpus.label_names)]
    predictions = Predictions(alphabetical[None], tuple(corpus.hold_out_rows(corpus.reported)))
    return replace(trial_candidate(trial, session.manifest), predictions={corpus.reported: predictions})
