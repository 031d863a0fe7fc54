"""Files to pairs."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.columns import Layout, plain
from nlichain.trainables.data.delimited import NoHeader
from nlichain.trainables.data.labels import NO_LABEL, display_names, is_number, label_name, meaning_of
from nlichain.trainables.data.pairs import Pair, PairSet
from nlichain.trainables.data.tables import read_by_id, read_table

MAX_LABELS = 50


def clean_text(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).strip()


class PairStream:
    """The pairs of a file, one at a time, with or without a label. What it met is known once it is exhausted."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self.path, self.layout = path, layout
        self.skipped: Counter[str] = Counter()
        self.notes: list[str] = []
        self.header: Sequence[str] = ()
        self.seen: dict[str, str] = {}  # label name -> meaning
        self._mapping = {label_name(name): label_name(meaning) for name, meaning in layout.labels.items()}
        self._meanings: dict[str, str | None] = {}  # by the cell as typed

    @property
    def names(self) -> dict[str, str]:
        return display_names(self.seen, self._mapping)

    def forget_labels(self) -> None:
        self.seen.clear()
        self._meanings.clear()

    def meaning(self, cell: str, place: object) -> str | None:
        if cell not in self._meanings:
            name = label_name(self._checked(cell, place))
            unlabelled = self._mapping.get(name, name) in NO_LABEL
            if not unlabelled:
                self.seen[name] = meaning_of(name, self._mapping)
            if len(self.seen) > MAX_LABELS or len(name) > 60:
                raise InputError(
                    f"{self.path}, line {place}: the label column holds long text, or more than {MAX_LABELS} different "
                    "values. Check that this row's fields line up, or name the right column with "
                    "`columns: {label: NAME}`."
                )
            self._meanings[cell] = None if unlabelled else self.seen[name]
        return self._meanings[cell]

    def __iter__(self) -> Iterator[Pair]:
        try:
            yield from self._pairs()
        except NoHeader as error:
            cause = self.layout.no_header(error.first_row) if self.path.stat().st_size else "is empty. Add the pairs."
            raise InputError(f"{self.path}: {cause}") from None

    def _pairs(self) -> Iterator[Pair]:
        known: Sequence[str] | None = None
        rows = read_table(self.path, self.layout.is_header, self.notes)
        for number, (line, header, cells) in enumerate(rows, 1):
            if header is not known:
                known, at, self.header = header, self._locate(header, line), header
                names = [plain(name) for name in header]
                kept = [names.index(name) if name in names else len(header) for name in map(plain, self.layout.keep)]
                first, second, needed = at["premise"], at["hypothesis"], max(at.values()) + 1
                label_at, id_at, group_at = at.get("label"), at.get("id"), at.get("group")
            if len(cells) < needed:
                raise InputError(
                    f"{self.path}, line {line}: {len(cells)} fields, but the header names {len(header)}. Complete or "
                    "remove the row; text that holds a line break needs quotes around it."
                )
            premise, hypothesis = self._text(cells[first], line), self._text(cells[second], line)
            if not premise or not hypothesis:
                self.skipped["empty premise or hypothesis"] += 1
            elif premise == header[first] and hypothesis == header[second]:
                self.skipped["repeated header"] += 1
            else:
                yield Pair(
                    (id_at is not None and self._checked(cells[id_at], line).strip()) or str(number),
                    premise,
                    hypothesis,
                    None if label_at is None else self.meaning(cells[label_at], line),
                    (group_at is not None and cells[group_at].strip()) or premise,
                    tuple(cells[column].strip() if column < len(cells) else "" for column in kept) if kept else (),
                )

    def _locate(self, header: Sequence[str], line: int) -> dict[str, int]:
        if "data" in header and not self.layout.is_header(header):
            raise InputError(
                f'{self.path}: the records are nested under "data". Save them as a JSON array or as JSON Lines.'
            )
        return self.layout.locate(header, self.path, line)

    def _text(self, cell: str, line: int) -> str:
        return cell.strip() if cell.isascii() else clean_text(self._checked(cell, line))

    def _checked(self, cell: str, line: object) -> str:
        try:
            cell.encode()
        except UnicodeError:
            raise InputError(f"{self.path}, line {line}: holds half of a \\u escape pair. Remove it.") from None
        return cell


def read_pairs(path: Path, layout: Layout | None = None, label_file: Path | None = None) -> PairSet:
    """A whole file. Where some rows have a label, those without are skipped and counted."""
    stream = PairStream(path, layout or Layout())
    pairs = list(stream)
    if not pairs:
        raise _no_pairs(stream)
    if label_file is not None:
        pairs = _join_labels(pairs, stream, label_file)
    labelled = [pair for pair in pairs if pair.label is not None]
    if labelled and len(labelled) < len(pairs):
        stream.skipped["no label"] = len(pairs) - len(labelled)
    return PairSet(str(path), labelled or pairs, stream.names, dict(stream.skipped), tuple(stream.notes))


def read_header(path: Path, layout: Layout) -> Sequence[str]:
    """The names of a file's columns. Refuses a file whose first pair cannot be read."""
    stream = PairStream(path, layout)
    if next(iter(stream), None) is None:
        raise _no_pairs(stream)
    return stream.header


def is_pairs_file(path: Path, layout: Layout) -> bool:
    try:
        return any(layout.is_header(header) for _, header, _ in islice(read_table(path, layout.is_header), 1))
    except NoHeader:
        return False


def _no_pairs(stream: PairStream) -> InputError:
    counted = "".join(f"; {count} skipped: {reason}" for reason, count in stream.skipped.items())
    return InputError(f"{stream.path}: holds no pairs{counted}. Add rows below the header.")


def _join_labels(pairs: list[Pair], stream: PairStream, label_file: Path) -> list[Pair]:
    rows = read_by_id(label_file, ["label"])
    cells = {key: next((row[name] for name in row if plain(name) == "label"), "") for key, row in rows.items()}
    if missing := [pair.id for pair in pairs if pair.id not in cells]:
        raise InputError(
            f"{label_file}: no label for {len(missing)} pairs of {stream.path}, the first with id {missing[0]}. "
            "Add them, or check that the two files belong together."
        )
    stream.forget_labels()
    return [pair._replace(label=stream.meaning(cells[pair.id], f"of id {pair.id}")) for pair in pairs]


def require_labels(pairs: PairSet, key: str) -> None:
    """Refuse a set that cannot be trained or scored on. `key` is its place in the study file."""
    if not pairs.labelled:
        raise InputError(
            f"{pairs.source}: has no labels. Name their column with `{key}.columns: {{label: NAME}}` "
            "(on the command line, --column label=NAME)."
        )
    if numbers := [name for name in pairs.labels if is_number(name)]:
        examples = ["entailment", "neutral", "contradiction"] if len(numbers) != 2 else ["entailment", "not_entailment"]
        meant = list(zip(numbers, examples, strict=False))
        mapping = ", ".join(f"{number}: {name}" for number, name in meant)
        flags = " ".join(f"--label {number}={name}" for number, name in meant)
        raise InputError(
            f"{pairs.source}: labels {', '.join(numbers)} are bare numbers, and public sets disagree on their order. "
            f"Say what each means under `{key}:`, for example `labels: {{{mapping}}}` (on the command line, {flags})."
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
