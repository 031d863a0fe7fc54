"""Scores the baselines that a selected model must beat."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nlichain.ensembling.candidates.candidate import Candidate
from nlichain.ensembling.candidates.candidate_set import CandidateSet
from nlichain.ensembling.candidates.kinds import KINDS, ZERO_SHOT
from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.ensembling.evaluation.scores import Scored
from nlichain.trainables.common.metrics import Metric

N_GUESSES = 10_000  # random guessing is repeated until it has made this many, so that its score varies little


@dataclass(frozen=True)
class Baseline:
    """A baseline with its predictions.

    Attributes:
        name: Its name in summary.json, such as `bag_of_words`.
        title: Its name for readers, without an article, such as `bag of words`.
        by_split: Its predicted labels on each labelled split that it predicted.
        model: The candidate, or None for a baseline that reads no text.
    """

    name: str
    title: str
    by_split: Mapping[str, Scored]
    model: Candidate | None = None

    @property
    def is_trivial(self) -> bool:
        """Whether it needs no encoder, which is true of every baseline but a zero-shot model."""
        return self.model is None or self.model.kind != ZERO_SHOT.name


def always_majority(pool: Pool) -> Scored:
    """Return the predictions of always answering with the most frequent label of these pairs."""
    return Scored(pool, np.full(len(pool.gold), np.bincount(pool.gold).argmax()))


def random_guesses(pool: Pool) -> Scored:
    """Return guesses in proportion to the labels' frequencies, which have the best macro F1 of any blind guess."""
    n_repeats = math.ceil(N_GUESSES / len(pool.gold))
    return Scored(pool, np.random.default_rng(0).permuted(np.tile(pool.gold, (n_repeats, 1)), axis=1))


def baselines_of(candidates: CandidateSet, metric: Metric) -> list[Baseline]:
    """Return the majority label, the fitted baselines and the zero-shot models, in that order.

    For macro F1, random guessing is a baseline too, because it scores higher than the majority label.
    """
    truth = candidates.truth
    if not truth:
        return []
    baselines = [Baseline("majority", "majority label", {split: always_majority(truth[split]) for split in truth})]
    if metric == "macro_f1":
        baselines.append(Baseline("random", "random guess", {split: random_guesses(truth[split]) for split in truth}))
    for kind in (*(kind for kind in KINDS.values() if kind.baseline), ZERO_SHOT):
        models = sorted(candidates.of_kind(kind), key=lambda model: model.id)
        title = "zero-shot model" if kind is ZERO_SHOT else kind.title
        for number, model in enumerate(models, 1):
            name = kind.name if number == 1 else f"{kind.name}_{number}"
            by_split = {split: candidates.scored([model], split) for split in truth if split in model.predictions}
            baselines.append(Baseline(name, title if len(models) == 1 else f"{title} {model.id}", by_split, model))
    return baselines
