"""`curve`: fine-tuning on more and more labels."""

from contextlib import ExitStack
from itertools import count, product
from typing import Any

import numpy as np

from nlichain.search.commands.steps.conclusions import conclude
from nlichain.search.commands.steps.session import opened
from nlichain.search.commands.steps.training import StageRunner, why_none_finished
from nlichain.search.config.loader import Given, StudySource, read_study
from nlichain.search.study.caches import cache_for
from nlichain.search.study.directory import Location, StudyDirectory
from nlichain.search.study.records import Trial
from nlichain.search.study.results import FINE_TUNED, UNPARSED, FineTuned, sampled_rows
from nlichain.search.tuning.plan import Plan
from nlichain.search.tuning.progress import Progress
from nlichain.search.tuning.recovery import probabilities, reopened
from nlichain.search.tuning.samplers.fixed import FixedSampler
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import RunError
from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.common.store import Damaged


def curve_trials(plan: Plan) -> list[Trial]:
    """Settings are fixed, never taken from the search: that saw every label, and a small sample must not profit."""
    study, whole = plan.study, len(plan.corpus.hold_out.train)
    params = plan.space.typical | study.curve.model_dump(include=set(plan.space.dimensions), exclude_none=True)
    sizes = sorted({whole if size == "all" else min(size, whole) for size in study.curve.sizes})
    configs = [each for each in plan.configs if each.prefix_seed == 0 and each.strip_deid == study.target.strip_deid[0]]
    trials = []
    for repeat, size, config in product(range(study.curve.seeds), sizes, configs):
        seed = derive_seed(study.seed, "curve", config, size, repeat)
        trials.append(
            plan.with_stages(Trial(id="c000", kind="curve", **config._asdict(), params=params, seed=seed, size=size))
        )
    return trials


def _predictions(plan: Plan, directory: StudyDirectory, trial: Trial) -> list[int] | None:
    split = plan.corpus.reported
    found = np.full(len(plan.corpus.splits[split]), UNPARSED)
    try:
        found[plan.corpus.hold_out_rows(split)] = probabilities(plan, directory, trial, split).argmax(1)
    except Damaged:
        return None
    return found.tolist()


def curve(
    study: StudySource, out: Location, cache: Location | None, address: str | None, progress: Progress
) -> dict[str, Any]:
    cache = cache_for(out, cache)
    file = read_study(study, Given(downloads=Downloads.of(cache or out)))
    with opened(file, out, progress) as session, ExitStack() as stack:
        directory, corpus, runner = session.directory, session.corpus, StageRunner(session, cache, address, stack)
        runner.begin(will_train=not directory.store.names("curve") or session.new_test)
        plan, recorded = runner.plan, {trial.keys: trial for trial in directory.trials("curve")}
        whole = len(corpus.hold_out.train)
        if above := [f"{size:,}" for size in plan.study.curve.sizes if size != "all" and size > whole]:
            progress.warn(
                f"`curve.sizes`: train has {whole:,} pairs, so that size takes the place of {' and '.join(above)}"
            )
        wanted, taken = curve_trials(plan), {trial.id for trial in recorded.values()}
        known = [recorded[trial.keys] for trial in wanted if trial.keys in recorded]
        for at, trial in enumerate(known):
            if trial.retry or (trial.status == "finished" and _predictions(plan, directory, trial) is None):
                known[at] = reopened(plan, directory, trial)
        free = (name for number in count() if (name := f"c{number:03d}") not in taken)
        new = [trial.replace(id=next(free)) for trial in wanted if trial.keys not in recorded]
        trials = runner.run(FixedSampler(new), known, sorted({trial.size or 0 for trial in wanted}))
        finished = [trial for trial in trials if trial.status == "finished"]
        if not finished:
            raise RunError(why_none_finished(trials))
        results = FineTuned(
            test=session.manifest.test,
            split=corpus.reported,
            rows=sampled_rows(plan.study, corpus),
            predictions={t.id: found for t in finished if (found := _predictions(plan, directory, t))},
        )
        directory.store.write(FINE_TUNED, results.model_dump_json().encode())
        return conclude(session)
