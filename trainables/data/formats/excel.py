"""Excel workbooks, as they show."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from nlichain.trainables.common.errors import InputError, first_line
from nlichain.trainables.data.formats.cells import scalar
from nlichain.trainables.data.formats.row_types import HEADER_WITHIN, IsHeader, NoHeader, Row
from nlichain.trainables.data.formats.text_files import check_size

_CONTROL = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


class _Range(NamedTuple):
    """Counted from 1, ends included."""

    left: int
    top: int
    right: int
    bottom: int


def trimmed(cells: Sequence[str]) -> Sequence[str]:
    end = len(cells)
    while end > 1 and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def sheet_rows(path: Path, is_header: IsHeader) -> Iterator[Row]:
    """The header, then every row, of the one sheet that has the header."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        tables: dict[str, tuple[Row, Iterator[Row]]] = {}
        first: Sequence[str] = []
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some writers state a wrong size, and rows past it would be dropped
            rows = enumerate(([_shown(value) for value in row] for row in sheet.iter_rows(values_only=True)), 1)
            for row in islice(rows, HEADER_WITHIN):
                first = first or row[1]
                if is_header(row[1]):
                    tables[sheet.title] = row, rows
                    break
        if not tables:
            raise NoHeader(first)
        if len(tables) > 1:
            raise InputError(f"{path}: sheets {', '.join(tables)} each hold a table. Save each as a file of its own.")
        ((title, (header, body)),) = tables.items()
        yield header
        merged = [each for each in _merged(book[title]) if each.top > header[0]]
        yield from _filled(body, merged, len(trimmed(header[1])))
        book.close()
    except (zipfile.BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise InputError(f"{path}: not a readable workbook ({first_line(error)}). Save it again as .xlsx.") from None


def _shown(value: object) -> str:
    """Excel stores a control character as `_x000D_` and the like."""
    if "_x00" not in (text := scalar(value)):
        return text
    return re.sub(r"\r+\n?", "\n", _CONTROL.sub(lambda escape: chr(int(escape[1], 16)), text))


def _merged(sheet: Any) -> list[_Range]:
    """openpyxl gives these only for a sheet that it holds whole, with an object for every cell of every range."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:
        return [_Range(*range_boundaries(cells.decode())) for cells in _MERGED.findall(source.read())]


def _filled(rows: Iterator[Row], merged: list[_Range], width: int) -> Iterator[Row]:
    """A row with nothing of its own is only height, and one with nothing but a wide range is a heading."""
    waiting, values = sorted(merged, key=lambda each: -each.top), dict[_Range, str]()
    for line, given in rows:
        cells = list(trimmed(given))
        cells += [""] * (width - len(cells))
        own = sum(bool(cell.strip()) for cell in cells)
        values = {each: value for each, value in values.items() if each.bottom >= line}
        while waiting and waiting[-1].top <= line:
            if (each := waiting.pop()).left <= width:
                values[each] = cells[each.left - 1]
        for each, value in values.items():
            if own > (each.top == line):
                cells[each.left - 1 : min(each.right, width)] = [value] * (min(each.right, width) - each.left + 1)
        yield line, cells
