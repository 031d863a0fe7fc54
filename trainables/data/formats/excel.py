"""The reader of Excel workbooks. It returns the values that Excel displays, also in merged cells."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from nlichain.trainables.common.errors import InputError, first_line
from nlichain.trainables.common.threads import ignoring_warnings
from nlichain.trainables.data.formats.cells import scalar
from nlichain.trainables.data.formats.row_types import MAX_HEADER_LINE, IsHeader, NoHeader, Row
from nlichain.trainables.data.formats.text_files import check_size

_CONTROL_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def without_trailing_blanks(cells: Sequence[str]) -> Sequence[str]:
    """Return a row without the blank cells at its end. The first cell is always kept."""
    return cells[: 1 + max((index for index, cell in enumerate(cells) if cell.strip()), default=0)]


def sheet_rows(path: Path, is_header: IsHeader) -> Iterator[Row]:
    """Yield the header and then every row of the sheet that has a valid header. Exactly one sheet must have one."""
    import openpyxl
    from openpyxl.worksheet.cell_range import CellRange

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with ignoring_warnings():
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        tables: dict[str, tuple[int, Sequence[str], Iterator[Row]]] = {}
        first_row: Sequence[str] = []
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some writers state a wrong size, and the rows past it would be dropped
            rows = enumerate(([_displayed(value) for value in row] for row in sheet.iter_rows(values_only=True)), 1)
            for line, cells in islice(rows, MAX_HEADER_LINE):
                first_row = first_row or cells
                if is_header(cells):
                    tables[sheet.title] = line, cells, rows
                    break
        if not tables:
            raise NoHeader(first_row)
        if len(tables) > 1:
            raise InputError(
                f"{path}: the sheets {', '.join(tables)} each hold a table, and only one table can be read from a "
                "file. Save each sheet as a separate file."
            )
        title, (header_line, header, body) = tables.popitem()
        yield header_line, header
        # openpyxl provides merged ranges only if it loads the entire sheet, with an object for each of their cells.
        with book[title]._get_source() as xml:
            merged = [CellRange(cells.decode()) for cells in _MERGED_RANGE.findall(xml.read())]
        yield from _fill_merged_cells(
            body, [area for area in merged if area.min_row > header_line], len(without_trailing_blanks(header))
        )
        book.close()
    except (zipfile.BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise InputError(
            f"{path}: the file is not a readable workbook ({first_line(error)}). Save it again as .xlsx."
        ) from None


def _displayed(value: object) -> str:
    """Convert a cell's value to a string, decoding Excel's escapes for control characters, such as `_x000D_`."""
    text, n_escapes = _CONTROL_ESCAPE.subn(lambda escape: chr(int(escape[1], 16)), scalar(value))
    return re.sub(r"\r+\n?", "\n", text) if n_escapes else scalar(value)


def _fill_merged_cells(rows: Iterator[Row], merged: list[Any], width: int) -> Iterator[Row]:
    """Yield the rows with the value of each merged `CellRange` copied to all cells of that range.

    Two kinds of row are not filled: a blank row, which only makes the row above it taller, and a row whose only value
    starts a merged range, which is a section heading.
    """
    upcoming = sorted(merged, key=lambda area: -area.min_row)
    active: list[tuple[Any, str]] = []  # the ranges that cover the current row, with their values
    for line, raw_cells in rows:
        cells = [*raw_cells, *[""] * width][: max(width, len(without_trailing_blanks(raw_cells)))]
        n_values = sum(bool(cell.strip()) for cell in cells)
        active = [(area, value) for area, value in active if area.max_row >= line]
        while upcoming and upcoming[-1].min_row <= line:
            area = upcoming.pop()
            if area.min_col <= width:
                active.append((area, cells[area.min_col - 1]))
        for area, value in active:
            if n_values > (1 if area.min_row == line else 0):
                right = min(area.max_col, width)
                cells[area.min_col - 1 : right] = [value] * (right - area.min_col + 1)
        yield line, cells
