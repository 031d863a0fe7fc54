"""From the record to its conclusions. All is worked out before anything is written, so a refusal changes nothing."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from nlichain.ensembling.pool import csv_bytes
from nlichain.ensembling.selection import Options, Selection, select_from
from nlichain.search.commands.steps.session import Session
from nlichain.search.report.findings import Findings, findings_of
from nlichain.search.report.options import ReportOptions
from nlichain.search.report.page import render
from nlichain.search.report.summary import summarise
from nlichain.search.storage.directory import DamagedFile, StudyDirectory
from nlichain.search.storage.inputs import Inputs, read_inputs
from nlichain.search.storage.lock import locked
from nlichain.search.storage.outputs import REPORT, SUMMARY, as_json, write_outputs
from nlichain.search.storage.predictions import LABELS_HEADER, label_rows, predicted
from nlichain.search.storage.records import Trial
from nlichain.search.storage.selection import SELECTION, SelectionRecord, stored_selection
from nlichain.search.tracking.runs import Mirror, mirrored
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


class Conclusions:
    """Rendered, and not yet written."""

    def __init__(self, findings: Findings, shown: ReportOptions) -> None:
        self._findings, self._shown, self.summary = findings, shown, summarise(findings)
        chosen = {SELECTION: as_json(SelectionRecord.of(findings.selection).to_json())} if findings.selection else {}
        self._files = chosen | {SUMMARY: as_json(self.summary)} | render(findings, shown)

    def write(self, out: StudyDirectory, progress: Progress, in_study: bool = True) -> None:
        for name in write_outputs(out, self._files, in_study):
            progress.warn(f"{name} is not written: a file of yours has that name. Move it, and run `nlichain report`.")
        for warning in self._findings.warnings:
            progress.warn(warning)

    def send(self, mirror: Mirror) -> None:
        """What the user asked to see of the data stays in the folder."""
        files = self._files | ({} if self._shown == ReportOptions() else render(self._findings, ReportOptions()))
        mirror.concluded(self.summary, {name: files[name] for name in (SUMMARY, REPORT, SELECTION) if name in files})


def conclude(session: Session) -> dict[str, Any]:
    """For a command that leaves the search as it found it."""
    directory, inputs, trials, progress = session.directory, session.inputs, session.trials, session.progress
    selection = select_study(directory, inputs, trials, stored_options(directory, inputs, trials, progress))
    conclusions = Conclusions(findings_of(directory, inputs, trials, selection), ReportOptions())
    conclusions.write(directory, progress)
    conclusions.send(session.mirror)
    return conclusions.summary


def rebuild(directory: StudyDirectory, flags: Flags | None, shown: ReportOptions, progress: Progress) -> dict[str, Any]:
    """Select again in a study's own folder, and bring all that follows up to date. Without flags, keep the last."""
    with locked(directory):
        inputs, trials = inputs_again(directory, shown, progress), directory.trials()
        with mirrored(directory, inputs.manifest, progress.warn) as mirror:
            if flags is None:
                selection = select_study(directory, inputs, trials, stored_options(directory, inputs, trials, progress))
            else:
                selection = select_with(directory, inputs, trials, flags)
            conclusions = Conclusions(findings_of(directory, inputs, trials, selection), shown)
            inputs.save(directory)
            mirror.begin()
            conclusions.write(directory, progress)
            conclusions.send(mirror)
    return conclusions.summary


def select_with(directory: StudyDirectory, inputs: Inputs, trials: list[Trial], flags: Flags) -> Selection:
    if selection := select_study(directory, inputs, trials, Options(**{"metric": inputs.manifest.metric, **flags})):
        return selection
    raise InputError(
        f"{directory.store.url}: no trial has finished, so there is nothing to select from. Run the study."
    )


def inputs_again(directory: StudyDirectory, shown: ReportOptions, progress: Progress) -> Inputs:
    """For a command without a study file. Says what the user could not know from the folder."""
    inputs = read_inputs(directory, shown.by)
    shown.check(inputs)
    if inputs.unreadable and (inputs.manifest.test or inputs.outdated):
        progress.say(f"The figures rest on the stored labels, since the data cannot be read again: {inputs.unreadable}")
    for warning in inputs.new_warnings:
        progress.warn(warning)
    return inputs
