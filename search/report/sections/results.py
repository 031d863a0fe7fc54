"""Builds the tables of the ensemble's scores, its members and its cost, and of the scores by encoder and chain."""

from statistics import mean, stdev

from nlichain.ensembling.selection.selector import CV, Selection
from nlichain.search.config.schema import chain_name
from nlichain.search.report.findings import Findings
from nlichain.search.report.models import (
    by_encoder_and_chain,
    describe_training,
    fine_tuning_of,
    params_of,
    strips_marks,
)
from nlichain.search.report.params import ParamColumns
from nlichain.search.report.table import Cell, DisplayName, Number, Table, WithInterval, best_per_column, best_per_row
from nlichain.trainables.common.metrics import METRIC_NAMES
from nlichain.trainables.common.split_names import DEV, TEST


def headline(findings: Findings, selection: Selection) -> Table:
    """Return the table that compares the majority baseline, the best single model and the ensemble on each split."""
    metrics = selection.options.metrics[::-1]  # the metric that selection maximised comes first
    names = {
        DEV: f"{findings.dev_name} (optimistically biased)",
        CV: "Cross-validated" if findings.folds else "Cross-validated on dev",
        TEST: "Test",
    }
    rows: list[list[Cell]] = []
    for split, comparison in selection.comparisons.items():
        for metric in metrics:
            name = f"{names[split]}, {METRIC_NAMES[metric]}" if len(metrics) > 1 else names[split]
            single = WithInterval.of(comparison.first.estimate(metric))
            ensemble = WithInterval.of(comparison.second.estimate(metric))
            if split == DEV:  # selection maximised this gain, so an interval would mislead
                gain = Number(ensemble.value - single.value, "+.3f")
            else:
                gain = WithInterval.of(comparison.gain(metric), "+.3f")
            rows.append([name, comparison.first.majority(metric), single, ensemble, gain])
    header = ["score" if len(metrics) > 1 else "accuracy", "majority baseline"]
    header += [f"best single ({selection.choice.single})", "ensemble", "gain"]
    note = "The majority baseline always predicts the split's most frequent label."
    return Table("headline", "Scores, with 95% intervals", header, rows, note, best_per_row(rows, 1, 2, 3))


def per_class(selection: Selection) -> Table:
    """Return the table of the ensemble's precision, recall and F1 for each label, on the pairs used for the verdict."""
    split = selection.basis or DEV
    rows: list[list[Cell]] = [
        [label, *(scores[key] for key in ("support", "precision", "recall", "f1"))]
        for label, scores in selection.comparisons[split].second.per_class().items()
    ]
    where = "in cross-validation" if split == CV else f"on {split}"
    header = ["label", "pairs", "precision", "recall", "F1"]
    return Table("per-class", f"The ensemble's scores by label, {where}", header, rows)


def members(findings: Findings, selection: Selection) -> Table:
    """Return the table of the ensemble's members. In a study, it also shows how each of them was made."""
    metric = selection.options.metric
    columns = ParamColumns(map(params_of, findings.fine_tuned))
    rows: list[list[Cell]] = []
    for model_id, n_picks in sorted(selection.choice.ensemble.members.items(), key=lambda member: -member[1]):
        model = findings.candidates[model_id]
        row: list[Cell] = [model_id, n_picks]
        if findings.manifest:
            row += [findings.source_name(model), describe_training(model), *columns.cells(params_of(model))]
        rows.append([*row, findings.scored(model, DEV).score(metric)])
    header = ["model", "times picked"]
    if findings.manifest:
        header += ["encoder", DisplayName("chain", "Chain or kind"), *columns.header]
    header.append(DisplayName("dev, alone", f"{findings.dev_name} {METRIC_NAMES[metric]}, alone"))
    note = f"A trial's prediction is the mean of its {findings.folds} fold models." if findings.folds else ""
    return Table("members", "Members", header, rows, note, best_per_column(rows, len(header) - 1))


def frontier(findings: Findings, selection: Selection) -> Table:
    """Return the table of the best ensemble under each limit on the number of members, with its inference time."""
    header = [DisplayName("at most", "Limit"), "members", "operator", DisplayName("dev", findings.dev_name)]
    header.append("cross-validated")
    rows: list[list[Cell]] = [
        [str(point.limit or "no limit"), len(point.ensemble.members), point.ensemble.operator, point.dev, point.cv]
        for point in selection.frontier
    ]
    if findings.has_timings:
        header.append("seconds for 1,000 pairs")
        for row, point in zip(rows, selection.frontier, strict=True):
            row.append(Number(findings.inference_cost(point.ensemble.members), ".3g"))
    note = "To use one of these ensembles, run `nlichain select` with its limit as --max-members."
    return Table("cost", "Smaller ensembles", header, rows, note, best_per_column(rows, 3, 4))


def encoder_by_chain(findings: Findings) -> Table:
    """Return the table of dev scores for each encoder and chain: over all its trials, and over the best one's seeds."""
    rows: list[list[Cell]] = []
    for (encoder, chain), models in by_encoder_and_chain(findings.fine_tuned).items():
        best = findings.best_on_dev(models)
        seeds = [model for model in models if params_of(model) == params_of(best)]
        seeds = [model for model in seeds if strips_marks(model) == strips_marks(best)]
        n_prefixes = len({fine_tuning_of(model).prefix_seed for model in seeds})
        prefix = "shared" if n_prefixes == 1 else f"{n_prefixes} different"
        all_scores = [findings.dev_score(model) for model in models]
        seed_scores = [findings.dev_score(model) for model in seeds]
        over_trials = [len(models), max(all_scores), mean(all_scores)]
        over_seeds = [len(seeds), mean(seed_scores), stdev(seed_scores) if len(seeds) > 1 else None]
        names = [findings.encoder_name(encoder), chain_name(chain)]
        rows.append([*names, *over_trials, *over_seeds, prefix if chain else "none"])
    header = ["encoder", "chain", "trials", "best", "mean", "seeds", "mean over seeds", "SD over seeds", "prefix"]
    note = (
        "Only finished trials are counted. The seeds are the trials that have the best trial's settings. To get "
        "several, give the learning rates as a list. If the prefix is shared, they all started from one run of the "
        "intermediate stages, so their SD omits the variance of that training. Set training.intermediate.seeds to "
        "repeat it."
    )
    title = f"{findings.dev_score_name} by encoder and chain"
    return Table("encoder-by-chain", title, header, rows, note, best_per_column(rows, 3, 4, 6))
