"""Scores the prompted and learning-curve candidates on the sample of pairs that all of them predicted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import mean, stdev
from typing import Any

import numpy as np

from nlichain.ensembling.candidates.candidate import Candidate, Usage
from nlichain.ensembling.candidates.candidate_set import CandidateSet
from nlichain.ensembling.candidates.kinds import CURVE, PROMPTED
from nlichain.ensembling.evaluation.scores import Scored
from nlichain.search.config.schema import chain_name
from nlichain.search.report.models import fine_tuning_of, grouped
from nlichain.trainables.common.metrics import Metric
from nlichain.trainables.common.split_names import DEV


@dataclass(frozen=True)
class Point:
    """One point of the learning curve: the candidates of one encoder, chain and size, which differ in their seed."""

    encoder: str
    chain: tuple[str, ...]
    size: int
    seeds: list[Candidate]

    @property
    def curve(self) -> str:
        """The name of this point's learning curve, which consists of its encoder and chain."""
        return f"{self.encoder}, {chain_name(self.chain)}"


@dataclass(frozen=True)
class SharedSample:
    """Prompted models and the learning curve, scored on the same pairs: of test if it is labelled, or else of dev."""

    candidates: CandidateSet
    metric: Metric

    @property
    def split(self) -> str:
        """The split that is scored: test if it is labelled, and otherwise dev."""
        return self.candidates.reported_split

    @cached_property
    def prompted(self) -> list[Candidate]:
        """The prompted LLMs with their predictions: one record for each model and variant of the prompt."""
        return self.candidates.of_kind(PROMPTED, self.split)

    @cached_property
    def points(self) -> list[Point]:
        """The points of the learning curves, sorted by encoder, chain and size."""
        seeds = grouped(
            self.candidates.of_kind(CURVE, self.split),
            lambda model: (model.source, fine_tuning_of(model).chain, fine_tuning_of(model).size or 0),
        )
        return [Point(*key, seeds[key]) for key in sorted(seeds)]

    @cached_property
    def curves(self) -> dict[str, list[Point]]:
        """The points of each learning curve, by the curve's name."""
        return grouped(self.points, lambda point: point.curve)

    @cached_property
    def rows(self) -> np.ndarray:
        """The row numbers in `split` of the pairs that every prompted and curve model predicted, shape (n_pairs,)."""
        return self.candidates.common_rows([*self.prompted, *self.candidates.of_kind(CURVE, self.split)], self.split)

    def scored(self, models: Sequence[Candidate], split: str | None = None) -> Scored:
        """Return the predictions of `models`, to be scored as repeats of one model on the shared pairs.

        For a `split` other than the sample's own, all the pairs that these models predicted are used.
        """
        split = split or self.split
        return self.candidates.scored(models, split, self.rows if split == self.split else None)

    def scores(
        self, models: Sequence[Candidate], metric: Metric | None = None, split: str | None = None
    ) -> list[float]:
        """Return the score of each repeat or seed. A reply that names no label counts as wrong."""
        return [repeat.score(metric or self.metric) for repeat in self.scored(models, split).repeats]

    @cached_property
    def best_prompted(self) -> list[Candidate]:
        """For each prompted model, the candidate whose prompt scores best on dev."""
        return [
            max(prompts, key=lambda model: mean(self.scores([model], split=DEV))) if len(prompts) > 1 else prompts[0]
            for prompts in grouped(self.prompted, lambda model: model.source).values()
        ]

    def usage(self, model: Candidate) -> Usage:
        """Return the tokens, time and money that a prompted candidate used on the sample."""
        usage = model.predictions[self.split].usage
        assert usage is not None, "a prompted candidate records its usage"
        return usage

    def _score_keys(self, models: Sequence[Candidate]) -> dict[str, Any]:
        accuracies = self.scores(models, "accuracy")
        interval = self.scored(models).estimate("accuracy").interval
        return {
            "split": self.split,
            "pairs": len(self.rows),
            "accuracy": mean(accuracies),
            "accuracy_interval": list(interval) if interval else None,
            "sd": standard_deviation(accuracies),
            self.metric: mean(self.scores(models)),
        }

    def prompt_rows(self) -> list[dict[str, Any]]:
        """Return the rows of `prompting` in summary.json."""
        return [
            {
                "id": model.id,
                "model": model.source,
                **model.settings,
                **self._score_keys([model]),
                **vars(self.usage(model)),
                "unparsed": sum(self.usage(model).unparsed.values()),
                "unparsed_reasons": self.usage(model).unparsed,
                "dev_accuracy": mean(self.scores([model], "accuracy", DEV)) if DEV in model.predictions else None,
                "best": model in self.best_prompted,
            }
            for model in self.prompted
        ]

    def curve_rows(self) -> list[dict[str, Any]]:
        """Return the rows of `curve` in summary.json."""
        return [
            {"encoder": point.encoder, "chain": list(point.chain), "size": point.size, "seeds": len(point.seeds)}
            | {"trials": [model.id for model in point.seeds], **self._score_keys(point.seeds)}
            for point in self.points
        ]


def standard_deviation(values: Sequence[float]) -> float | None:
    """Return the sample standard deviation, or None for a single value."""
    return stdev(values) if len(values) > 1 else None
