"""From the record to its conclusions: selection.json, summary.json, the report and its tables."""

import json
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nlichain.ensembling.selection import Choice, Options, Selection, select_from
from nlichain.search.commands.session import Location
from nlichain.search.report import Findings, ReportOptions, findings_of, render
from nlichain.search.report.errors import check_extras
from nlichain.search.report.page import SHOWS_DATA
from nlichain.search.storage.directory import FORMAT, SELECTION, StudyDirectory, Trial
from nlichain.search.storage.lock import locked
from nlichain.search.tracking.runs import Mirror, mirrored
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.store import Store

# Tables that a report has only sometimes. Anything else in the folder may be the user's.
OUR_TABLES = re.compile(
    r"((confusion|errors-by-label|errors-by-kind)-(dev|test)|marks|equal-weight|overlap|one-sided"
    r"|crossings|curve|prompting|prompting-cost|by-overlap)\.(csv|tex)"
)


def stored_options(directory: StudyDirectory) -> Options:
    """Those of the last `select`, which `run` and `report` keep to until more trials finish."""
    stored = directory.selection()
    if stored is None or len(stored["pool"]) != sum(trial.status == "finished" for trial in directory.trials()):
        return Options(directory.manifest().metric)
    return Options(**stored["options"] | {"members": tuple(stored["options"]["members"])})


def _write_choice(store: Store, options: Options, choice: Choice) -> None:
    store.write_json(SELECTION, {"format": FORMAT, "options": asdict(options), **asdict(choice)})


def select_study(
    directory: StudyDirectory, options: Options | None = None, out: Store | None = None
) -> Selection | None:
    """None where no trial has finished."""
    if not set(directory.store.names("predictions/dev")) - {"labels.csv"}:
        return None
    chosen = options or stored_options(directory)
    with directory.predictions() as folder:
        return select_from(folder, chosen, lambda choice: _write_choice(out or directory.store, chosen, choice))


def _trial_row(trial: Trial, metric: str) -> dict[str, Any]:
    outcome = trial.outcome
    best = outcome.best if outcome.epochs and trial.status != "failed" else None
    row = trial.model_dump(mode="json", include={"id", "encoder", "chain", "learning_rate", "batch_size", "seed"})
    row = {"id": trial.id, **row, "workers": outcome.workers, "status": trial.status}
    row |= {"dev_accuracy": best and best.accuracy, f"dev_{metric}": best and best.score, "epochs": len(outcome.epochs)}
    row |= trial.model_dump(include={"strip_deid", "prefix_seed", "reason"})
    return row | {"precision": outcome.precision or None, "step": outcome.step or None}


def summarise(findings: Findings) -> dict[str, Any]:
    selected = findings.selection.summary() if findings.selection else {"best_single": None, "ensemble": None}
    return {
        "format": FORMAT,
        "name": findings.name,
        "trials": [_trial_row(trial, findings.metric) for trial in findings.trials if trial.status != "running"],
        "intermediate_stages_trained": sum(prefix.times_trained for prefix in findings.prefixes),
        **selected,
        "prompting": findings.comparison.prompt_rows() if findings.comparison else [],
        "curve": findings.comparison.curve_rows() if findings.comparison else [],
    }


def _write(findings: Findings, shown: ReportOptions, out: Store, mirror: Mirror | None) -> dict[str, Any]:
    summary, files = summarise(findings), render(findings, shown)
    out.write_json("summary.json", summary)
    for stale in {f"tables/{name}" for name in out.names("tables") if OUR_TABLES.fullmatch(name)} - files.keys():
        out.remove(stale)
    for name, text in files.items():
        out.write(name, text.encode())
    if mirror is not None:
        # What the user asked to see of the data stays in the folder.
        report = files["report.html"] if shown == ReportOptions() else render(findings, ReportOptions())["report.html"]
        _mirror(summary, report, out, mirror)
    return summary


def _mirror(summary: dict[str, Any], report: str, store: Store, mirror: Mirror) -> None:
    files = {"summary.json": json.dumps(summary, indent=1)} | ({"report.html": report} if report else {})
    if choice := store.read(SELECTION):
        files[SELECTION] = choice.decode()
    mirror.concluded(summary, files)


def mirror_published(directory: StudyDirectory, mirror: Mirror) -> None:
    """Give MLflow the conclusions that the folder holds, and leave the folder's own as they are."""
    if summary := directory.store.read_json("summary.json"):
        report = (directory.store.read("report.html") or b"").decode()
        _mirror(summary, "" if SHOWS_DATA in report else report, directory.store, mirror)


def publish(
    directory: StudyDirectory, selection: Selection | None, shown: ReportOptions, mirror: Mirror | None
) -> dict[str, Any]:
    return _write(findings_of(directory, selection), shown, directory.store, mirror)


def rebuild(location: Location, options: Options | None, shown: ReportOptions, progress: Progress) -> dict[str, Any]:
    """Select again in a study folder, and bring its summary, its report and MLflow up to date."""
    directory = StudyDirectory.existing(location)
    check_extras(shown, directory.manifest())
    with locked(directory), mirrored(directory, directory.manifest(), progress) as mirror:
        selection = select_study(directory, options)
        if selection is None and options is not None:
            raise _nothing_finished(directory)
        mirror.begin()
        return publish(directory, selection, shown, mirror)


def _nothing_finished(directory: StudyDirectory) -> InputError:
    return InputError(
        f"{directory.store.url}: no trial has finished, so there is nothing to select from. Run the study."
    )


def select(
    location: Location,
    out: Location | None,
    options: Options,
    metric_given: bool,
    shown: ReportOptions,
    progress: Progress,
) -> dict[str, Any]:
    """Selection on a study folder or a predictions folder. A predictions folder is never written to."""
    directory, target = StudyDirectory(location), None if out is None else StudyDirectory(out)
    if directory.is_study and not metric_given:
        options = replace(options, metric=directory.manifest().metric)
    if directory.is_study and (target is None or target.store.url == directory.store.url):
        return rebuild(location, options, shown, progress)
    if target is not None and target.is_study:
        raise InputError(
            f"{target.store.url}: holds another study, whose results would be replaced. Choose another --out."
        )
    check_extras(shown, directory.manifest() if directory.is_study else None)
    store = target.store if target else None
    if directory.is_study:
        if (selection := select_study(directory, options, store)) is None:
            raise _nothing_finished(directory)
        findings = findings_of(directory, selection)
    else:
        folder = Path(directory.store.root)
        if not (folder / "dev").is_dir():
            raise InputError(
                f"{directory.store.url}: is neither a study folder nor a local predictions folder, which holds "
                "dev/labels.csv and a dev/<model>.csv for each model. Check the path."
            )
        selection = select_from(folder, options, lambda own: _write_choice(store, options, own) if store else None)
        findings = Findings(folder.name, options.metric, selection)
    return summarise(findings) if store is None else _write(findings, shown, store, None)
