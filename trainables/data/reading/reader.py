"""Files to pairs."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from operator import attrgetter
from pathlib import Path

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.annotations.votes import Count, agreement, are_opinions, put_to_vote
from nlichain.trainables.data.formats.locations import Frame
from nlichain.trainables.data.formats.row_types import NoHeader
from nlichain.trainables.data.formats.sources import DataSource, Paths, one_place, shards
from nlichain.trainables.data.formats.tables import read_table
from nlichain.trainables.data.labels import is_number
from nlichain.trainables.data.pairs import Pair, PairSet
from nlichain.trainables.data.reading.columns import Layout, named_in_full
from nlichain.trainables.data.reading.id_tables import read_labels
from nlichain.trainables.data.reading.pair_stream import PairStream
from nlichain.trainables.data.reading.row_filter import SPLIT_VALUE


def read_pairs(paths: Paths, layout: Layout | None = None, label_file: DataSource | None = None) -> PairSet:
    """A whole set. Where some pairs have a label, those without are skipped and counted."""
    stream = PairStream(paths, layout := layout or Layout())
    if not (pairs := list(stream)):
        raise _no_pairs(stream)
    if layout.literal is None and (literal := stream.naming.ambiguous):
        return read_pairs(paths, replace(layout, literal=literal), label_file)
    leaks, naming, count = tuple(_leaks(stream, len(pairs))), stream.naming, Count()
    if label_file is not None:
        own = Layout({"label": "label"}, layout.labels, optional=("label",), literal=layout.literal)
        given = read_labels(one_place(label_file), own)
        if missing := [pair.id for pair in pairs if pair.id not in given.ballots]:
            raise InputError(
                f"{label_file}: no label for {len(missing)} pairs of {stream.source}, the first with id {missing[0]}. "
                "Add them, or check that the two files belong together."
            )
        pairs, naming = [pair._replace(label=count.decide(given.ballots[pair.id])) for pair in pairs], given.naming
    elif stream.ballots or _repeat_as_opinions(pairs, len(stream.files) > 1):
        pairs, count = put_to_vote(pairs, stream.ballots)
    labelled = [pair for pair in pairs if pair.label is not None]
    stream.skipped += count.undecided
    if labelled or count.undecided:
        stream.skipped += {"no label": len(pairs) - len(labelled) - count.undecided.total() - count.repeats}
    if count.undecided and not labelled:
        raise _no_pairs(stream)
    if "none" in naming.names and "none" not in {meaning.lower() for meaning in layout.labels.values()}:
        stream.notes.append(
            "'none' is read as a class. If it means that a label is missing, say so with `labels: {none: '-'}`"
        )
    notes = tuple(stream.notes)
    found = PairSet(stream.source, labelled or pairs, naming.names, dict(stream.skipped), notes, leaks, count.tallies)
    return replace(found, frame_columns=tuple(stream.header)) if isinstance(stream.files[-1], Frame) else found


class EveryPair:
    """A set's pairs, also those without a settled label. It streams, unless its labels need a vote."""

    def __init__(self, paths: Paths, layout: Layout) -> None:
        first_pair(paths, layout)
        trial = PairStream(paths, layout)
        self._voted = are_opinions(trial, even_if_agreed=len(trial.files) > 1) or bool(trial.ballots)
        self._stream, self._count = PairStream(paths, layout), Count()

    def __iter__(self) -> Iterator[Pair]:
        if not self._voted:
            return iter(self._stream)
        pairs, self._count = put_to_vote(list(self._stream), self._stream.ballots)
        return iter(pairs)

    @property
    def notes(self) -> list[str]:
        """Once it is exhausted."""
        stream, agreed = self._stream, agreement(self._count.tallies)
        return [
            *stream.notes,
            *stream.picker.warnings(),
            *(f"{count} rows skipped: {reason}" for reason, count in stream.skipped.items()),
            *([agreed.describe()] if agreed else []),
            *(f"{count} pairs not scored: {reason}" for reason, count in self._count.undecided.items()),
        ]


def _repeat_as_opinions(pairs: list[Pair], several_files: bool) -> bool:
    """In most sets the ids alone show that they do not, which is quicker."""
    if (ids := len(set(map(attrgetter("id"), pairs)))) == len(pairs):
        return False
    may = several_files or len(set(map(attrgetter("id", "label"), pairs))) > ids
    return may and are_opinions(pairs, even_if_agreed=several_files)


def _leaks(stream: PairStream, rows: int) -> Iterator[str]:
    if "group" in stream.roles and stream.grouped < rows:
        yield (
            f"the group column '{stream.roles['group']}' is blank in {rows - stream.grouped:,} of {rows:,} rows, so "
            "their patients or documents may stand on both sides of a split. Fill it in"
        )
    yield from stream.picker.warnings()
    files = [file.absolute() for file in stream.files if isinstance(file, Path)]
    shared = len(os.path.commonpath(files)) if files else 0
    found = (set(SPLIT_VALUE.findall(str(file)[shared:].lower())) for file in files)
    if len(named := {name for names in found if len(names) == 1 for name in names}) > 1:
        yield (
            f"by their paths its files are of several splits ({', '.join(sorted(named))}), and all were read as one. "
            "Name those of one split"
        )


def first_pair(paths: Paths, layout: Layout) -> PairStream:
    """A stream that has read one pair, and so knows the columns. Refuses a set where that cannot be done."""
    stream = PairStream(paths, layout)
    if next(iter(stream), None) is None:
        raise _no_pairs(stream)
    return stream


def read_header(paths: Paths, layout: Layout) -> Sequence[str]:
    return first_pair(paths, layout).header


def is_pairs_file(path: Path, layout: Layout) -> bool:
    try:
        return any(islice(read_table(shards(path)[0], layout.is_header), 1))
    except NoHeader:
        return False


def _no_pairs(stream: PairStream) -> InputError:
    counted = "".join(f"; {count} skipped: {reason}" for reason, count in stream.skipped.items())
    if not counted and (asked := stream.picker.none_picked()):
        return InputError(f"{stream.source}: no row is picked: {asked}. Correct it (on the command line, --where).")
    fix = "Add pairs that have both texts and a settled label" if counted else "Add some"
    return InputError(f"{stream.source}: holds no pairs{counted}. {fix}.")


def require_labels(pairs: PairSet, key: str) -> None:
    """Refuse a set that cannot be trained or scored on. `key` is its place in the study file."""
    if not pairs.labelled:
        has, how = "", "on the command line, --column label=NAME"
        if pairs.frame_columns:
            has, how = f" It has {named_in_full(pairs.frame_columns)}.", "in `fit`, columns={'label': NAME}"
        raise InputError(
            f"{pairs.source}: has no labels.{has} Name their column with `{key}.columns: {{label: NAME}}` ({how})."
        )
    if numbers := [name for name in pairs.labels if is_number(name)]:
        mapping = ", ".join(f"{number}: MEANING" for number in numbers)
        how = f"on the command line, --label {numbers[0]}=MEANING for each"
        if pairs.frame_columns:
            how = f"in `fit`, labels={{{mapping}}}"
        raise InputError(
            f"{pairs.source}: labels {', '.join(numbers)} are bare numbers, and public sets disagree on their order. "
            f"Look up which is entailment, neutral or contradiction in this one, and say so under `{key}:` with "
            f"`labels: {{{mapping}}}` ({how})."
        )


class UniqueIds:
    """Predictions are joined by id, so the second pair with id 7 becomes `7#2`, unless another pair has that id.

    `every_pair` is called at the first repeat, so a file without one is read only once.
    """

    def __init__(self, every_pair: Callable[[], Iterable[Pair]]) -> None:
        self._every_pair, self._times, self._taken, self._repeats = every_pair, Counter[str](), set[str](), 0

    def renamed(self, pair: Pair) -> Pair:
        self._times[pair.id] += 1
        if self._times[pair.id] == 1:
            return pair
        if not self._repeats:
            self._taken = {each.id for each in self._every_pair() if "#" in each.id}
        self._repeats += 1
        while (new := f"{pair.id}#{self._times[pair.id]}") in self._taken:
            self._times[pair.id] += 1
        return pair._replace(id=new)

    @property
    def notes(self) -> tuple[str, ...]:
        return (f"{self._repeats} ids repeat, and get a suffix such as #2",) * bool(self._repeats)


def with_unique_ids(pairs: PairSet) -> PairSet:
    unique = UniqueIds(lambda: pairs.pairs)
    renamed = list(map(unique.renamed, pairs.pairs))
    return replace(pairs, pairs=renamed, notes=(*pairs.notes, *unique.notes)) if unique.notes else pairs
