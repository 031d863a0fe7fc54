"""Pairs as tokens. Imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Tokens:
    """All pairs of a set, end to end. Flat arrays are shared through Ray's object store without a copy."""

    ids: np.ndarray
    types: np.ndarray | None  # None where the tokenizer marks no segments
    lengths: np.ndarray
    starts: np.ndarray
    cut: int  # pairs that lost tokens to the length limit

    def __len__(self) -> int:
        return len(self.lengths)

    def gather(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For every token of these pairs, its index in `ids` and its position in its pair."""
        lengths = self.lengths[rows]
        positions = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        return np.repeat(self.starts[rows], lengths) + positions, positions


def tokenize(tokenizer: Any, texts: Sequence[tuple[str, str]], max_length: int) -> Tokens:
    """The longer side of a long pair loses tokens first, so both keep some."""
    ids, types, lengths, cut = [], [], [], 0
    options = {"split_special_tokens": True, "return_attention_mask": False}  # "[SEP]" in a note is text
    for start in range(0, len(texts), 2048):
        chunk = texts[start : start + 2048]
        encoded = tokenizer(*_sides(chunk), truncation="longest_first", max_length=max_length, **options)
        sizes = [len(row) for row in encoded["input_ids"]]
        if full := [text for text, size in zip(chunk, sizes, strict=True) if size == max_length]:
            cut += sum(len(row) > max_length for row in tokenizer(*_sides(full), **options)["input_ids"])
        lengths += sizes
        ids.append(np.fromiter(chain.from_iterable(encoded["input_ids"]), np.int32))
        if "token_type_ids" in encoded:
            types.append(np.fromiter(chain.from_iterable(encoded["token_type_ids"]), np.int8))
    counts = np.array(lengths)
    return Tokens(np.concatenate(ids), np.concatenate(types) if types else None, counts, counts.cumsum() - counts, cut)


def _sides(texts: Sequence[tuple[str, str]]) -> tuple[list[str], list[str]]:
    return [text[0] for text in texts], [text[1] for text in texts]
