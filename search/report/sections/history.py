"""Lists the search's history: every intermediate stage and trial, including the pruned and failed ones."""

from nlichain.search.report.findings import Findings
from nlichain.search.report.models import describe_chain
from nlichain.search.report.params import ParamColumns
from nlichain.search.report.table import Cell, DisplayName, Table, best_overall
from nlichain.search.study.records import TrainingRecord


def history_tables(findings: Findings) -> list[Table]:
    """Return the table of intermediate stages and the table of trials."""
    columns = ParamColumns(record.params for record in (*findings.prefixes, *findings.trials))

    def header(score_name: str) -> list[str]:
        return ["encoder", "chain", *columns.header, "epochs", DisplayName("best dev", score_name), "status"]

    def cells(record: TrainingRecord) -> list[Cell]:
        n_epochs = len(record.outcome.epochs)
        return [
            findings.encoder_name(record.encoder),
            describe_chain(record.chain, record.strip_deid),
            *columns.cells(record.params),
            n_epochs,
            record.outcome.best.score if n_epochs else None,
            _status(record),
        ]

    stage_rows = [[*cells(prefix), prefix.times_trained] for prefix in findings.prefixes]
    note = (
        "A stage is scored on the target's dev split, or on a held-out part of its own set if it uses that for early "
        "stopping. A stage that was trained 0 times came from the cache."
    )
    trial_rows: list[list[Cell]] = [[trial.id, *cells(trial)] for trial in findings.trials]
    trial_header = [DisplayName("id", "Trial"), *header(findings.dev_score_name)]
    finished = (row for row, trial in enumerate(findings.trials) if trial.status == "finished")
    bold = best_overall(trial_rows, ((row, len(trial_header) - 2) for row in finished))
    return [
        Table("stages", "Intermediate stages", [*header("Best score"), "times trained"], stage_rows, note),
        Table("trials", "Trials", trial_header, trial_rows, bold=bold),
    ]


def _status(record: TrainingRecord) -> str:
    """Return the status of a stage or trial, followed by the reason for a failure and any warnings."""
    status: str = "unfinished" if record.status == "running" else record.status
    if record.status != "finished" and record.folds_done:
        status += f" after {record.folds_done} of {len(record.stages)} folds"
    notes = "; ".join(filter(None, [record.reason, *record.flags]))
    return f"{status}: {notes}" if notes else status
