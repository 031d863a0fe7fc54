"""The two texts of every row, with none skipped or merged: for predictions that line up with their input."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.cells import Cell, NotText
from nlichain.trainables.data.formats.frames import KINDS, is_frame, plain_cell
from nlichain.trainables.data.formats.locations import Frame, Place, line_in
from nlichain.trainables.data.formats.row_types import NoHeader
from nlichain.trainables.data.formats.sources import DataSource, shards
from nlichain.trainables.data.formats.tables import read_table
from nlichain.trainables.data.reading.columns import ROLES, Layout
from nlichain.trainables.data.reading.pair_stream import no_header, not_text, text_in

Texts = tuple[str, str]


def texts_by_row(part: DataSource, layout: Layout) -> list[Texts]:
    """A missing text is empty. A file's blank lines are no rows, and a frame's are."""
    found: dict[int, Texts] = {}
    for place in shards(part):
        current: Sequence[str] | None = None
        try:
            for line, header, cells in read_table(place, layout.is_header):
                if header is not current:
                    current, columns = header, layout.locate_texts(header, place, line)
                premise, hypothesis = (
                    _text(cells[at] if at < len(cells) else "", header[at], role, place, line)
                    for role, at in zip(ROLES, columns, strict=False)
                )
                found[line if isinstance(place, Frame) else len(found)] = premise, hypothesis
        except NoHeader as error:
            raise no_header(place, layout, error) from None
    return [found.get(row, ("", "")) for row in range(len(part.rows) if isinstance(part, Frame) else len(found))]


def texts_of(pairs: object, layout: Layout) -> list[Texts]:
    """Of a frame, or of (premise, hypothesis) in any sequence or array. Refuses a missing text."""
    if not is_frame(pairs):
        if isinstance(pairs, str | Mapping) or not isinstance(pairs, Iterable):
            raise InputError(
                f"`pairs` is of the type {type(pairs).__name__}. Give a list of (premise, hypothesis), {KINDS}."
            )
        if not is_frame(pairs := [_by_name(pair, layout) for pair in pairs]):
            return [_pair(pair, Frame("pairs", pairs), row) for row, pair in enumerate(pairs)]
    texts = texts_by_row(frame := Frame("pairs", pairs), layout)
    for row in (row for row, pair in enumerate(texts) if not all(pair)):
        raise _lacking(frame, row)
    return texts


def _by_name(row: Any, layout: Layout) -> Any:
    """A named tuple or a pandas row as a dict, if its names say which text is which."""
    named = row._asdict() if hasattr(row, "_asdict") else row.to_dict() if hasattr(row, "to_dict") else {}
    return named if named and layout.is_header(list(map(str, named))) else row


def _pair(pair: object, frame: Frame, row: int) -> Texts:
    given = [] if isinstance(pair, str | bytes | Mapping | set) or not isinstance(pair, Iterable) else list(pair)
    if len(given) != 2:
        raise InputError(f"{line_in(frame, row)}: is no (premise, hypothesis). Give a list of those, even of one.")
    premise, hypothesis = (
        value if isinstance(value, str) else _text(plain_cell(value), role, role, frame, row) or None
        for role, value in zip(ROLES, given, strict=False)
    )
    if premise is None or hypothesis is None:
        raise _lacking(frame, row)
    return premise, hypothesis


def _lacking(frame: Frame, row: int) -> InputError:
    return InputError(
        f"{line_in(frame, row)}: lacks its premise or its hypothesis. Remove such rows, or use "
        "`nlichain.load(model).predict`, which leaves them empty."
    )


def _text(cell: Cell, column: str, role: str, place: Place, line: int) -> str:
    try:
        return text_in(cell, place, line)
    except NotText as holds:
        raise not_text(place, line, column, role, holds) from None
