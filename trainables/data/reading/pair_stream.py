"""The rows of a set's files as pairs, one at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.annotations.ballots import BallotBox, BallotReader
from nlichain.trainables.data.annotations.votes import Ballot
from nlichain.trainables.data.formats.cells import Cell, NotText, key, sentences, shown, written_out
from nlichain.trainables.data.formats.locations import Frame, Place, line_in
from nlichain.trainables.data.formats.row_types import NoHeader
from nlichain.trainables.data.formats.sources import Paths, described, naming_addresses, shards
from nlichain.trainables.data.formats.tables import read_table
from nlichain.trainables.data.formats.text_files import MAX_ROW_CHARACTERS, too_long
from nlichain.trainables.data.labels import MEANINGS, MISSING, label_name
from nlichain.trainables.data.pairs import Pair
from nlichain.trainables.data.preprocessing import clean_text
from nlichain.trainables.data.reading.columns import Layout, plain
from nlichain.trainables.data.reading.label_names import Naming, checked
from nlichain.trainables.data.reading.row_filter import Cells, Picker

_NO_GROUP = (MISSING - {"none"}) | {""}
_NONE: tuple[str, ...] = ()
_pair: Callable[[tuple[object, ...]], Pair] = partial(tuple.__new__, Pair)  # twice as quick as calling Pair


def not_text(path: Place, line: int, column: str, role: str, holds: NotText) -> InputError:
    wanted = {"premise": "text", "hypothesis": "text", "label": "labels"}.get(role, "one value")
    fix = "the sentences themselves, as text or a list of texts" if wanted == "text" else f"one {role} in each row"
    return InputError(
        f"{line_in(path, line)}: `{column.strip()}` holds {holds}, not {wanted}. Give it {fix}, or name a column that "
        f"has that with `columns: {{{role}: NAME}}` (on the command line, --column {role}=NAME)."
    )


def no_header(path: Place, layout: Layout, error: NoHeader) -> InputError:
    if isinstance(path, Frame):
        return InputError(f"{path}: {layout.lacks_columns(error.first_row)}")
    cause = layout.no_header(error.first_row, error.named) if path.stat().st_size else "is empty. Add the pairs."
    return InputError(f"{path}: {cause}")


def text_in(cell: Cell, path: Place, line: int, as_source: Callable[[], object] = lambda: None) -> str:
    """A premise or a hypothesis. Raises NotText. `as_source` hears of one that looks like an object written out."""
    if not isinstance(cell, str):
        if len(cell := sentences(cell)) > MAX_ROW_CHARACTERS:
            raise too_long(path, line)
    elif (meant := written_out(cell)) is not cell:
        with suppress(NotText):
            return clean_text(checked(sentences(meant), path, line))
        as_source()  # it was saved as text, and may be meant as text
    return clean_text(checked(cell, path, line))


def _rival_labels(header: Sequence[str], cells: Cells, roles: dict[str, int]) -> list[str]:
    """Label Studio's flat exports put a label that came with the data beside the annotators'."""
    if "annotation_id" not in header or "label" not in roles:
        return []
    return [
        f"the labels are read from '{header[roles['label']]}', but '{name}' holds labels too. If those are the "
        f"annotators', say so with `columns: {{label: {name}}}`"
        for at, (name, cell) in enumerate(zip(header, cells, strict=False))
        if at not in roles.values() and label_name(shown(cell)[:60]) in MEANINGS
    ]


class _Places(NamedTuple):
    """How to read the rows under one header."""

    roles: dict[str, int]
    kept: list[int]
    picks: Callable[[Cells], bool] | None
    ballot: BallotReader | None


class PairStream:
    """Each row with both texts, before any vote. What it met is known once it is exhausted."""

    def __init__(self, paths: Paths, layout: Layout) -> None:
        self.source, self.files, self.layout = described(paths), shards(paths), layout
        self.naming, self.picker, self._paths = Naming(layout), Picker(layout), paths
        self.skipped: Counter[str] = Counter()
        self.notes: list[str] = []
        self.header: Sequence[str] = ()
        self.roles: dict[str, str] = {}  # the name of each one's column
        self.ballots: dict[int, Ballot] = {}  # by position, where a row has an annotator, a verdict or several labels
        self.grouped = 0  # pairs with a value in the group's column
        self._rows, self._pairs, self._as_source = 0, 0, Counter[str]()

    def __iter__(self) -> Iterator[Pair]:
        for path in self.files:
            notes: list[str] = []
            self.naming.known.clear()  # shards may number their classes differently
            with naming_addresses(self._paths):
                try:
                    yield from self._read(path, notes)
                except NoHeader as error:
                    raise no_header(path, self.layout, error) from None
            self.notes += (
                [f"{path.name}: {note}" for note in dict.fromkeys(notes)]
                if len(self.files) > 1
                else dict.fromkeys(notes)
            )
        if self.naming.one_hot:
            raise InputError(
                f"{self.source}: `{self.roles['label']}` holds a 1 among 0s in every row, which marks a class and is "
                "no list of labels. Save each row's class by its name."
            )
        self.notes += [
            f"in {count:,} rows `{column}` looks like ids or an object written out, and a model gets it as it stands"
            for column, count in self._as_source.items()
        ]

    def _read(self, path: Place, notes: list[str]) -> Iterator[Pair]:
        """Runs for every row of every set, so a plain cell takes a short way."""
        current: Sequence[str] | None = None
        places, known, text = dict[tuple[str, ...], _Places](), self.naming.known, self._text
        box = BallotBox(path, self.layout.is_header, self.layout, self.naming)
        for line, header, cells in read_table(path, self.layout.is_header, notes, self.layout.named):
            self._rows += 1
            if header is not current:
                current = self.header = header
                if (names := tuple(header)) not in places:
                    places[names] = self._places(header, box, path, line)
                    notes += _rival_labels(header, cells, places[names].roles)
                at, kept, picks, ballot = places[names]
                first, second, needed = at["premise"], at["hypothesis"], max(at.values()) + 1
                label_at, id_at, group_at = map(at.get, ("label", "id", "group"))
            if len(cells) < needed:
                raise InputError(
                    f"{line_in(path, line)}: {len(cells)} fields, but the header names {len(header)}. Complete or "
                    "remove the row; text that holds a line break needs quotes around it."
                )
            premise, hypothesis = cells[first], cells[second]
            if premise == header[first] and hypothesis == header[second]:
                self.skipped["repeated header"] += 1
                continue
            if picks and not picks(cells):
                continue
            try:
                role = "premise"
                if type(premise) is not str or not premise.isascii() or (premise := premise.strip())[-1:] in "]})":
                    premise = text(premise, header[first], path, line)
                role = "hypothesis"
                if (
                    type(hypothesis) is not str
                    or not hypothesis.isascii()
                    or (hypothesis := hypothesis.strip())[-1:] in "]})"
                ):
                    hypothesis = text(hypothesis, header[second], path, line)
                if not premise or not hypothesis:
                    self.skipped["empty premise or hypothesis"] += 1
                    continue
                role, labels = "label", _NONE
                if ballot:
                    labels = self.ballots.setdefault(self._pairs, ballot(cells, line)).labels
                elif label_at is not None:
                    cell = cells[label_at]
                    labels = (isinstance(cell, str) and known.get(cell)) or self.naming.meanings(cell, path, line)
                    if len(labels) > 1:
                        self.ballots[self._pairs] = Ballot(labels)
                role, own = "id", "" if id_at is None else cells[id_at]
                own = own.strip() if type(own) is str and own.isascii() else checked(key(own), path, line)
                role = "group"
                group = "" if group_at is None else key(cells[group_at])
            except NotText as holds:
                raise not_text(path, line, header[at[role]], role, holds) from None
            if group and group.lower() not in _NO_GROUP:
                self.grouped += 1
            self._pairs += 1
            extra = tuple(shown(cells[column]) if column < len(cells) else "" for column in kept) if kept else _NONE
            label = labels[0] if len(labels) == 1 else None
            yield _pair((own or str(self._rows), premise, hypothesis, label, group or premise, extra))

    def _places(self, header: Sequence[str], box: BallotBox, path: Place, line: int) -> _Places:
        roles, names = self.layout.locate(header, path, line), [plain(name) for name in header]
        self.roles |= {role: header[at].strip() for role, at in roles.items()}
        if "label" not in roles:  # then there is nothing to vote on
            roles.pop("annotator", None)
        return _Places(
            roles,
            [names.index(name) if name in names else len(header) for name in map(plain, self.layout.keep)],
            self.picker.for_header(header, roles.values(), path, line),
            box.reader(header, roles),
        )

    def _text(self, cell: Cell, column: str, path: Place, line: int) -> str:
        return text_in(cell, path, line, lambda: self._as_source.update([column.strip()]))
