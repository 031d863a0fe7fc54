"""Builds the tables of the baselines, the ensemble's scores, members and cost, and the scores by encoder and chain."""

from itertools import product
from statistics import mean, stdev
from typing import Any

from nlichain.ensembling.candidates.kinds import ZERO_SHOT
from nlichain.ensembling.selection.selector import CV, Selection
from nlichain.search.config.schema import chain_name
from nlichain.search.report.findings import Findings
from nlichain.search.report.models import (
    by_encoder_and_chain,
    describe_training,
    fine_tuning_of,
    param_cells,
    params_of,
    strips_marks,
)
from nlichain.search.report.outcome import Outcome
from nlichain.search.report.table import Cell, DisplayName, Number, Row, Table, WithInterval
from nlichain.trainables.common.metrics import METRIC_NAMES
from nlichain.trainables.common.split_names import DEV, SCORED, TEST


def zero_shot_rows(findings: Findings) -> list[dict[str, Any]]:
    """Return the `zero_shot` list of summary.json: each zero-shot model's scores on dev and test."""
    selection = findings.selection
    if selection is None:
        return []
    rows = []
    for model in findings.candidates.of_kind(ZERO_SHOT):
        row: dict[str, Any] = {"id": model.id, "encoder": model.source}
        for metric, split in product(selection.options.metrics, SCORED):
            is_scored = split in selection.comparisons and split in model.predictions
            row[f"{split}_{metric}"] = findings.scored(model, split).score(metric) if is_scored else None
        rows.append(row)
    return rows


def baselines(findings: Findings, outcome: Outcome) -> Table:
    """Return the table of the baselines, with the ensemble's gain over each on the pairs of the score to quote."""
    metric = outcome.metric
    gains = {rival.baseline.name: WithInterval.of(rival.gain, "+.3f") for rival in outcome.rivals}
    rows: list[Row] = []
    for baseline in outcome.baselines:
        model = baseline.model
        test = baseline.by_split.get(TEST)
        rows.append(
            {
                "baseline": baseline.title,
                "model": model.id if model else "",
                "encoder": (findings.source_name(model) if model else None) or "",
                DisplayName(DEV, findings.dev_name): baseline.by_split[DEV].score(metric),
                TEST: WithInterval.of(test.estimate(metric)) if test else None,
                DisplayName("gain", "The ensemble's gain"): gains.get(baseline.name),
            }
        )
    if all(baseline.is_trivial for baseline in outcome.baselines):
        rows = [{name: cell for name, cell in row.items() if name != "encoder"} for row in rows]
    note = (
        "The bag of words is a logistic regression on the words of both texts and their overlap, and the hypothesis "
        "alone is the same without the premise. Both train on the same pairs as the trials. A gain is measured on the "
        "pairs of the score to quote."
    )
    return Table.of("baselines", f"The baselines' {METRIC_NAMES[metric]}, with 95% intervals", rows, note)


def zero_shot(findings: Findings, outcome: Outcome) -> Table:
    """Return the table of the zero-shot models alone, which is written as files and not shown on the page."""
    table = baselines(findings, outcome)
    gain = DisplayName("the selection gains, on test", "The ensemble's gain on test")
    rows = [
        [*row[1:-1], row[-1] if outcome.basis == TEST else None]
        for baseline, row in zip(outcome.baselines, table.rows, strict=True)
        if not baseline.is_trivial
    ]
    return Table("zero-shot", "Zero-shot models", ["model", "encoder", DEV, TEST, gain], rows)


def headline(findings: Findings, selection: Selection) -> Table:
    """Return the table that compares the majority baseline, the best single model and the ensemble on each split."""
    metrics = selection.options.metrics[::-1]  # the metric that selection maximised comes first
    names = {
        DEV: f"{findings.dev_name} (optimistically biased)",
        CV: "Cross-validated" if findings.folds else "Cross-validated on dev",
        TEST: "Test",
    }
    rows: list[list[Cell]] = []
    for (split, comparison), metric in product(selection.comparisons.items(), metrics):
        single = WithInterval.of(comparison.first.estimate(metric))
        ensemble = WithInterval.of(comparison.second.estimate(metric))
        if split == DEV:  # selection maximised this gain, so an interval would mislead
            gain = Number(ensemble.value - single.value, "+.3f")
        else:
            gain = WithInterval.of(comparison.gain(metric), "+.3f")
        name = f"{names[split]}, {METRIC_NAMES[metric]}" if len(metrics) > 1 else names[split]
        rows.append([name, comparison.first.majority(metric), single, ensemble, gain])
    systems = ["majority baseline", f"best single ({selection.choice.single})", "ensemble"]
    last_rows = range(len(rows) - len(metrics), len(rows)) if selection.basis else ()  # those of the score to quote
    return Table(
        name="headline",
        title="Scores, with 95% intervals",
        header=["score" if len(metrics) > 1 else "accuracy", *systems, "gain"],
        rows=rows,
        note="The majority baseline always predicts the split's most frequent label.",
    ).with_best_in_bold(*systems, per="row", rows=last_rows)


def per_class(selection: Selection) -> Table:
    """Return the table of the ensemble's precision, recall and F1 for each label.

    The scores are on test if it is labelled, or else cross-validated if they can be, or else on dev.
    """
    split = selection.basis or DEV
    where = "in cross-validation" if split == CV else f"on {split}"
    return per_class_table(f"The ensemble's scores by label, {where}", selection.comparisons[split].second.per_class())


def per_class_table(title: str, figures: dict[str, dict[str, Any]]) -> Table:
    """Return the table of the figures that `Scored.per_class` returns."""
    return Table.of(
        name="per-class",
        title=title,
        rows=[
            {
                "label": label,
                "pairs": row["support"],
                "precision": row["precision"],
                "recall": row["recall"],
                "F1": row["f1"],
            }
            for label, row in figures.items()
        ],
    )


def members(findings: Findings, selection: Selection) -> Table:
    """Return the table of the ensemble's members. In a study, it also shows their encoders, chains and settings."""
    metric = selection.options.metric
    param_names = {name for model in findings.fine_tuned for name in params_of(model)}
    score_column = DisplayName("dev, alone", f"{findings.dev_name} {METRIC_NAMES[metric]}, alone")
    rows = []
    for model_id, n_picks in sorted(selection.choice.ensemble.members.items(), key=lambda member: -member[1]):
        model = findings.candidates[model_id]
        row: dict[str, Cell] = {"model": model_id, "times picked": n_picks}
        if findings.manifest:
            row |= {
                "encoder": findings.source_name(model),
                DisplayName("chain", "Chain or kind"): describe_training(model),
                **param_cells(params_of(model), param_names),
            }
        rows.append({**row, score_column: findings.scored(model, DEV).score(metric)})
    note = f"A trial's prediction is the mean of its {findings.folds} fold models." if findings.folds else ""
    if note and findings.manifest and findings.manifest.identity.get("training.average_folds"):
        note = f"A trial is one model, whose weights are the mean of those of its {findings.folds} folds."
    return Table.of("members", "Members", rows, note).with_best_in_bold(score_column)


def frontier(findings: Findings, selection: Selection) -> Table:
    """Return the table of the best ensemble under each limit on the number of members, with its inference time."""
    rows = []
    for point in selection.frontier:
        row: dict[str, Cell] = {
            DisplayName("at most", "Limit"): str(point.limit or "no limit"),
            "members": len(point.ensemble.members),
            "operator": point.ensemble.operator,
            DisplayName(DEV, findings.dev_name): point.dev,
            "cross-validated": point.cv,
        }
        if findings.has_timings:
            row["seconds for 1,000 pairs"] = Number(findings.inference_cost(point.ensemble.members), ".3g")
        rows.append(row)
    return Table.of(
        name="cost",
        title="Smaller ensembles",
        rows=rows,
        note="To use one of these ensembles, run `nlichain select` with its limit as --max-members.",
    ).with_best_in_bold(DEV, "cross-validated")


def encoder_by_chain(findings: Findings) -> Table:
    """Return the table of dev scores with a row for each encoder and chain of intermediate sets.

    A row summarises all its trials, and then the trials that repeat its best trial's settings with any seed.
    """
    rows: list[Row] = []
    for (encoder, chain), models in by_encoder_and_chain(findings.fine_tuned).items():
        best = findings.best_on_dev(models)
        seeds = [
            model
            for model in models
            if params_of(model) == params_of(best) and strips_marks(model) == strips_marks(best)
        ]
        n_prefixes = len({fine_tuning_of(model).prefix_seed for model in seeds})
        prefix = "shared" if n_prefixes == 1 else f"{n_prefixes} different"
        rows.append(
            {
                "encoder": findings.encoder_name(encoder),
                "chain": chain_name(chain),
                "trials": len(models),
                "best": findings.dev_score(best),
                "mean": mean(map(findings.dev_score, models)),
                "seeds": len(seeds),
                "mean over seeds": mean(map(findings.dev_score, seeds)),
                "SD over seeds": stdev(map(findings.dev_score, seeds)) if len(seeds) > 1 else None,
                "prefix": prefix if chain else "none",
            }
        )
    return Table.of(
        name="encoder-by-chain",
        title=f"{findings.dev_score_name} by encoder and chain",
        rows=rows,
        note=(
            "Only finished trials are counted. The seeds are the trials that have the best trial's settings. To get "
            "several, give the learning rates as a list. If the prefix is shared, they all started from one run of the "
            "intermediate stages, so their SD omits the variance of that training. Set training.intermediate.seeds to "
            "repeat it."
        ),
    ).with_best_in_bold("best", "mean", "mean over seeds")
