"""Sentence pairs in memory."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from nlichain.trainables.common.hashing import digest_rows
from nlichain.trainables.data.preprocessing import Preprocessing, strip_marks


class Pair(NamedTuple):
    id: str
    premise: str
    hypothesis: str
    label: str | None  # the label's meaning, which is the same across sets
    group: str
    extra: tuple[str, ...] = ()  # the file's other columns that the reader was asked to keep

    def stripped(self) -> "Pair":
        premise, hypothesis = strip_marks(self.premise), strip_marks(self.hypothesis)
        if premise is self.premise and hypothesis is self.hypothesis:
            return self
        return self._replace(premise=premise, hypothesis=hypothesis)


@dataclass(frozen=True)
class PairSet:
    """The pairs of one file or split. Either all have a label or none has."""

    source: str
    pairs: list[Pair]
    names: dict[str, str] = field(default_factory=dict)  # meaning -> the user's name for it
    skipped: dict[str, int] = field(default_factory=dict)  # reason -> rows
    notes: tuple[str, ...] = ()
    leaks: tuple[str, ...] = ()  # notes on what may put the same patients or pairs on both sides of a split
    tallies: Mapping[tuple[str, ...], int] = field(default_factory=dict)  # a pair's several labels, sorted -> pairs
    frame_columns: tuple[str, ...] = field(default=(), compare=False)  # if it came from Python, for messages

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def labelled(self) -> bool:
        return self.pairs[0].label is not None

    @cached_property
    def label_counts(self) -> dict[str, int]:
        return dict(sorted(Counter(pair.label for pair in self.pairs if pair.label is not None).items()))

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.label_counts)

    @cached_property
    def text_digest(self) -> str:
        return digest_rows((pair.premise, pair.hypothesis) for pair in self.pairs)

    @cached_property
    def digest(self) -> str:
        return digest_rows([(self.text_digest,), tuple(pair.label for pair in self.pairs)])

    def take(self, rows: Iterable[int]) -> "PairSet":
        return replace(self, pairs=[self.pairs[row] for row in rows])

    def stripped(self) -> "PairSet":
        pairs = [pair.stripped() for pair in self.pairs]
        return self if pairs == self.pairs else replace(self, pairs=pairs)

    @property
    def texts(self) -> list[tuple[str, str]]:
        return [(pair.premise, pair.hypothesis) for pair in self.pairs]

    def preprocessed(self, preprocessing: Preprocessing) -> "PairSet":
        """Return the pairs with their text as the tokenizer receives it."""
        pairs = [
            pair if texts == (pair.premise, pair.hypothesis) else pair._replace(premise=texts[0], hypothesis=texts[1])
            for pair, texts in zip(self.pairs, preprocessing.apply(self.texts), strict=True)
        ]
        return self if pairs == self.pairs else replace(self, pairs=pairs)

    def group_numbers(self) -> list[int]:
        """Groups as numbers in order of appearance, so that no premise or patient id is written anywhere."""
        numbers: dict[str, int] = {}
        return [numbers.setdefault(pair.group, len(numbers)) for pair in self.pairs]
