"""Hold a stage's tokenized pairs, and draw its training batches, without importing torch."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.hyperparameters import Hyperparameters
from nlichain.trainables.models.tokens import Tokens


class Examples(NamedTuple):
    """Tokenized pairs and their labels."""

    tokens: Tokens
    gold: np.ndarray  # [pairs]: the index of each pair's label

    def take(self, rows: np.ndarray) -> "Examples":
        """Return the pairs at these indices."""
        return Examples(self.tokens.take(rows), self.gold[rows])


class StageData(NamedTuple):
    """The tokenized pairs that one fine-tuning run trains on, validates on and predicts."""

    train: Examples
    validation: Examples
    unlabelled: Mapping[str, Tokens] = {}  # the splits to predict, by name


def tokens_key(tokenizer: str, max_length: int, pairs: str) -> tuple[object, ...]:
    """Return the key under which workers look up a split's tokens, from the hashes of the tokenizer and the pairs."""
    return tokenizer, max_length, pairs


def gold_key(pairs: str, labels: tuple[str, ...]) -> tuple[object, ...]:
    """Return the key under which workers look up a split's label indices, from the hash of its pairs."""
    return pairs, labels


def epoch_batches(pairs: int, settings: Hyperparameters, epoch: int) -> list[np.ndarray]:
    """Shuffle the indices of `pairs` training pairs into one epoch's batches. Every worker gets the same batches.

    A small set is shuffled and repeated until there are at least `settings.min_steps` batches.
    """
    generator = np.random.default_rng(derive_seed(settings.seed, epoch, "order"))
    size = settings.batch_size
    batches: list[np.ndarray] = []
    while len(batches) < max(settings.min_steps, 1):
        order = generator.permutation(pairs)
        batches += [order[start : start + size] for start in range(0, pairs, size)]
    return batches
