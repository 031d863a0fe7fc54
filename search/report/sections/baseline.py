"""Reports the baselines that fine-tuning has to beat: zero-shot models, and others that were not fine-tuned."""

from dataclasses import replace
from typing import Any

from nlichain.ensembling.candidates.candidate import Candidate
from nlichain.ensembling.candidates.kinds import ZERO_SHOT
from nlichain.ensembling.evaluation.significance import Comparison
from nlichain.ensembling.selection.selector import Selection
from nlichain.search.report.findings import Findings
from nlichain.search.report.models import describe_training
from nlichain.search.report.table import Cell, DisplayName, Table, WithInterval, best_per_column
from nlichain.trainables.common.split_names import DEV, SCORED, TEST


def zero_shot_rows(findings: Findings) -> list[dict[str, Any]]:
    """Return the `zero_shot` list of summary.json: each zero-shot model's scores on dev and test."""
    selection = findings.selection
    if selection is None:
        return []
    rows = []
    for model in findings.candidates.of_kind(ZERO_SHOT):
        row: dict[str, Any] = {"id": model.id, "encoder": model.source}
        for metric in selection.options.metrics:
            for split in SCORED:
                is_scored = split in selection.comparisons and split in model.predictions
                row[f"{split}_{metric}"] = findings.scored(model, split).score(metric) if is_scored else None
        rows.append(row)
    return rows


def baseline_table(findings: Findings, selection: Selection) -> Table:
    """Return the table of the study's own models that were not fine-tuned, with the ensemble's gain over each.

    Its CSV file, zero-shot.csv, holds only the zero-shot models.
    """
    metric = selection.options.metric

    def scores(model: Candidate) -> list[Cell]:
        dev = findings.scored(model, DEV).score(metric)
        if TEST not in selection.comparisons or TEST not in model.predictions:
            return [dev, None, None]
        test = Comparison(findings.scored(model, TEST), selection.comparisons[TEST].second)
        return [dev, WithInterval.of(test.first.estimate(metric)), WithInterval.of(test.gain(metric), "+.3f")]

    models = [model for model in findings.candidates.selectable if model.preprocessing and not model.fine_tuning]
    cells = {model.id: [findings.source_name(model), *scores(model)] for model in models}
    header = ["encoder", "dev", "test", DisplayName("the selection gains, on test", "The ensemble's gain on test")]
    title = "The baseline to beat: models that were not fine-tuned"
    zero_shot = [[model.id, *cells[model.id]] for model in models if model.kind == ZERO_SHOT.name]
    csv_table = Table("zero-shot", title, ["model", *header], zero_shot)
    rows = [[model.id, describe_training(model), *cells[model.id]] for model in models]
    bold = best_per_column(rows, 3, 4)
    return replace(csv_table, header=["model", "kind", *header], rows=rows, bold=bold, csv_table=csv_table)
