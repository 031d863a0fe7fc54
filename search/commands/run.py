"""`run`, the main job: search, select, score, report."""

from contextlib import ExitStack
from typing import Any

from nlichain.search.commands.steps.conclusions import Conclusions
from nlichain.search.commands.steps.selection import select_study, stored_options
from nlichain.search.commands.steps.session import opened
from nlichain.search.commands.steps.training import StageRunner, why_none_finished
from nlichain.search.config.loader import read_study
from nlichain.search.report.findings import findings_of
from nlichain.search.report.options import ReportOptions
from nlichain.search.storage.directory import Location
from nlichain.search.tuning.progress import Progress
from nlichain.search.tuning.recovery import forget_if_lost, reopened, resumed
from nlichain.search.tuning.samplers.search import SearchSampler
from nlichain.trainables.common.errors import RunError

RESTORE_ROUNDS = 3  # a member that is trained again on a GPU scores a little differently, and may change the selection


def run(
    study: Location,
    out: Location,
    cache: Location | None,
    address: str | None,
    progress: Progress,
    shown: ReportOptions | None = None,
) -> dict[str, Any]:
    file, shown = read_study(study), shown or ReportOptions()
    with opened(file, out, progress, shown.by) as session, ExitStack() as stack:
        shown.check(session.inputs)
        directory, runner = session.directory, StageRunner(session, cache, address, stack)
        budget = max(file.study.search.trials, session.manifest.least_trials)
        ended = sum(trial.status != "running" and not trial.retry for trial in session.trials)
        runner.begin(will_train=ended < max(budget, len(session.trials)) or session.new_test)
        plan, inputs = runner.plan, session.inputs
        trials = resumed(plan, directory, session.trials, progress.warn)
        for _ in range(RESTORE_ROUNDS):
            trials = runner.run(SearchSampler(file.study, budget, trials), trials)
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
        conclusions.write(directory, progress)
        if selection is None:
            raise RunError(why_none_finished(trials))
        conclusions.send(session.mirror)
        return conclusions.summary
