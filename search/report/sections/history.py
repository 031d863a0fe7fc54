"""Lists the search's history: every intermediate stage and trial, including the pruned and failed ones."""

from nlichain.search.report.findings import Findings
from nlichain.search.report.models import describe_chain, param_cells
from nlichain.search.report.table import DisplayName, Message, Row, Table
from nlichain.search.study.records import TrainingRecord


def history_tables(findings: Findings) -> list[Table]:
    """Return the table of intermediate stages and the table of trials."""
    param_names = {name for record in (*findings.prefixes, *findings.trials) for name in record.params}
    n_folds = findings.manifest.folds if findings.manifest else None

    def cells(record: TrainingRecord, score_name: str) -> Row:
        return {
            "encoder": findings.encoder_name(record.encoder),
            "chain": describe_chain(record.chain, record.strip_deid),
            **param_cells(record.params, param_names),
            "epochs": len(record.outcome.epochs),
            DisplayName("best dev", score_name): record.outcome.best.score if record.outcome.epochs else None,
            "status": Message(_status(record, n_folds)),
        }

    stages = [{**cells(prefix, "Best score"), "times trained": prefix.times_trained} for prefix in findings.prefixes]
    note = (
        "A stage is scored on the target's dev split, or on a held-out part of its own set if it uses that for early "
        "stopping. A stage that was trained 0 times came from the cache."
    )
    trials = [
        {DisplayName("id", "Trial"): trial.id, **cells(trial, findings.dev_score_name)} for trial in findings.trials
    ]
    finished = [row for row, trial in enumerate(findings.trials) if trial.status == "finished"]
    return [
        Table.of("stages", "Intermediate stages", stages, note),
        Table.of("trials", "Trials", trials).with_best_in_bold("best dev", rows=finished),
    ]


def _status(record: TrainingRecord, n_folds: int | None) -> str:
    """Return the status of a stage or trial, followed by the reason for a failure and any warnings."""
    status: str = "unfinished" if record.status == "running" else record.status
    if record.status != "finished" and record.folds_done:
        status += f" after {record.folds_done} of {n_folds} folds"
    notes = "; ".join(filter(None, [record.reason, *record.flags]))
    return f"{status}: {notes}" if notes else status
