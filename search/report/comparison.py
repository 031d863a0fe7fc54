"""Prompted against fine-tuned models, scored on the same pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, stdev
from typing import Any

import numpy as np

from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.predictions import predictions_file
from nlichain.search.study.records import Manifest, Trial
from nlichain.search.study.results import UNPARSED, Results, Variant, stored_results
from nlichain.trainables.common.metrics import Metric, confusion, from_counts


@dataclass(frozen=True)
class Point:
    """The trials of one encoder, chain and size."""

    trials: list[Trial]
    predictions: np.ndarray  # [seeds, every row]


@dataclass(frozen=True)
class PromptComparison:
    metric: Metric
    labels: int
    gold: dict[str, np.ndarray]
    split: str
    rows: dict[str, list[int]]
    variants: list[Variant]
    points: list[Point]

    def scores(self, predictions: Any, metric: Metric, split: str | None = None) -> list[float]:
        """For each repeat of predictions on the sample. An unparsed reply is wrong, and no label's false alarm."""
        gold = self.gold[split or self.split][self.rows[split or self.split]]
        size, found = self.labels, []
        for prediction in np.asarray(predictions):
            table = confusion(gold, np.where(prediction == UNPARSED, size, prediction), size + 1)[:size]
            found.append(float(from_counts(metric, table.diagonal(), table.sum(0)[:size], table.sum(1))))
        return found

    def prompted(self, variant: Variant, split: str | None = None) -> list[float]:
        return self.scores(variant.splits[split or self.split].predictions, self.metric, split)

    def fine_tuned(self, point: Point) -> list[float]:
        return self.scores(point.predictions[:, self.rows[self.split]], self.metric)

    def best_variants(self) -> list[Variant]:
        """Each model's best way of asking, by dev."""
        best = []
        for model in dict.fromkeys(variant.model for variant in self.variants):
            own = [variant for variant in self.variants if variant.model == model]
            best.append(own[0] if len(own) == 1 else max(own, key=lambda variant: mean(self.prompted(variant, "dev"))))
        return best

    def _figures(self, predictions: Any) -> dict[str, Any]:
        accuracies = self.scores(predictions, "accuracy")
        figures = {"split": self.split, "pairs": len(self.rows[self.split]), "accuracy": mean(accuracies)}
        return figures | {"sd": spread(accuracies), self.metric: mean(self.scores(predictions, self.metric))}

    def prompt_rows(self) -> list[dict[str, Any]]:
        rows, best = [], self.best_variants()
        for variant in self.variants:
            answered, dev = variant.splits[self.split], variant.splits.get("dev")
            rows.append(
                variant.model_dump(exclude={"splits"})
                | self._figures(answered.predictions)
                | answered.model_dump(exclude={"predictions"})
                | {"unparsed": sum(answered.unparsed.values()), "unparsed_reasons": answered.unparsed}
                | {
                    "dev_accuracy": dev and mean(self.scores(dev.predictions, "accuracy", "dev")),
                    "best": variant in best,
                }
            )
        return rows

    def curve_rows(self) -> list[dict[str, Any]]:
        return [
            point.trials[0].model_dump(mode="json", include={"encoder", "chain", "size"})
            | {"seeds": len(point.trials)}
            | self._figures(point.predictions[:, self.rows[self.split]])
            for point in self.points
        ]


def spread(values: Sequence[float]) -> float | None:
    """One value has none that is known."""
    return stdev(values) if len(values) > 1 else None


def read_comparison(
    directory: StudyDirectory, manifest: Manifest, gold: dict[str, np.ndarray]
) -> PromptComparison | None:
    split = "test" if "test" in gold else "dev"

    def current(results: Results | None) -> bool:
        return results is not None and (results.test, results.split) == (manifest.test, split)

    prompted, fine_tuned = stored_results(directory)
    prompted, fine_tuned = prompted if current(prompted) else None, fine_tuned if current(fine_tuned) else None
    if (sample := prompted or fine_tuned) is None:
        return None
    for name in {"dev", split}:
        if max(sample.rows[name]) >= len(gold.get(name, ())):
            raise directory.damaged(predictions_file(name, "labels"), directory.run_again)
    predictions, alike = fine_tuned.predictions if fine_tuned else {}, dict[object, list[Trial]]()
    for trial in directory.trials("curve"):
        if trial.id in predictions and trial.status == "finished":
            alike.setdefault((trial.encoder, trial.chain, trial.size), []).append(trial)
    points = [Point(trials, np.array([predictions[trial.id] for trial in trials])) for trials in alike.values()]
    points.sort(key=lambda point: (point.trials[0].config, point.trials[0].size))
    variants = prompted.variants if prompted else []
    return PromptComparison(manifest.metric, len(manifest.labels), gold, split, sample.rows, variants, points)
