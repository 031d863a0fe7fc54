"""A stage's pairs, and the order in which they are trained on and scored. Imports no torch."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.hyperparameters import Hyperparameters, Step
from nlichain.trainables.models.tokens import Tokens


class Examples(NamedTuple):
    tokens: Tokens
    gold: np.ndarray


class StageData(NamedTuple):
    train: Examples
    validation: Examples
    unlabelled: Mapping[str, Tokens] = {}  # the sets to predict, by name


def tokens_key(tokenizer: str, max_length: int, pairs: str) -> tuple[object, ...]:
    """How a worker asks for a set's tokens."""
    return tokenizer, max_length, pairs


def gold_key(pairs: str, labels: tuple[str, ...]) -> tuple[object, ...]:
    return pairs, labels


def epoch_batches(pairs: int, settings: Hyperparameters, epoch: int) -> list[np.ndarray]:
    """One epoch's batches, drawn at random. Every worker draws the same ones."""
    generator, size = np.random.default_rng(derive_seed(settings.seed, epoch, "order")), settings.batch_size
    batches: list[np.ndarray] = []
    while len(batches) < max(settings.min_steps, 1):
        order = generator.permutation(pairs)
        batches += [order[start : start + size] for start in range(0, pairs, size)]
    return batches


def computed_tokens(lengths: np.ndarray, batch_size: int, step: Step) -> int:
    """In one pass over pairs of these lengths. The stock step also computes a batch's padding."""
    if step == "tuned" or batch_size == 1:
        return int(lengths.sum())
    shuffled, starts = np.random.default_rng(0).permutation(lengths), np.arange(0, len(lengths), batch_size)
    return int(np.maximum.reduceat(shuffled, starts) @ np.diff(starts, append=len(lengths)))
