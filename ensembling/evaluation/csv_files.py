"""Writes CSV files in which a spreadsheet runs no cell as a formula, and restores the original cells."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from typing import TextIO

# Text that already has quotes before a formula gets one more, so that removing one quote always restores a cell.
_FORMULA = re.compile(r"'*(?![-+]\d*\.?\d+\Z)\s*[-=+@－＝＋＠]")


def write_rows(stream: TextIO, rows: Iterable[Sequence[object]]) -> None:
    """Write rows with Unix line endings. A cell that a spreadsheet would run as a formula gets a leading `'`."""
    writer = csv.writer(stream, lineterminator="\n")
    quoting_writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows:
        cells = [_marked(cell) if isinstance(cell, str) else cell for cell in row]
        has_return = any(isinstance(cell, str) and "\r" in cell for cell in row)  # unquoted before Python 3.13
        (quoting_writer if has_return else writer).writerow(cells)


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return the header and rows as the contents of a UTF-8 file that `write_rows` wrote."""
    stream = io.StringIO()
    write_rows(stream, [header, *rows])
    return stream.getvalue().encode()


def unmarked(cells: Collection[str], expected: Collection[str] = ()) -> list[str]:
    """Return the cells of one column, or of a header, without the quotes that `write_rows` put before formulas.

    Other tools mark nothing. So the cells are returned unchanged if one is a formula without a quote, or if they are
    already the `expected` ones, in any order.
    """
    formulas = set(filter(_FORMULA.match, cells))
    if not formulas or not all(cell.startswith("'") for cell in formulas) or set(cells) == set(expected):
        return list(cells)
    return [cell[1:] if cell in formulas else cell for cell in cells]


def _marked(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell
