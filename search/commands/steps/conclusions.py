"""From the record to its conclusions. All is worked out before anything is written, so a refusal changes nothing."""

from typing import Any

from nlichain.search.commands.steps.selection import Flags, select_study, select_with, stored_options
from nlichain.search.commands.steps.session import Session
from nlichain.search.report.findings import Findings, findings_of
from nlichain.search.report.options import ReportOptions
from nlichain.search.report.page import render
from nlichain.search.report.summary import summarise
from nlichain.search.study.data.check import DataCheck
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.inputs import Inputs, read_inputs
from nlichain.search.study.lock import locked
from nlichain.search.study.outputs import REPORT, SUMMARY, as_json, write_outputs
from nlichain.search.study.selection import SELECTION, SelectionRecord
from nlichain.search.tracking.runs import Mirror, mirrored
from nlichain.search.tuning.progress import Progress


class Conclusions:
    """Rendered, and not yet written."""

    def __init__(self, findings: Findings, shown: ReportOptions) -> None:
        self._findings, self._shown, self.summary = findings, shown, summarise(findings)
        chosen = {SELECTION: as_json(SelectionRecord.of(findings.selection).to_json())} if findings.selection else {}
        texts = chosen | {SUMMARY: as_json(self.summary)}
        self._files = {name: text.encode() for name, text in texts.items()} | render(findings, shown)

    def write(
        self, out: StudyDirectory, progress: Progress, in_study: bool = True, told: DataCheck | None = None
    ) -> None:
        """`told` is a check whose warnings this command has already given."""
        for name in write_outputs(out, self._files, in_study):
            progress.warn(f"{name} is not written: a file of yours has that name. Move it, and run `nlichain report`.")
        if in_study and (manifest := self._findings.manifest):
            out.save(manifest)  # it now knows that this selection was scored on test
        given = told.warnings() if told else []
        for warning in self._findings.warnings:
            if warning not in given:
                progress.warn(warning)

    def send(self, mirror: Mirror) -> None:
        """What the user asked to see of the data stays in the folder."""
        files = self._files | ({} if self._shown == ReportOptions() else render(self._findings, ReportOptions()))
        sent = {name: files[name].decode() for name in (SUMMARY, REPORT, SELECTION) if name in files}
        mirror.concluded(self.summary, sent)


def conclude(session: Session) -> dict[str, Any]:
    """For a command that leaves the search as it found it."""
    directory, inputs, trials, progress = session.directory, session.inputs, session.trials, session.progress
    selection = select_study(directory, inputs, trials, stored_options(directory, inputs, trials, progress))
    conclusions = Conclusions(findings_of(directory, inputs, trials, selection), ReportOptions())
    conclusions.write(directory, progress, told=session.check)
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


def inputs_again(directory: StudyDirectory, shown: ReportOptions, progress: Progress) -> Inputs:
    """For a command without a study file. Says what the user could not know from the folder."""
    inputs = read_inputs(directory, shown.by)
    shown.check(inputs)
    if inputs.unreadable and (inputs.manifest.test or inputs.outdated):
        progress.say(f"The figures rest on the stored labels, since the data cannot be read again: {inputs.unreadable}")
    for warning in inputs.new_warnings:
        progress.warn(warning)
    return inputs
