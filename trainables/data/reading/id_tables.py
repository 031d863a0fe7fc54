"""Tables without text, joined to pairs by id: labels and categories."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.annotations.ballots import BallotBox
from nlichain.trainables.data.annotations.votes import Ballot
from nlichain.trainables.data.formats.cells import NotText, key, shown
from nlichain.trainables.data.formats.locations import Place, line_in
from nlichain.trainables.data.formats.row_types import IsHeader, NoHeader, Record
from nlichain.trainables.data.formats.tables import read_table
from nlichain.trainables.data.reading.columns import ROLE_NAMES, Layout, listing, plain
from nlichain.trainables.data.reading.label_names import Naming
from nlichain.trainables.data.reading.pair_stream import not_text


def _header_with(ids: Sequence[str], wanted: Sequence[str]) -> IsHeader:
    """With one of `ids`, and one of `wanted` or, without any, some other column."""

    def is_header(cells: Sequence[str]) -> bool:
        names = {plain(cell[:200]) for cell in cells}
        return len(names) > 1 and all(not own or not names.isdisjoint(map(plain, own)) for own in (ids, wanted))

    return is_header


def _records(path: Place, is_header: IsHeader, example: str, expected: Sequence[str] = ()) -> Iterator[Record]:
    try:
        for line, header, cells in read_table(path, is_header, expected=expected):
            if not is_header(header):
                raise InputError(f"{line_in(path, line)}: this row lacks one of `{example}`{listing(header)}. Add it.")
            yield line, header, [*cells, *[""] * (len(header) - len(cells))]
    except NoHeader as error:
        what = "the columns" if error.named else "a first line such as"
        raise InputError(f"{path}: needs {what} `{example}`{listing(error.first_row)}. Add what it lacks.") from None


def _twice(path: Place, line: int, own: str, more: str = "") -> InputError:
    return InputError(f"{line_in(path, line)}: id {own} stands twice, with different values. Keep one{more}.")


def read_by_id(path: Place) -> dict[str, dict[str, str]]:
    """id -> column name -> cell."""
    table: dict[str, dict[str, str]] = {}
    for line, header, cells in _records(path, _header_with(ROLE_NAMES["id"], ()), "pair_id,category"):
        row = {name.strip(): shown(cell) for name, cell in zip(header, cells, strict=False)}
        own = row.pop(next(name for known in ROLE_NAMES["id"] for name in row if plain(name) == plain(known)))
        if table.setdefault(own, row) != row:
            raise _twice(path, line, own)
    return table


@dataclass(frozen=True)
class LabelFile:
    ballots: dict[str, list[Ballot]]  # by id
    groups: dict[str, str]  # the same; empty where a row has none
    header: Sequence[str]
    group_column: str | None
    naming: Naming


def read_labels(path: Place, layout: Layout) -> LabelFile:
    """An id may have several rows where a column says whose each is."""
    named = {role: [name] for role, name in layout.columns.items() if role not in layout.optional}
    ids, labels = (named.get(role, ROLE_NAMES[role]) for role in ("id", "label"))
    example = f"{ids[0]},{layout.columns.get('label', 'label')}"
    ballots, groups, naming = defaultdict[str, list[Ballot]](list), dict[str, str](), Naming(layout)
    current: Sequence[str] = ()
    at: dict[str, int] = {}
    box = BallotBox(path, is_header := _header_with(ids, labels), layout, naming)
    for line, header, cells in _records(path, is_header, example, layout.named):
        if header is not current:
            current, at = header, layout.locate_others(header, path, line, {})
            read = box.reader(header, at)
        said: dict[str, str] = {}
        try:
            for role in at.keys() - {"label", "annotator"}:
                said[role] = key(cells[at[role]])
            if said["id"] == header[at["id"]]:  # the header again, as in files that were joined
                continue
            role = "label"
            ballot = read(cells, line) if read else Ballot(naming.meanings(cells[at["label"]], path, line))
        except NotText as holds:
            raise not_text(path, line, header[at[role]], role, holds) from None
        own, meanings = said["id"], ballot.labels
        differs = groups.setdefault(own, said.get("group", "")) != said.get("group", "")
        if differs or (
            "annotator" not in at and any(each.labels not in ((), meanings) for each in ballots[own] if meanings)
        ):
            raise _twice(path, line, own, ", or add a column `annotator` to put them to a vote")
        if "annotator" in at or ballot not in ballots[own]:
            ballots[own].append(ballot)
    if layout.literal is None and naming.ambiguous:
        return read_labels(path, replace(layout, literal=naming.ambiguous))
    return LabelFile(dict(ballots), groups, current, current[at["group"]].strip() if "group" in at else None, naming)
