"""The main job: search, select, score, report."""

from contextlib import ExitStack
from typing import Any

from nlichain.search.commands.select import publish, select_study
from nlichain.search.commands.session import Location, opened
from nlichain.search.commands.training import StageRunner, why_none_finished
from nlichain.search.config.loader import read_study
from nlichain.search.report import ReportOptions
from nlichain.search.report.errors import check_extras
from nlichain.search.storage.directory import Trial
from nlichain.search.storage.predictions import write_predictions
from nlichain.search.tuning.progress import Progress
from nlichain.search.tuning.sampler import Sampler
from nlichain.trainables.common.errors import RunError
from nlichain.trainables.common.store import Damaged
from nlichain.trainables.stage import encoder_entry, forget, is_trained, stage_entry

RESTORE_ROUNDS = 3  # a member that is trained again on a GPU scores a little differently, and may change the selection


def run(
    study: Location,
    out: Location,
    cache: Location | None,
    address: str | None,
    progress: Progress,
    options: ReportOptions | None = None,
) -> dict[str, Any]:
    file = read_study(study)
    with opened(file, out, progress) as session, ExitStack() as stack:
        check_extras(options or ReportOptions(), session.manifest)
        directory, runner = session.directory, StageRunner(session, cache, address, stack)
        budget = max(file.study.search.trials, session.manifest.least_trials)
        trials = _resume(runner, directory.trials())
        for _ in range(RESTORE_ROUNDS):
            trials = runner.run(Sampler(file.study, budget, trials), trials)
            selection = select_study(directory)
            if selection is None or any(trial.status == "running" for trial in trials):
                break
            chosen = {selection.choice.single, *selection.choice.ensemble.members}
            lost = [trial for trial in trials if trial.id in chosen and not _has_weights(runner, trial)]
            if not lost:
                break
            progress.say(f"Training {', '.join(trial.id for trial in lost)} again: selected, but the weights are gone")
            for trial in lost:
                forget(directory.store, trial.stage)
            trials = [runner.reopened(trial) if trial in lost else trial for trial in trials]
        else:
            raise RunError("The selection kept changing while its members were trained again. Run again to go on.")
        summary = publish(directory, selection, options or ReportOptions(), session.mirror if selection else None)
        if selection is None:
            raise RunError(why_none_finished(trials))
        return summary


def _resume(runner: StageRunner, trials: list[Trial]) -> list[Trial]:
    """Reopen what failed through no fault of its settings, and what finished but lacks predictions."""
    directory, corpus, resumed = runner.session.directory, runner.session.corpus, []
    written = [set(directory.store.names(f"predictions/{split}")) for split in corpus.scored]
    for trial in trials:
        again = trial.retry
        if trial.status == "finished" and not all(f"{trial.id}.csv" in names for names in written):
            try:
                node = runner.plan.target(trial.config, trial.learning_rate, trial.batch_size, trial.seed)
                write_predictions(directory, corpus, trial, node)
            except Damaged:  # a new test split: worth predicting, but not worth training a cleaned trial again
                again = is_trained(directory.store, trial.stage) or f"{trial.id}.csv" not in written[0]
        resumed.append(runner.reopened(trial) if again else trial)
    return resumed


def _has_weights(runner: StageRunner, trial: Trial) -> bool:
    store, entry = runner.session.directory.store, stage_entry(trial.stage, "weights")
    tokenizer = encoder_entry(runner.plan.encoders[trial.encoder].key, "tokenizer")
    return store.intact(tokenizer) and (store.intact(entry) if store.local else store.has(entry))
