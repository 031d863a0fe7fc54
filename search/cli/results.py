"""Formats a command's results for standard output."""

import shlex
from itertools import count
from pathlib import Path
from typing import Any

from nlichain.trainables.common.errors import printable
from nlichain.trainables.common.metrics import METRIC_NAMES
from nlichain.trainables.common.store import Store


def print_selection(summary: dict[str, Any]) -> None:
    """Print the scores of the baselines, the best single model and the ensemble in `summary` (summary.json).

    Then print the sentences that say whether the ensemble beats the best single model, and whether transfer helped.
    """
    ensemble = summary["ensemble"]
    if not ensemble:
        return
    _print_scores("Majority baseline: always predicts the most frequent label", summary["majority_baseline"], summary)
    for model in summary["zero_shot"]:
        _print_scores(f"Zero-shot: {model['id']}, {model['encoder']}", model, summary)
    _print_scores(f"Best single: {summary['best_single']['id']}", summary["best_single"], summary)
    members = [name if weight == 1 else f"{name} ×{weight}" for name, weight in ensemble["members"].items()]
    _print_scores(f"Ensemble: {ensemble['operator']} of {', '.join(members)}", ensemble, summary)
    print(summary["verdict"]["sentence"])
    for transfer in summary["transfer"]:
        print(printable(transfer["sentence"]))


def _print_scores(title: str, scores: dict[str, Any], summary: dict[str, Any]) -> None:
    """Print a title, and below it one model's score on each split for which it has one."""
    metric = summary["metric"]
    split_names = {"dev": "out of fold" if summary["folds"] else "dev", "cv": "cross-validated", "test": "test"}
    values = {name: scores.get(f"{split}_{metric}") for split, name in split_names.items()}
    listed = ", ".join(f"{name} {value:.3f}" for name, value in values.items() if value is not None)
    print(printable(f"{title}\n  {metric}: {listed}"))


def print_report_path(folder: str | Path) -> None:
    print(f"Report: {Store(folder).url}/report.html")


def print_test_score(summary: dict[str, Any]) -> None:
    """Print the ensemble's test score with its 95% interval, or explain why there is no test score."""
    key = f"test_{summary['metric']}"
    ensemble = summary["ensemble"]
    if ensemble[key] is None:
        print("\nThere is no test score. It requires labelled test pairs, and predictions for them from every member.")
        return
    score = _with_interval(ensemble[key], ensemble[f"{key}_interval"])
    majority = summary["majority_baseline"][key]
    print(f"\nTest {METRIC_NAMES[summary['metric']]}: {score}; majority baseline {majority:.3f}")


def print_export_command(study_folder: str) -> None:
    """Print the `nlichain export` command for a study, with a target folder that does not exist yet."""
    names = ("model" if number == 1 else f"model-{number}" for number in count(1))
    unused_name = next(name for name in names if not Path(name).exists())
    print(printable(f"Next: nlichain export {shlex.quote(study_folder)} --out {unused_name}"))


def comparison_text(comparison: dict[str, Any]) -> str:
    """Format the dict that `compare` returns: both models' scores, the number of pairs, and which is better."""
    metric = METRIC_NAMES[comparison["metric"]]
    lines = []
    for letter in "AB":
        model = comparison[letter.lower()]
        lines.append(f"{letter}: {model['name']}: {model['model']}")
        lines.append(f"  {metric} {_with_interval(model['score'], model['interval'])}")
    lines.append(
        f"Both were scored on {comparison['pairs']:,} pairs in {comparison['groups']:,} groups. "
        f"The majority baseline scores {comparison['majority_baseline']:.3f}."
    )
    return printable("\n".join([*lines, comparison["sentence"]]))


def _with_interval(score: float, interval: list[float] | None) -> str:
    return f"{score:.3f} (95% interval {interval[0]:.3f} to {interval[1]:.3f})" if interval else f"{score:.3f}"
