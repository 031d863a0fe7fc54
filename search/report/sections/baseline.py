"""The untouched checkpoints: the baseline that fine-tuning has to beat."""

from typing import Any

from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.ensembling.evaluation.significance import compare
from nlichain.search.report.findings import Findings
from nlichain.search.report.table import Cell, Ranged, Table, Worded, best, down
from nlichain.trainables.common.metrics import Metric, score


def _score(pool: Pool | None, name: str, metric: Metric) -> float | None:
    if pool is None or name not in pool.probabilities:
        return None
    return score(metric, pool.gold, pool.probabilities[name].argmax(1))


def zero_shot_rows(findings: Findings) -> list[dict[str, Any]]:
    """For summary.json."""
    if (selection := findings.selection) is None:
        return []
    metrics: dict[Metric, None] = dict.fromkeys(("accuracy", selection.options.metric))
    return [
        {"id": trial.id, "encoder": trial.encoder}
        | {
            f"{split}_{metric}": _score(pool, trial.id, metric)
            for metric in metrics
            for split, pool in (("dev", selection.dev), ("test", selection.test))
        }
        for trial in findings.untouched
        if trial.id in selection.dev.probabilities
    ]


def baseline_table(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    selection = findings.selection
    for row in zero_shot_rows(findings):
        assert selection is not None
        metric, test = selection.options.metric, selection.test
        cells: list[Cell] = [None, None]
        if test is not None and row["id"] in test.probabilities:
            untouched = test.probabilities[row["id"]].argmax(1)
            found = compare(test, untouched, selection.choice.ensemble.predict(test.probabilities))
            cells = [Ranged.of(found.first.estimate(metric)), Ranged.of(found.gain(metric), "+.3f")]
        rows.append([row["id"], findings.encoder_name(row["encoder"]), row[f"dev_{metric}"], *cells])
    header = ["model", "encoder", "dev", "test", Worded("the selection gains, on test", "The selection's gain on test")]
    title = "The baseline to beat: each checkpoint as it comes, with no training"
    return Table("zero-shot", title, header, rows, bold=best(rows, down(rows, 2), down(rows, 3)))
