"""`curve`: fine-tuning on more and more labels."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import product
from typing import Any

from nlichain.search.commands.select import publish, select_study
from nlichain.search.commands.session import Location, opened
from nlichain.search.commands.training import StageRunner, why_none_finished
from nlichain.search.config.loader import read_study
from nlichain.search.config.schema import Range
from nlichain.search.report import ReportOptions
from nlichain.search.storage.directory import Trial
from nlichain.search.storage.results import FINE_TUNED, FineTuned, sampled_rows
from nlichain.search.tuning.plan import ChainConfig, Plan
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import RunError
from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.stage import load_probabilities, stage_entry


class Listed:
    """A fixed list of trials, none of which is pruned."""

    def __init__(self, trials: list[Trial]) -> None:
        self._waiting = trials

    @property
    def left(self) -> int:
        return len(self._waiting)

    @property
    def urgent(self) -> bool:
        return bool(self._waiting)

    def ask(self, dead: Sequence[ChainConfig] = ()) -> Trial:
        return self._waiting.pop(0)

    def tell(self, trial: Trial) -> None:
        pass

    def should_prune(self, trial: Trial) -> bool:
        return False


def curve_trials(plan: Plan) -> list[Trial]:
    """Settings are fixed, never taken from the search: that saw every label, and a small sample must not profit."""
    study, whole = plan.study, len(plan.corpus.train)
    rates = study.search.learning_rate
    rates = [rates.low, rates.high] if isinstance(rates, Range) else rates
    rate = study.curve.learning_rate or float(f"{math.sqrt(min(rates) * max(rates)):.3g}")
    batch = study.curve.batch_size or min(study.search.batch_size)
    sizes = sorted({whole if size == "all" else min(size, whole) for size in study.curve.sizes})
    configs = [
        config for config in plan.configs if config.prefix_seed == 0 and config.strip_deid == study.target.strip_deid[0]
    ]
    trials = []
    for repeat, size, config in product(range(study.curve.seeds), sizes, configs):
        seed = derive_seed(study.seed, "curve", config, size, repeat)
        stage = plan.target(config, rate, batch, seed, size).stage
        trials.append(
            Trial(
                id="", **config._asdict(), learning_rate=rate, batch_size=batch, seed=seed, size=size, stage=stage.key
            )
        )
    return trials


def curve(
    study: Location, out: Location, cache: Location | None, address: str | None, progress: Progress
) -> dict[str, Any]:
    with opened(read_study(study), out, progress) as session, ExitStack() as stack:
        directory, corpus, runner = session.directory, session.corpus, StageRunner(session, cache, address, stack)
        split, wanted = corpus.reported, curve_trials(runner.plan)
        test = runner.plan.cleaned(wanted[0].strip_deid).test
        part = f"test-{test.text_digest}" if test and split == "test" else "result"
        recorded = {trial.stage: trial for trial in directory.trials("curve")}
        known = [recorded[trial.stage] for trial in wanted if trial.stage in recorded]
        for at, trial in enumerate(known):
            if trial.retry or (
                trial.status == "finished" and not directory.store.intact(stage_entry(trial.stage, part))
            ):
                known[at] = runner.reopened(trial)
        new = [trial for trial in wanted if trial.stage not in recorded]
        new = [trial.replace(id=f"c{number:03d}") for number, trial in enumerate(new, len(recorded))]
        trials = runner.run(Listed(new), known, sorted({trial.size or 0 for trial in wanted}))
        predictions = {
            trial.id: load_probabilities(directory.store, trial.stage, part).argmax(1).tolist()
            for trial in trials
            if trial.status == "finished"
        }
        if not predictions:
            raise RunError(why_none_finished(trials))
        rows = {name: sampled_rows(session.file.study, len(pairs)) for name, pairs in corpus.scored.items()}
        tuned = FineTuned(test=session.manifest.test, split=split, rows=rows, predictions=predictions)
        directory.store.write(FINE_TUNED, tuned.model_dump_json().encode())
        return publish(directory, select_study(directory), ReportOptions(), session.mirror)
