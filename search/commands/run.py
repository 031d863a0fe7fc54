"""`run`, the main job: search, select, score, report."""

import math
import time
from contextlib import ExitStack
from typing import Any

from nlichain.search.commands.steps.conclusions import Conclusions
from nlichain.search.commands.steps.selection import select_study, stored_options
from nlichain.search.commands.steps.session import Session, opened
from nlichain.search.commands.steps.source import study_from
from nlichain.search.commands.steps.training import StageRunner, why_none_finished
from nlichain.search.config.draft import PairsOptions
from nlichain.search.config.loader import Given, StudySource
from nlichain.search.report.findings import findings_of
from nlichain.search.report.options import ReportOptions
from nlichain.search.study.caches import cache_for
from nlichain.search.study.directory import Location
from nlichain.search.tuning.progress import Progress
from nlichain.search.tuning.recovery import forget_if_lost, reopened, resumed
from nlichain.search.tuning.samplers.search import SearchSampler
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import RunError
from nlichain.trainables.data.formats.sources import DataSource

RESTORE_ROUNDS = 3  # a member that is trained again on a GPU scores a little differently, and may change the selection


def _budget(session: Session) -> int:
    return max(session.file.study.search.trials, session.manifest.least_trials)


def run(
    study: StudySource | DataSource,
    out: Location,
    cache: Location | None,
    address: str | None,
    progress: Progress,
    shown: ReportOptions | None = None,
    options: PairsOptions | None = None,
    time_limit: float | None = None,
) -> dict[str, Any]:
    """`study` is a study or labelled pairs."""
    began, shown = time.monotonic(), shown or ReportOptions()
    cache = cache_for(out, cache)
    file = study_from(
        study, out, address, options or PairsOptions(), Given(time_limit, Downloads.of(cache or out)), progress
    )
    with opened(file, out, progress, shown.by) as session, ExitStack() as stack:
        shown.check(session.inputs)
        directory, ends = session.directory, began + (file.study.time_limit or math.inf)
        runner, searched = (
            StageRunner(session, cache, address, stack, ends),
            [t for t in session.trials if not t.is_zero_shot],
        )
        ended = sum(trial.status != "running" and not trial.retry for trial in searched)
        runner.begin(will_train=ended < max(_budget(session), len(searched)) or session.new_test)
        plan, inputs = runner.plan, session.inputs
        trials = resumed(plan, directory, session.trials, progress.warn)
        for trial in plan.new_zero_shot_trials(trials):
            directory.save(trial)
            trials.insert(sum(each.is_zero_shot for each in trials), trial)
        for _ in range(RESTORE_ROUNDS):
            trials = runner.run(SearchSampler(plan, _budget(session), trials), trials)
            selection = select_study(directory, inputs, trials, stored_options(directory, inputs, trials, progress))
            if selection is None or any(trial.status == "running" for trial in trials):
                break
            chosen = [
                trial for trial in trials if trial.id in {selection.choice.single, *selection.choice.ensemble.picks}
            ]
            runner.artifacts.store_tokenizers({plan.encoders[trial.encoder] for trial in chosen}, directory)
            if not (lost := [trial for trial in chosen if forget_if_lost(plan, directory, trial)]):
                break
            progress.say(
                f"Training {', '.join(trial.id for trial in lost)} again: selected, but cleaned away or damaged"
            )
            trials = [reopened(plan, directory, trial) if trial in lost else trial for trial in trials]
        else:
            raise RunError("The selection kept changing while its members were trained again. Run again to go on.")
        conclusions = Conclusions(findings_of(directory, inputs, trials, selection), shown)
        conclusions.write(directory, progress, told=session.check)
        if selection is None:
            raise RunError(why_none_finished(trials))
        conclusions.send(session.mirror)
        return conclusions.summary
