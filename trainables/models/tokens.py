"""Pairs as tokens. Imports no torch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

# Characters handed to the tokenizer at once. It holds hundreds of bytes for each.
_CHUNK = 2**17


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
    ids: list[np.ndarray] = []
    types: list[np.ndarray] = []
    lengths: list[int] = []
    cut = 0
    options = {"split_special_tokens": True, "return_attention_mask": False}  # "[SEP]" in a note is text
    for chunk in _chunks(texts):
        encoded = tokenizer([text[0] for text in chunk], [text[1] for text in chunk], verbose=False, **options)
        columns = {name: encoded[name] for name in ("input_ids", "token_type_ids") if name in encoded}
        for at in [at for at, row in enumerate(encoded["input_ids"]) if len(row) > max_length]:
            cut += 1
            if encoded.encodings:
                kept = _kept(encoded.sequence_ids(at), max_length, tokenizer.truncation_side)
                short = {name: [rows[at][place] for place in kept] for name, rows in columns.items()}
            else:  # a tokenizer written in Python has a rule of its own
                short = tokenizer(*chunk[at], truncation="longest_first", max_length=max_length, **options)
            for name, rows in columns.items():
                rows[at] = short[name]
        lengths += map(len, columns["input_ids"])
        ids.append(np.fromiter(chain.from_iterable(columns["input_ids"]), np.int32))
        if "token_type_ids" in columns:
            types.append(np.fromiter(chain.from_iterable(columns["token_type_ids"]), np.int8))
    counts = np.array(lengths)
    return Tokens(np.concatenate(ids), np.concatenate(types) if types else None, counts, counts.cumsum() - counts, cut)


def _chunks(texts: Sequence[tuple[str, str]]) -> Iterator[Sequence[tuple[str, str]]]:
    start = size = 0
    for end, (premise, hypothesis) in enumerate(texts, 1):
        size += len(premise) + len(hypothesis)
        if size >= _CHUNK or end == len(texts):
            yield texts[start:end]
            start, size = end, 0


def _kept(sides: list[int | None], max_length: int, cut_from: str) -> list[int]:
    """The places that `longest_first` keeps, from each token's side, which is None for a special one.

    The tokenizer's own truncation also builds every pairing of the windows that it cuts off: gigabytes for one pair.
    """
    places = np.array(sides, float)
    special, room = np.flatnonzero(np.isnan(places)), max_length - sides.count(None)
    shorter, longer = sorted((np.flatnonzero(places == side) for side in (0, 1)), key=len)
    few = min(len(shorter), room // 2)
    kept = [
        own[:n] if cut_from == "right" else own[len(own) - n :] for own, n in ((shorter, few), (longer, room - few))
    ]
    return sorted(np.concatenate([special, *kept]).tolist())


def length_batches(tokens: Tokens, budget: int, rank: int = 0, workers: int = 1) -> Iterator[np.ndarray]:
    """One worker's share of the rows, longest first, in batches of at most `budget` tokens with padding."""
    order = np.argsort(-tokens.lengths, kind="stable")[rank::workers]
    while len(order):
        size = max(1, budget // int(tokens.lengths[order[0]]))
        yield order[:size]
        order = order[size:]
