"""The report's part on prompting against fine-tuning, after Figure 4 and Tables 4 and 5 of Wu and others (2023)."""

from statistics import mean

import numpy as np

from nlichain.search.config.schema import chain_name
from nlichain.search.report.comparison import Point, PromptComparison, spread
from nlichain.search.report.findings import Findings
from nlichain.search.report.plots import COLOURS, MARKERS, Plot, drawing, log_axis, short
from nlichain.search.report.table import Cell, Number, Table, Worded, best, down, heading
from nlichain.trainables.data.labels import ENTAILMENT

THRESHOLDS = (0.5, 0.4, 0.3, 0.2, 0.1, 0.0)


def comparison_parts(findings: Findings) -> list[Table | Plot | str]:
    comparison = findings.comparison
    if comparison is None:
        return [*_by_overlap(findings)]
    sample = f"Every figure here is on the same {len(comparison.rows[comparison.split]):,} {comparison.split} pairs."
    parts: list[Table | Plot | str] = []
    if comparison.points:
        dev = "the first fold's" if findings.folds else f"{len(comparison.gold['dev']):,} dev"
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


def _lines(comparison: PromptComparison) -> dict[str, list[Point]]:
    lines: dict[str, list[Point]] = {}
    for point in comparison.points:
        lines.setdefault(f"{point.trials[0].encoder}, {chain_name(point.trials[0].chain)}", []).append(point)
    return lines


def _size(point: Point) -> int:
    return point.trials[0].size or 0


def overtakes(sizes: list[int], scores: list[float], line: float) -> tuple[int | None, int | None]:
    """The largest size that is not above the line, and the size after it. None where the curve has none."""
    behind = max((at for at, score in enumerate(scores) if score <= line), default=-1)
    return sizes[behind] if behind >= 0 else None, sizes[behind + 1] if behind + 1 < len(sizes) else None


def _crossing(comparison: PromptComparison, points: list[Point], line: float) -> tuple[int | None, int | None]:
    return overtakes([_size(point) for point in points], [mean(comparison.fine_tuned(point)) for point in points], line)


def _plot(findings: Findings, comparison: PromptComparison) -> Plot:
    note = (
        "Bars span one standard deviation over seeds. A shaded band is the range in which fine-tuning overtakes a line."
    )
    plot = Plot("curve", f"{heading(findings.metric_name)} against the number of labels", note)
    lines, gold = _lines(comparison), comparison.gold[comparison.split][comparison.rows[comparison.split]]
    with drawing(plot, 3.6) as axes:
        for at, points in enumerate(lines.values()):
            scores, first = [comparison.fine_tuned(point) for point in points], points[0].trials[0]
            style = {"color": COLOURS[at % len(COLOURS)], "marker": MARKERS[at % len(MARKERS)], "capsize": 3}
            label = f"{short(first.encoder)},\n{chain_name(first.chain)[:40]}"
            bars = np.array([*map(spread, scores)], float)  # None becomes NaN, which draws no bar
            axes.errorbar([*map(_size, points)], [*map(mean, scores)], bars, label=label, **style)
        for at, variant in enumerate(comparison.best_variants(), len(lines)):
            line, colour = mean(comparison.prompted(variant)), COLOURS[at % len(COLOURS)]
            axes.axhline(line, color=colour, ls="--", label=f"{short(variant.model)},\n{variant.style}")
            ranges = [
                (low, high) for low, high in (_crossing(comparison, p, line) for p in lines.values()) if low and high
            ]
            if ranges:
                axes.axvspan(*min(ranges), color=colour, alpha=0.1, lw=0)
        majority = comparison.scores([np.full(len(gold), np.bincount(gold).argmax())], comparison.metric)[0]
        axes.axhline(majority, color="#999", ls=":", label="majority label")
        log_axis(axes, [_size(point) for point in comparison.points])
        axes.set(xlabel="training labels", ylabel=f"{comparison.split} {findings.metric_name}")
    return plot


def _crossings(comparison: PromptComparison) -> Table:
    rows: list[list[Cell]] = []
    for variant in comparison.best_variants():
        line = mean(comparison.prompted(variant))
        for name, points in _lines(comparison).items():
            low, high = _crossing(comparison, points, line)
            said = (
                f"not by {low:,}"
                if high is None
                else f"{high:,} or fewer"
                if low is None
                else f"between {low:,} and {high:,}"
            )
            rows.append([f"{variant.model}, {variant.style}", line, name, said])
    header = ["prompted model", "its score", "fine-tuned model", "labels needed to overtake it"]
    return Table(
        "crossings", "Where fine-tuning overtakes", header, rows, "From there on its mean over seeds stays above."
    )


def _curve(findings: Findings, comparison: PromptComparison) -> Table:
    rows: list[list[Cell]] = [
        [
            *(
                name,
                _size(point),
                len(point.trials),
                mean(comparison.fine_tuned(point)),
                spread(comparison.fine_tuned(point)),
            ),
            Number(mean(sum(epoch.seconds for epoch in trial.outcome.epochs) for trial in point.trials), ".1f"),
            Number(mean(trial.outcome.seconds_per_pair for trial in point.trials), ".2g"),
        ]
        for name, points in _lines(comparison).items()
        for point in points
    ]
    header = ["model", "labels", "seeds", findings.metric_name, "SD", "seconds to train", "seconds a pair"]
    return Table("curve", "Fine-tuned models", header, rows, bold=best(rows, down(rows, 3)))


def _prompts(findings: Findings, comparison: PromptComparison) -> Table:
    rows: list[list[Cell]] = []
    chosen = comparison.best_variants()
    for variant in comparison.variants:
        scores, answered = comparison.prompted(variant), variant.splits[comparison.split]
        notes = [*(f"{count:,}: {reason}" for reason, count in answered.unparsed.items()), *variant.adapted]
        dev = mean(comparison.prompted(variant, "dev")) if "dev" in variant.splits else None
        style = variant.style + (" (chosen)" if variant in chosen and dev is not None else "")
        rows.append(
            [variant.model, style, dev, mean(scores), spread(scores), sum(answered.unparsed.values()), "; ".join(notes)]
        )
    header = ["model", "prompt", "dev", comparison.split, "SD", "unparsed", "notes"]
    note = f"Mean {findings.metric_name} over the repeats. A reply that names no label counts as wrong."
    note += " Dev chooses each model's prompt."
    if any(variant.shots and variant.chain_of_thought for variant in comparison.variants):
        note += " The examples' reasoning is model-labelled, unless rationales.yaml says that it was edited."
    return Table("prompting", "Prompted models", header, rows, note, best(rows, down(rows, 2), down(rows, 3)))


def _costs(comparison: PromptComparison) -> Table:
    rows: list[list[Cell]] = []
    for variant in comparison.variants:
        answered = variant.splits[comparison.split]
        replies = len(answered.predictions) * len(answered.predictions[0])
        tokens = [
            "unknown" if n is None else f"{n / replies:.1f}"
            for n in (answered.prompt_tokens, answered.completion_tokens)
        ]
        cost = "unknown" if answered.cost is None else f"{answered.cost / len(answered.predictions):.4f}"
        rows.append([variant.model, variant.style, *tokens, f"{answered.seconds / replies:.3f}", cost])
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
    comparison, selection, manifest = findings.comparison, findings.selection, findings.manifest
    if (
        manifest is None
        or len(manifest.meanings) != 2
        or ENTAILMENT not in manifest.meanings
        or not (comparison or selection)
    ):
        return []
    positive, systems = manifest.meanings.index(ENTAILMENT), dict[str, np.ndarray]()
    split = "test" if "test" in findings.gold else "dev"
    if not all(
        name in findings.gold and name in findings.slices and findings.slices[name].rouge1 for name in ("dev", split)
    ):
        return []
    rows = np.array(comparison.rows[split] if comparison else range(len(findings.gold[split])))
    if comparison:
        systems |= {f"{v.model}, {v.style}": np.array(v.splits[split].predictions) for v in comparison.best_variants()}
        systems |= {
            f"{name}, {_size(own[-1]):,} labels": own[-1].predictions[:, rows]
            for name, own in _lines(comparison).items()
        }
    if selection and (pool := selection.test if split == "test" else selection.dev):
        order = np.array([manifest.labels.index(label) for label in pool.labels])
        systems["ensemble"] = order[selection.choice.ensemble.predict(pool.probabilities)][None, rows]
    gold, overlap = findings.gold[split][rows], np.array(findings.slices[split].rouge1)[rows]
    dev_positive, dev_overlap = findings.gold["dev"] == positive, np.array(findings.slices["dev"].rouge1)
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
