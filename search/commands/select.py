"""`select`: choose an ensemble again, in a study folder or among any tool's predictions."""

from pathlib import Path
from typing import Any

from nlichain.ensembling.selection.selector import Options, select_from
from nlichain.search.commands.steps.conclusions import Conclusions, inputs_again, rebuild
from nlichain.search.commands.steps.selection import Flags, select_with
from nlichain.search.report.findings import Findings, findings_of
from nlichain.search.report.options import ReportOptions
from nlichain.search.report.summary import summarise
from nlichain.search.study.directory import Location, StudyDirectory
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError


def select(
    location: Location, out: Location | None, flags: Flags, shown: ReportOptions, progress: Progress
) -> dict[str, Any]:
    """Only a study folder is written to without `out`."""
    source, target = StudyDirectory(location), None if out is None else StudyDirectory(out)
    is_study = source.is_study
    if is_study and (target is None or target.store.url == source.store.url):
        return rebuild(source, flags, shown, progress)
    if target is not None and (target.is_study or target.has_study_files):
        raise InputError(
            f"{target.store.url}: holds another study, whose results would be replaced. Choose another --out."
        )
    if target is not None:
        target.store.require_writable("--out")
    findings = _in_study(source, flags, shown, progress) if is_study else _in_predictions(source, flags, shown)
    if target is None:
        for warning in findings.warnings:
            progress.warn(warning)
        return summarise(findings)
    conclusions = Conclusions(findings, shown)
    conclusions.write(target, progress, in_study=False)
    return conclusions.summary


def _in_study(directory: StudyDirectory, flags: Flags, shown: ReportOptions, progress: Progress) -> Findings:
    inputs, trials = inputs_again(directory, shown, progress), directory.trials()
    return findings_of(directory, inputs, trials, select_with(directory, inputs, trials, flags))


def _in_predictions(source: StudyDirectory, flags: Flags, shown: ReportOptions) -> Findings:
    folder = Path(source.store.root)
    if source.has_study_files:
        raise source.lacks_manifest()
    if not (folder / "dev").is_dir():
        raise InputError(
            f"{source.store.url}: is neither a study folder nor a local predictions folder, which holds "
            "dev/labels.csv and a dev/<model>.csv for each model. Check the path."
        )
    shown.check(None)
    selection = select_from(folder, Options(**flags))
    shown.check_categories([*selection.dev.ids, *(selection.test.ids if selection.test else ())])
    return Findings(folder.name, selection.options.metric, selection)
