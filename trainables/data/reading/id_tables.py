"""Readers of tables without text that are joined to pairs by id: files of labels, and files of categories."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.annotations.ballots import BallotParser
from nlichain.trainables.data.annotations.votes import Ballot
from nlichain.trainables.data.formats.cells import UnusableCell, as_key, cell_key, shown
from nlichain.trainables.data.formats.locations import Location, line_in
from nlichain.trainables.data.formats.row_types import IsHeader, NoHeader, Record
from nlichain.trainables.data.formats.tables import read_table
from nlichain.trainables.data.reading.columns import ROLE_NAMES, Columns, Layout, found_names, plain
from nlichain.trainables.data.reading.label_names import LabelReader
from nlichain.trainables.data.reading.pair_stream import unusable_cell_error


def _has_columns(alternatives: Sequence[Sequence[str]], cells: Sequence[str]) -> bool:
    """Return whether a row has at least two columns, and one name from each list of `alternatives`."""
    names = {plain(cell[:200]) for cell in cells}
    return len(names) > 1 and all(not names.isdisjoint(map(plain, accepted)) for accepted in alternatives)


def _records(path: Location, is_header: IsHeader, example: str, expected: Sequence[str] = ()) -> Iterator[Record]:
    """Yield the table's rows, padded to the header's length. `example` is a valid header, for error messages."""
    try:
        for line, header, cells in read_table(path, is_header, expected=expected):
            if not is_header(header):
                raise InputError(
                    f"{line_in(path, line)}: this row lacks one of the columns `{example}`{found_names(header)}. "
                    "Add the missing column."
                )
            yield line, header, [*cells, *[""] * (len(header) - len(cells))]
    except NoHeader as error:
        needed = "the columns" if error.named else "a first line such as"
        raise InputError(
            f"{path}: the table needs {needed} `{example}`{found_names(error.first_row)}. Add or rename the columns."
        ) from None


def _conflicting_id(path: Location, line: int, pair_id: str, alternative: str = "") -> InputError:
    return InputError(
        f"{line_in(path, line)}: id {pair_id} appears twice, with different values. Keep one of the rows{alternative}."
    )


def read_by_id(path: Location) -> dict[str, dict[str, str]]:
    """Read a table that has an id column, and return {id: {column name: value}} for its other columns."""
    table: dict[str, dict[str, str]] = {}
    for line, header, cells in _records(path, partial(_has_columns, [ROLE_NAMES["id"]]), "pair_id,category"):
        row = {name.strip(): shown(cell) for name, cell in zip(header, cells, strict=False)}
        pair_id = as_key(
            row.pop(next(name for known in ROLE_NAMES["id"] for name in row if plain(name) == plain(known)))
        )
        if table.setdefault(pair_id, row) != row:
            raise _conflicting_id(path, line, pair_id)
    return table


@dataclass(frozen=True)
class LabelFile:
    """The content of a table that gives labels by pair id.

    Attributes:
        ballots: For each pair id, the labels and the annotator of each of its rows.
        groups: The group of each id, or "" if its row has none.
        other_columns: The names of all columns except the group column.
        naming: The reader of the labels, which knows the name to display for each.
        notes: Warnings for the user.
        extra: Each row's id, with its cells of the columns named in `Layout.keep`.
    """

    ballots: dict[str, list[Ballot]]
    groups: dict[str, str]
    other_columns: Sequence[str]
    naming: LabelReader
    notes: list[str]
    extra: list[tuple[str, tuple[str, ...]]]


def read_labels(path: Location, layout: Layout) -> LabelFile:
    """Read a table of ids and labels. Rows of one id may have different labels only if there is an annotator column."""
    accepted = ROLE_NAMES | {role: (name,) for role, name in layout.required_columns.items()}
    is_header = partial(_has_columns, [accepted["id"], accepted["label"]])
    example = f"{accepted['id'][0]},{layout.columns.get('label', 'label')}"
    label_reader = LabelReader(layout)
    parser = BallotParser(path, is_header, layout, label_reader)
    ballots: dict[str, list[Ballot]] = defaultdict(list)
    groups: dict[str, str] = {}
    extra = []
    current_header: Sequence[str] = ()
    columns: dict[str, int] = {}
    for line, header, cells in _records(path, is_header, example, layout.expected_columns):
        if header is not current_header:
            current_header = header
            columns = layout.locate_others(header, path, line)
            read_ballot = parser.for_header(header, columns)
            kept = [Columns(header).matching(name) for name in layout.keep]
        try:
            pair_id = cell_key(cells[columns["id"]], "id")
            group = cell_key(cells[columns["group"]], "group") if "group" in columns else ""
            if pair_id == header[columns["id"]]:  # a repeated header, as in concatenated files
                continue
            ballot = (
                read_ballot(cells, line)
                if read_ballot
                else Ballot(label_reader.meanings(cells[columns["label"]], path, line))
            )
        except UnusableCell as error:
            raise unusable_cell_error(path, line, header[columns[error.role]], error) from None
        has_annotator = "annotator" in columns
        conflicts = (other.labels not in ((), ballot.labels) for other in ballots[pair_id] if ballot.labels)
        if groups.setdefault(pair_id, group) != group or (not has_annotator and any(conflicts)):
            raise _conflicting_id(path, line, pair_id, ", or add a column `annotator` to decide by majority vote")
        if has_annotator or ballot not in ballots[pair_id]:
            ballots[pair_id].append(ballot)
        extra.append((pair_id, tuple(shown(cells[indices[0]]) if indices else "" for indices in kept)))
    if layout.own_classes is None and label_reader.own_classes:
        return read_labels(path, replace(layout, own_classes=label_reader.own_classes))
    other_columns = [name for index, name in enumerate(current_header) if index != columns.get("group")]
    notes = [
        f"the labels are read from the column '{current_header[columns['label']]}', but the column "
        f"'{current_header[index]}' may hold labels too. Keep only the right one"
        for index in layout.other_label_columns(current_header, columns)
    ]
    return LabelFile(dict(ballots), groups, other_columns, label_reader, notes, extra)
