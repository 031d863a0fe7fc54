"""Prompted against fine-tuned models: what is stored of each side, and both scored on the same pairs."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, stdev
from typing import Any

import numpy as np
from pydantic import Field

from nlichain.search.config.schema import Study
from nlichain.search.storage.directory import FORMAT, Manifest, Stored, StudyDirectory, Trial
from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.common.metrics import Metric, confusion, from_counts

PROMPTED, FINE_TUNED = "prompting/results.json", "curve-results.json"
UNPARSED = -1


class Answered(Stored):
    """One way of asking, on one split. Counts are totals over the repeats."""

    predictions: list[list[int]] = Field(
        validation_alias="guesses", serialization_alias="guesses"
    )  # by repeat, then by row of the sample
    unparsed: dict[str, int]  # by reason
    prompt_tokens: int | None
    completion_tokens: int | None
    cost: float | None
    seconds: float


class Variant(Stored):
    model: str
    shots: int
    chain_of_thought: bool
    aligned_answers: bool
    adapted: list[str] = []
    splits: dict[str, Answered] = {}

    @property
    def style(self) -> str:
        extras = [name for name, on in (("reasoning", self.chain_of_thought), ("aligned", self.aligned_answers)) if on]
        return ", ".join([f"{self.shots}-shot", *extras])


class Results(Stored):
    format: int = FORMAT
    test: str | None  # the manifest's hash when these were made: results on another test split are left out
    split: str  # the one reported
    rows: dict[str, list[int]]  # the sample of each split


class Prompted(Results):
    variants: list[Variant]


class FineTuned(Results):
    predictions: dict[str, list[int]] = Field(
        validation_alias="guesses", serialization_alias="guesses"
    )  # by trial, for every row of the reported split


def sampled_rows(study: Study, pairs: int) -> list[int]:
    """The rows on which both sides are scored."""
    limit = study.prompting.limit if study.prompting else None
    return sorted(np.random.default_rng(derive_seed(study.seed, "limit")).permutation(pairs)[:limit].tolist())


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
        """For each repeat of guesses on the sample. An unparsed reply is wrong, and no label's false alarm."""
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


def spread(values: Sequence[float]) -> float:
    return stdev(values) if len(values) > 1 else 0.0


def gold_labels(directory: StudyDirectory, manifest: Manifest) -> dict[str, np.ndarray]:
    found = {}
    for split in ("dev", "test"):
        if data := directory.store.read(f"predictions/{split}/labels.csv"):
            found[split] = np.array(
                [manifest.labels.index(row["label"]) for row in csv.DictReader(io.StringIO(data.decode()))]
            )
    return found


def read_comparison(
    directory: StudyDirectory, manifest: Manifest, gold: dict[str, np.ndarray]
) -> PromptComparison | None:
    stored = {name: directory.store.read_json(name) for name in (PROMPTED, FINE_TUNED)}
    split = "test" if "test" in gold else "dev"
    current = {
        name: side for name, side in stored.items() if side and (side["test"], side["split"]) == (manifest.test, split)
    }
    prompted = Prompted.model_validate(current[PROMPTED]) if PROMPTED in current else None
    fine_tuned = FineTuned.model_validate(current[FINE_TUNED]) if FINE_TUNED in current else None
    if (sample := prompted or fine_tuned) is None:
        return None
    alike: dict[object, list[Trial]] = {}
    for trial in directory.trials("curve"):
        if fine_tuned and trial.id in fine_tuned.predictions:
            alike.setdefault((trial.encoder, trial.chain, trial.size), []).append(trial)
    points = [
        Point(trials, np.array([fine_tuned.predictions[t.id] for t in trials]))
        for trials in alike.values()
        if fine_tuned
    ]
    points.sort(key=lambda point: (point.trials[0].config, point.trials[0].size))
    return PromptComparison(
        manifest.metric, len(manifest.labels), gold, split, sample.rows, prompted.variants if prompted else [], points
    )
