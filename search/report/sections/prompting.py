"""Compares prompting with fine-tuning, like Figure 4 and Tables 4 and 5 of Wu and others (2023)."""

from dataclasses import replace
from statistics import mean

import numpy as np

from nlichain.ensembling.candidates.candidate import Candidate, prompt_style
from nlichain.ensembling.evaluation.scores import Scored
from nlichain.search.config.schema import chain_name
from nlichain.search.report.findings import Findings
from nlichain.search.report.plots import Plot, colour, drawing, legend_name, log_axis, marker
from nlichain.search.report.shared_sample import Point, SharedSample, standard_deviation
from nlichain.search.report.table import Cell, DisplayName, Number, Row, Table, WithInterval, format_heading
from nlichain.trainables.common.split_names import DEV
from nlichain.trainables.data.labels import ENTAILMENT

OVERLAP_THRESHOLDS = (0.5, 0.4, 0.3, 0.2, 0.1, 0.0)  # of ROUGE-1
_PER_PAIR = DisplayName("seconds a pair", "Seconds per pair")


def comparison_parts(findings: Findings) -> list[Table | Plot | str]:
    """Return the page's section on the learning curve, the prompted models, and accuracy by lexical overlap."""
    sample = findings.shared_sample
    if not (sample.prompted or sample.points):
        return [*_by_overlap(findings)]
    introduction = f"Every score in this section is on the same {len(sample.rows):,} {sample.split} pairs."
    curve: list[Table | Plot] = []
    if sample.points:
        dev = "the first fold's" if findings.folds else f"{len(findings.candidates.truth[DEV].ids):,} dev"
        introduction += f" Fine-tuning also used {dev} labels for early stopping, which the sizes below do not include."
        if sample.split == DEV:
            introduction += (
                " No test pair can be scored, so it is scored on those same pairs, and its scores are "
                "optimistically biased."
            )
        curve = [_plot(findings, sample), _crossings(sample), _curve_table(findings, sample)]
    return [introduction, *curve, _prompts(findings, sample), _costs(sample), *_by_overlap(findings)]


def overtakes(sizes: list[int], scores: list[float], line: float) -> tuple[int | None, int | None]:
    """Return the two training sizes between which a learning curve rises above the score `line` and stays above it.

    `sizes` is in ascending order, and `scores` has the curve's score at each size.

    The first is None if the curve is above the line at every size. The second is None if it does not end above it.
    """
    last_below = max((index for index, score in enumerate(scores) if score <= line), default=-1)
    before = sizes[last_below] if last_below >= 0 else None
    after = sizes[last_below + 1] if last_below + 1 < len(sizes) else None
    return before, after


def _crossing(sample: SharedSample, points: list[Point], line: float) -> tuple[int | None, int | None]:
    return overtakes([point.size for point in points], [mean(sample.scores(point.seeds)) for point in points], line)


def _prompted_name(model: Candidate) -> str:
    return f"{model.source}, {prompt_style(model.settings)}"


def _plot(findings: Findings, sample: SharedSample) -> Plot:
    note = (
        "Error bars show one standard deviation over seeds. A shaded band marks the sizes between which fine-tuning "
        "overtakes the prompted model of that colour."
    )
    scored = sample.scored(sample.points[0].seeds)
    title = f"{format_heading(findings.metric_name)} against the number of labels"
    plot = Plot("curve", title, note, len(scored.pool.ids))
    with drawing(plot, 3.6) as axes:
        for index, points in enumerate(sample.curves.values()):
            scores = [sample.scores(point.seeds) for point in points]
            axes.errorbar(
                [point.size for point in points],
                list(map(mean, scores)),
                yerr=np.array(list(map(standard_deviation, scores)), float),  # None becomes NaN, which draws no bar
                label=f"{legend_name(points[0].encoder)},\n{chain_name(points[0].chain)[:40]}",
                color=colour(index),
                marker=marker(index),
                capsize=3,
            )
        for index, model in enumerate(sample.best_prompted, len(sample.curves)):
            score = mean(sample.scores([model]))
            label = f"{legend_name(model.source)},\n{prompt_style(model.settings)}"
            axes.axhline(score, color=colour(index), ls="--", label=label)
            crossings = (_crossing(sample, points, score) for points in sample.curves.values())
            if bands := [(before, after) for before, after in crossings if before and after]:
                axes.axvspan(*min(bands), color=colour(index), alpha=0.1, lw=0)
        axes.axhline(scored.majority(sample.metric), color="#999", ls=":", label="majority label")
        log_axis(axes, [point.size for point in sample.points])
        axes.set(xlabel="training labels", ylabel=f"{sample.split} {findings.metric_name}")
    return plot


def _crossings(sample: SharedSample) -> Table:
    """Return the table of how many labels each learning curve needs to overtake each prompted model."""
    rows: list[list[Cell]] = []
    for model in sample.best_prompted:
        score = mean(sample.scores([model]))
        for name, points in sample.curves.items():
            before, after = _crossing(sample, points, score)
            if after is None:
                needed = f"not by {before:,}"
            elif before is None:
                needed = f"{after:,} or fewer"
            else:
                needed = f"between {before:,} and {after:,}"
            rows.append([_prompted_name(model), score, name, needed])
    header = ["prompted model", "its score", "fine-tuned model", "labels needed to overtake it"]
    note = "From that number of labels on, the fine-tuned model's mean over seeds is above the prompted model's score."
    return Table("crossings", "Where fine-tuning overtakes prompting", header, rows, note)


def _curve_table(findings: Findings, sample: SharedSample) -> Table:
    table = Table.of(
        name="curve",
        title="Fine-tuned models",
        rows=[
            {
                "model": point.curve,
                "labels": point.size,
                "seeds": len(point.seeds),
                findings.metric_name: mean(sample.scores(point.seeds)),
                "SD": standard_deviation(sample.scores(point.seeds)),
                "seconds to train": Number(mean(model.cost.training_seconds for model in point.seeds), ".1f"),
                _PER_PAIR: Number(mean(model.cost.seconds_per_pair for model in point.seeds), ".2g"),
            }
            for point in sample.points
        ],
    ).with_best_in_bold(findings.metric_name)
    return _with_intervals_and_ids(table, sample, [point.seeds for point in sample.points])


def _prompts(findings: Findings, sample: SharedSample) -> Table:
    rows: list[list[Cell]] = []
    for model in sample.prompted:
        scores = sample.scores([model])
        unparsed = sample.usage(model).unparsed
        notes = "; ".join([*(f"{count:,}: {reason}" for reason, count in unparsed.items()), *model.settings["adapted"]])
        dev = mean(sample.scores([model], split=DEV)) if DEV in model.predictions else None
        style = prompt_style(model.settings)
        if dev is not None and model in sample.best_prompted:
            style += " (chosen)"
        rows.append([model.source, style, dev, mean(scores), standard_deviation(scores), sum(unparsed.values()), notes])
    header = ["model", "prompt", DEV, sample.split, "SD", "unparsed", "notes"]
    note = (
        f"Each score is the mean {findings.metric_name} over the repeats. An unparsed reply names no label, and counts "
        "as wrong. Each model's prompt is chosen by its dev score."
    )
    if any(model.settings["shots"] and model.settings["chain_of_thought"] for model in sample.prompted):
        note += " The reasoning in the examples is model-labelled, unless rationales.yaml says that it was edited."
    table = Table("prompting", "Prompted models", header, rows, note).with_best_in_bold(DEV, sample.split)
    return _with_intervals_and_ids(table, sample, [[model] for model in sample.prompted])


def _with_intervals_and_ids(table: Table, sample: SharedSample, models: list[list[Candidate]]) -> Table:
    """Add an interval to the score in each row's fourth column, and a last column with the ids of the row's models.

    In CSV, the ends of the interval are the last two columns, so that the earlier columns keep their positions.
    """
    rows = []
    csv_rows = []
    for row, of_row in zip(table.rows, models, strict=True):
        ids = ", ".join(model.id for model in of_row)
        interval = sample.scored(of_row).estimate(sample.metric).interval
        rows.append([*row[:3], WithInterval(mean(sample.scores(of_row)), ".3f", interval), *row[4:], ids])
        csv_rows.append([*row, ids, *(interval or (None, None))])
    header = [*table.header, "id"]
    score_name = table.header[3]
    csv_table = replace(table, header=[*header, f"{score_name} low", f"{score_name} high"], rows=csv_rows)
    note = (
        f"{table.note} The 95% intervals cover the sampling of pairs, but not the variation between runs. To test the "
        "difference between two models, give their ids to `nlichain compare --in STUDY`."
    )
    return replace(table, header=header, rows=rows, note=note.strip(), csv_table=csv_table)


def _costs(sample: SharedSample) -> Table:
    rows: list[Row] = []
    for model in sample.prompted:
        usage = sample.usage(model)
        labels = model.predictions[sample.split].labels  # one for each reply, as an array [repeats, pairs]
        rows.append(
            {
                "model": model.source,
                "prompt": prompt_style(model.settings),
                "prompt tokens": _mean_text(usage.prompt_tokens, labels.size, ".1f"),
                "reply tokens": _mean_text(usage.completion_tokens, labels.size, ".1f"),
                _PER_PAIR: _mean_text(usage.seconds, labels.size, ".3f"),
                "cost of one pass": _mean_text(usage.cost, len(labels), ".4f"),
            }
        )
    return Table.of(
        name="prompting-cost",
        title="Time, tokens and cost",
        rows=rows,
        note=(
            "Tokens are means per pair. The cost is for one pass over the pairs, in the currency of price_per_million."
        ),
    )


def _mean_text(total: float | None, count: int, form: str) -> str:
    return "unknown" if total is None else f"{total / count:{form}}"


def _by_overlap(findings: Findings) -> list[Table]:
    """Return the table of accuracy by word overlap, or no table unless the pairs are from `convert-qa`.

    Each row scores all positives, and the negatives whose ROUGE-1 overlap is at or above a threshold.
    """
    sample = findings.shared_sample
    manifest = findings.manifest
    truth = findings.candidates.truth
    split = sample.split
    if manifest is None or len(manifest.meanings) != 2 or ENTAILMENT not in manifest.meanings:
        return []
    if not all(name in truth and name in findings.slices and findings.slices[name].rouge1 for name in (DEV, split)):
        return []
    from sklearn.tree import DecisionTreeClassifier  # it is slow to import, and most reports do not need it

    systems = {_prompted_name(model): sample.scored([model]) for model in sample.best_prompted}
    for name, points in sample.curves.items():
        systems[f"{name}, {points[-1].size:,} labels"] = sample.scored(points[-1].seeds)
    if findings.selection and split in findings.selection.comparisons:
        systems["ensemble"] = findings.selection.comparisons[split].second.on_rows(sample.rows)

    positive = truth[split].labels.index(manifest.labels[manifest.meanings.index(ENTAILMENT)])
    pool = truth[split].take(sample.rows)
    overlap = np.array(findings.slices[split].rouge1)[sample.rows]
    n_positives = int((pool.gold == positive).sum())
    dev_overlap = np.array(findings.slices[DEV].rouge1)
    dev_is_positive = truth[DEV].gold == positive
    rows: list[list[Cell]] = []
    for threshold in OVERLAP_THRESHOLDS:
        kept = np.flatnonzero((pool.gold == positive) | (overlap >= threshold))
        dev_kept = dev_is_positive | (dev_overlap >= threshold)
        n_negatives = len(kept) - n_positives
        repeats_last_row = bool(rows) and rows[-1][2] == n_negatives
        if n_negatives and dev_kept.any() and not repeats_last_row:
            tree = DecisionTreeClassifier(max_depth=2, random_state=0)
            tree.fit(dev_overlap[dev_kept, None], dev_is_positive[dev_kept])
            baseline = Scored(pool, np.where(tree.predict(overlap[:, None]), positive, 1 - positive))
            scores = [scored.on_rows(kept).score("accuracy") for scored in (baseline, *systems.values())]
            rows.append([f"≥ {threshold:g}", n_positives, n_negatives, *scores])
    header = ["negatives' ROUGE-1", "positives", "negatives", "overlap only", *map(DisplayName, systems)]
    note = (
        "Each row scores every positive pair, and the negative pairs whose ROUGE-1 is at or above the threshold. To "
        "see all thresholds, run `nlichain convert-qa` with --threshold 0. The overlap-only baseline is a decision "
        "tree of depth 2 on ROUGE-1, fitted on dev at the same threshold. It can score well at a high threshold, "
        "because every pair with low overlap is then a positive."
    )
    table = Table("by-overlap", f"Accuracy on {split} by lexical overlap", header, rows, note)
    return [table.with_best_in_bold(*header[3:], per="row")]
