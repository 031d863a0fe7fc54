"""The record of one model of any kind: its files, its cost and its predictions on each split."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from nlichain.ensembling.evaluation.scores import NONE
from nlichain.trainables.data.preprocessing import Preprocessing


def _as_array(stored: Any) -> np.ndarray:
    probabilities = np.array(stored, float)
    if probabilities.ndim != 3:
        raise ValueError("should be an array [repeats, pairs, labels]")
    return probabilities


@dataclass(frozen=True)
class Usage:
    """What a prompted model used to answer one split, summed over the repeats. None means unknown."""

    unparsed: dict[str, int]  # the number of replies that name no label, by reason
    prompt_tokens: int | None
    completion_tokens: int | None
    cost: float | None  # in the unit of the model's `price_per_million`
    seconds: float


@dataclass(frozen=True, eq=False)
class Predictions:
    """One model's probabilities on one split.

    Attributes:
        probabilities: An array [repeats, pairs, labels], with the labels in alphabetical order. A model that gives only
            a label has a probability of 1 for it, and a reply that names no label is a row of zeros.
        rows: The rows of the split that were predicted, in ascending order, or None for all of them.
        usage: The tokens and money that a prompted model used.
    """

    probabilities: Annotated[np.ndarray, PlainValidator(_as_array), PlainSerializer(lambda array: array.tolist())]
    rows: tuple[int, ...] | None = None
    usage: Usage | None = None

    @classmethod
    def of_labels(cls, labels: np.ndarray, n_labels: int, rows: Sequence[int], usage: Usage | None = None) -> Self:
        """Build one-hot predictions for a model that gives only labels, from their indices `labels` [repeats, pairs].

        `rows` lists the rows of the split that were predicted, in ascending order.
        """
        return cls((labels[..., None] == np.arange(n_labels)).astype(float), tuple(rows), usage)

    def on_rows(self, kept: np.ndarray) -> Self:
        """Return the predictions on these ascending rows of the split, which are then numbered from 0."""
        if self.rows is None:
            return replace(self, probabilities=self.probabilities[:, kept])
        _, positions, rows = np.intersect1d(self.rows, kept, return_indices=True)
        return replace(self, probabilities=self.probabilities[:, positions], rows=tuple(rows.tolist()))

    @property
    def labels(self) -> np.ndarray:
        """The index of each predicted label, as an array [repeats, pairs]. `NONE` stands for no label."""
        return np.where(self.probabilities.any(-1), self.probabilities.argmax(-1), NONE)


@dataclass(frozen=True)
class Cost:
    """A model's training and prediction time on one worker. Both figures are sums over its fold models."""

    training_seconds: float = 0.0
    seconds_per_pair: float = 0.0  # to predict


@dataclass(frozen=True)
class FineTuning:
    """The intermediate training sets and the hyperparameters with which an encoder was fine-tuned."""

    chain: tuple[str, ...]  # the intermediate sets that it trained on before the target
    params: dict[str, bool | int | float | str]  # the searched hyperparameters
    prefix_seed: int = 0  # which repeat of the intermediate training stages it started from
    cut_to: int | None = None  # its number of epochs, if a time limit shortened it
    size: int | None = None  # its number of training pairs, if it is a point of the learning curve


@dataclass(frozen=True)
class Candidate:
    """A model of any kind, with its predictions on each split.

    Attributes:
        id: A name that is unique in its study, such as `t003`.
        kind: The name of its kind, which is a key of `KINDS`.
        source: What it was made from: an encoder's name, a prompted model's name, or its kind's title.
        preprocessing: How it reads text, or None for another tool's predictions.
        fine_tuning: How it was fine-tuned, or None if it was not.
        settings: Any other settings that distinguish it from candidates of its kind, such as the number of shots.
        files: For each of its fold models, or for its one model, the store entries that hold the files.
        cost: Its training and prediction time.
        predictions: Its predictions, by the name of the split.
    """

    id: str
    kind: str
    source: str
    preprocessing: Preprocessing | None = None
    fine_tuning: FineTuning | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    files: tuple[tuple[str, ...], ...] = ()
    cost: Cost = Cost()
    predictions: dict[str, Predictions] = field(default_factory=dict)


def prompt_style(settings: dict[str, Any]) -> str:
    """Return how a prompted candidate with these settings was prompted, such as `10-shot, reasoning`."""
    options = {"reasoning": settings["chain_of_thought"], "aligned": settings["aligned_answers"]}
    return ", ".join([f"{settings['shots']}-shot", *(name for name, is_on in options.items() if is_on)])
