"""Selection among a study folder's trials, with the user's flags or those of the last `select`."""

import shlex
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from nlichain.ensembling.evaluation.predictions import csv_bytes
from nlichain.ensembling.selection.selector import Options, Selection, select_from
from nlichain.search.study.directory import DamagedFile, StudyDirectory
from nlichain.search.study.inputs import Inputs
from nlichain.search.study.predictions import LABELS_HEADER, label_rows, predicted
from nlichain.search.study.records import Trial
from nlichain.search.study.selection import SELECTION, SelectionRecord, stored_selection
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError

Flags = dict[str, Any]  # those of the selection's `Options` that the user gave


def stored_options(directory: StudyDirectory, inputs: Inputs, trials: list[Trial], progress: Progress) -> Options:
    """Those of the last `select`, which other commands keep to until more trials finish."""
    default = Options(inputs.manifest.metric)
    try:
        stored = stored_selection(directory)
    except DamagedFile:
        progress.warn(f"{SELECTION} was damaged, so the selection is made anew, without any flags that it had")
        return default
    if stored is None or stored.options == default:
        return default
    finished = {trial.id for trial in trials if trial.status == "finished" or trial.finished_before}
    if stored.trials == finished and set(stored.options.members) <= _models(directory):
        return stored.options
    progress.warn("the models to choose from have changed, so the flags of the last `select` no longer apply")
    return default


def _models(directory: StudyDirectory) -> set[str]:
    return {Path(name).stem for name in directory.store.names("predictions/dev")} - {"labels"}


def select_study(directory: StudyDirectory, inputs: Inputs, trials: list[Trial], options: Options) -> Selection | None:
    """Among the trials that have finished, and any other tool's predictions. None where there are none."""
    done = {trial.id for trial in trials if trial.outcome.done}
    leave_out = (predicted(directory, "dev") | predicted(directory, "test")) - done
    if not _models(directory) - leave_out:
        if done:
            raise InputError(f"{directory.store.url}/predictions/dev: holds no trial's file. {directory.run_again}")
        return None
    with directory.predictions() as folder, tempfile.TemporaryDirectory() as scratch:
        test_labels = None
        if inputs.corpus and (rows := label_rows(inputs.corpus, "test")):  # as they are now, which may not be as stored
            (test_labels := Path(scratch, "labels.csv")).write_bytes(csv_bytes(LABELS_HEADER, rows))
        try:
            selection = select_from(folder, options, leave_out, test_labels)
        except InputError as error:
            if str(folder) not in str(error):
                raise
            cause = str(error).replace(str(folder), f"{directory.store.url}/predictions")
            raise InputError(f"{cause} If nlichain wrote that file, {directory.run_again}") from None
    if lacking := sorted(done - selection.dev.probabilities.keys() - predicted(directory, "dev")):
        missing = (
            f"{', '.join(lacking)}: left out, for want of a file in predictions/dev; `nlichain run` makes it again"
        )
        return replace(selection, warnings=(*selection.warnings, missing))
    return selection


def selected_again(
    directory: StudyDirectory, inputs: Inputs, trials: list[Trial], choice: SelectionRecord
) -> Selection:
    """The stored selection, with its figures on the test labels as they are now."""
    scored = select_study(directory, inputs, [trial for trial in trials if trial.id in choice.pool], choice.options)
    if scored is None or scored.choice.ensemble != choice.ensemble:
        raise InputError(
            f"{directory.store.url}: the predictions no longer give the stored selection. "
            f"`nlichain report {shlex.quote(directory.store.url)}` selects again."
        )
    return scored


def select_with(directory: StudyDirectory, inputs: Inputs, trials: list[Trial], flags: Flags) -> Selection:
    if selection := select_study(directory, inputs, trials, Options(**{"metric": inputs.manifest.metric, **flags})):
        return selection
    raise InputError(
        f"{directory.store.url}: no trial has finished, so there is nothing to select from. Run the study."
    )
