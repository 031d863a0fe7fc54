"""The report's part on prompting against fine-tuning, after Figure 4 and Tables 4 and 5 of Wu and others (2023)."""

from statistics import mean

import numpy as np

from nlichain.ensembling.candidates.candidate import prompt_style
from nlichain.search.config.schema import chain_name
from nlichain.search.report.findings import Findings
from nlichain.search.report.plots import COLOURS, MARKERS, Plot, drawing, log_axis, short
from nlichain.search.report.shared_sample import Point, SharedSample, standard_deviation
from nlichain.search.report.table import Cell, Number, Table, Worded, best, down, heading
from nlichain.trainables.common.split_names import DEV
from nlichain.trainables.data.labels import ENTAILMENT

THRESHOLDS = (0.5, 0.4, 0.3, 0.2, 0.1, 0.0)


def comparison_parts(findings: Findings) -> list[Table | Plot | str]:
    comparison = findings.shared_sample
    if not (comparison.prompted or comparison.points):
        return [*_by_overlap(findings)]
    sample = f"Every figure here is on the same {len(comparison.rows):,} {comparison.split} pairs."
    parts: list[Table | Plot | str] = []
    if comparison.points:
        dev = "the first fold's" if findings.folds else f"{len(findings.candidates.truth[DEV].ids):,} dev"
        stopped = f"Fine-tuning also used {dev} labels to stop at its best epoch, which the sizes below do not count."
        if comparison.split == "dev":
            stopped += " With no labelled test split it is scored on those same pairs, which flatters it."
        parts += [
            f"{sample} {stopped}",
            _plot(findings, comparison),
            _crossings(comparison),
            _curve(findings, comparison),
        ]
    else:
        parts.append(sample)
    return [*parts, _prompts(findings, comparison), _costs(comparison), *_by_overlap(findings)]


def _lines(comparison: SharedSample) -> dict[str, list[Point]]:
    lines: dict[str, list[Point]] = {}
    for point in comparison.points:
        lines.setdefault(f"{point.encoder}, {chain_name(point.chain)}", []).append(point)
    return lines


def overtakes(sizes: list[int], scores: list[float], line: float) -> tuple[int | None, int | None]:
    """The largest size that is not above the line, and the size after it. None where the curve has none."""
    behind = max((at for at, score in enumerate(scores) if score <= line), default=-1)
    return sizes[behind] if behind >= 0 else None, sizes[behind + 1] if behind + 1 < len(sizes) else None


def _crossing(comparison: SharedSample, points: list[Point], line: float) -> tuple[int | None, int | None]:
    return overtakes([point.size for point in points], [mean(comparison.scores(point.seeds)) for point in points], line)


def _plot(findings: Findings, comparison: SharedSample) -> Plot:
    note = (
        "Bars span one standard deviation over seeds. A shaded band is the range in which fine-tuning overtakes a line."
    )
    plot = Plot("curve", f"{heading(findings.metric_name)} against the number of labels", note)
    lines = _lines(comparison)
    with drawing(plot, 3.6) as axes:
        for at, points in enumerate(lines.values()):
            scores, first = [comparison.scores(point.seeds) for point in points], points[0]
            style = {"color": COLOURS[at % len(COLOURS)], "marker": MARKERS[at % len(MARKERS)], "capsize": 3}
            label = f"{short(first.encoder)},\n{chain_name(first.chain)[:40]}"
            bars = np.array([*map(standard_deviation, scores)], float)  # None becomes NaN, which draws no bar
            axes.errorbar([point.size for point in points], [*map(mean, scores)], bars, label=label, **style)
        for at, variant in enumerate(comparison.best_prompted, len(lines)):
            line, colour = mean(comparison.scores([variant])), COLOURS[at % len(COLOURS)]
            axes.axhline(
                line, color=colour, ls="--", label=f"{short(variant.source)},\n{prompt_style(variant.settings)}"
            )
            ranges = [
                (low, high) for low, high in (_crossing(comparison, p, line) for p in lines.values()) if low and high
            ]
            if ranges:
                axes.axvspan(*min(ranges), color=colour, alpha=0.1, lw=0)
        majority = comparison.scored(comparison.points[0].seeds).majority(comparison.metric)
        axes.axhline(majority, color="#999", ls=":", label="majority label")
        log_axis(axes, [point.size for point in comparison.points])
        axes.set(xlabel="training labels", ylabel=f"{comparison.split} {findings.metric_name}")
    return plot


def _crossings(comparison: SharedSample) -> Table:
    rows: list[list[Cell]] = []
    for variant in comparison.best_prompted:
        line = mean(comparison.scores([variant]))
        for name, points in _lines(comparison).items():
            low, high = _crossing(comparison, points, line)
            said = (
                f"not by {low:,}"
                if high is None
                else f"{high:,} or fewer"
                if low is None
                else f"between {low:,} and {high:,}"
            )
            rows.append([f"{variant.source}, {prompt_style(variant.settings)}", line, name, said])
    header = ["prompted model", "its score", "fine-tuned model", "labels needed to overtake it"]
    return Table(
        "crossings", "Where fine-tuning overtakes", header, rows, "From there on its mean over seeds stays above."
    )


def _curve(findings: Findings, comparison: SharedSample) -> Table:
    rows: list[list[Cell]] = [
        [
            *(
                name,
                point.size,
                len(point.seeds),
                mean(comparison.scores(point.seeds)),
                standard_deviation(comparison.scores(point.seeds)),
            ),
            Number(mean(model.cost.training_seconds for model in point.seeds), ".1f"),
            Number(mean(model.cost.seconds_per_pair for model in point.seeds), ".2g"),
        ]
        for name, points in _lines(comparison).items()
        for point in points
    ]
    header = ["model", "labels", "seeds", findings.metric_name, "SD", "seconds to train", "seconds a pair"]
    return Table("curve", "Fine-tuned models", header, rows, bold=best(rows, down(rows, 3)))


def _prompts(findings: Findings, comparison: SharedSample) -> Table:
    rows: list[list[Cell]] = []
    chosen = comparison.best_prompted
    for variant in comparison.prompted:
        scores, answered = comparison.scores([variant]), comparison.usage(variant)
        notes = [*(f"{count:,}: {reason}" for reason, count in answered.unparsed.items()), *variant.settings["adapted"]]
        dev = mean(comparison.scores([variant], split=DEV)) if DEV in variant.predictions else None
        style = prompt_style(variant.settings) + (" (chosen)" if variant in chosen and dev is not None else "")
        rows.append(
            [
                variant.source,
                style,
                dev,
                mean(scores),
                standard_deviation(scores),
                sum(answered.unparsed.values()),
                "; ".join(notes),
            ]
        )
    header = ["model", "prompt", "dev", comparison.split, "SD", "unparsed", "notes"]
    note = f"Mean {findings.metric_name} over the repeats. A reply that names no label counts as wrong."
    note += " Dev chooses each model's prompt."
    if any(variant.settings["shots"] and variant.settings["chain_of_thought"] for variant in comparison.prompted):
        note += " The examples' reasoning is model-labelled, unless rationales.yaml says that it was edited."
    return Table("prompting", "Prompted models", header, rows, note, best(rows, down(rows, 2), down(rows, 3)))


def _costs(comparison: SharedSample) -> Table:
    rows: list[list[Cell]] = []
    for variant in comparison.prompted:
        answered = comparison.usage(variant)
        n_repeats, n_pairs = variant.predictions[comparison.split].labels.shape
        replies = n_repeats * n_pairs
        tokens = [
            "unknown" if n is None else f"{n / replies:.1f}"
            for n in (answered.prompt_tokens, answered.completion_tokens)
        ]
        cost = "unknown" if answered.cost is None else f"{answered.cost / n_repeats:.4f}"
        rows.append(
            [variant.source, prompt_style(variant.settings), *tokens, f"{answered.seconds / replies:.3f}", cost]
        )
    header = ["model", "prompt", "prompt tokens", "reply tokens", "seconds a pair", "cost of one pass"]
    return Table(
        "prompting-cost",
        "Time, tokens and cost",
        header,
        rows,
        "Tokens are means over pairs. Cost is in the unit of price_per_million.",
    )


def _by_overlap(findings: Findings) -> list[Table]:
    """Accuracy on all positives and the negatives at or above each threshold, for pairs from `convert-qa`."""
    comparison, selection, manifest = findings.shared_sample, findings.selection, findings.manifest
    truth, split = findings.candidates.truth, comparison.split
    if manifest is None or len(manifest.meanings) != 2 or ENTAILMENT not in manifest.meanings:
        return []
    if not all(name in truth and name in findings.slices and findings.slices[name].rouge1 for name in (DEV, split)):
        return []
    positive = truth[split].labels.index(manifest.labels[manifest.meanings.index(ENTAILMENT)])
    rows = comparison.rows
    systems = {
        f"{model.source}, {prompt_style(model.settings)}": comparison.scored([model]).predictions
        for model in comparison.best_prompted
    }
    for name, points in _lines(comparison).items():
        systems[f"{name}, {points[-1].size:,} labels"] = comparison.scored(points[-1].seeds).predictions
    if selection and split in selection.comparisons:
        systems["ensemble"] = selection.comparisons[split].second.predictions[None, rows]
    gold, overlap = truth[split].gold[rows], np.array(findings.slices[split].rouge1)[rows]
    dev_positive, dev_overlap = truth[DEV].gold == positive, np.array(findings.slices[DEV].rouge1)
    table: list[list[Cell]] = []
    for threshold in THRESHOLDS:
        kept, fitted = (gold == positive) | (overlap >= threshold), dev_positive | (dev_overlap >= threshold)
        counts = [int((gold[kept] == positive).sum()), int((gold[kept] != positive).sum())]
        if counts[1] and fitted.any() and (not table or table[-1][1:3] != counts):
            says = _overlap_baseline(dev_overlap[fitted], dev_positive[fitted], overlap[kept])
            scores = [float((predictions[:, kept] == gold[kept]).mean()) for predictions in systems.values()]
            table.append([f"≥ {threshold:g}", *counts, float((says == (gold[kept] == positive)).mean()), *scores])
    header = ["negatives' ROUGE-1", "positives", "negatives", "overlap only", *map(Worded, systems)]
    note = (
        "Every positive, and the negatives at or above each threshold; convert with --threshold 0 for the whole range. "
        "The baseline is a decision tree of depth 2 on ROUGE-1 alone, fitted on dev at the same threshold. It can "
        "score well at a high threshold, because there every pair with little overlap is a positive."
    )
    bold = best(table, *([(row, at) for at in range(3, len(header))] for row in range(len(table))))
    return [Table("by-overlap", f"Accuracy on {split} by lexical overlap", header, table, note, bold)]


def _overlap_baseline(overlap: np.ndarray, positive: np.ndarray, asked: np.ndarray) -> np.ndarray:
    from sklearn.tree import DecisionTreeClassifier

    return DecisionTreeClassifier(max_depth=2, random_state=0).fit(overlap[:, None], positive).predict(asked[:, None])
