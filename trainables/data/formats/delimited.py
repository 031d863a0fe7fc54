"""Comma, semicolon and tab files."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.row_types import HEADER_WITHIN, IsHeader, NoHeader, Row
from nlichain.trainables.data.formats.text_files import MAX_ROW_CHARACTERS, TextFile
from nlichain.trainables.data.labels import MEANINGS, label_name

DELIMITERS = "\t,;"

_FIELD = r'(?: *"(?:[^"]|"")*+"|[^"\t\n]*+)'
_QUOTED_ROW = re.compile(rf"{_FIELD}(?:\t{_FIELD})*+\n?")
_OPEN_ROW = re.compile(rf'(?:{_FIELD}\t)*+ *"(?:[^"]|"")*+')


def delimited_rows(file: TextFile, is_header: IsHeader) -> Iterator[Row]:
    """The header, then every row. The delimiter is the one under which some early line is the header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    above, delimiter, header = _find_header(file, is_header)
    yield above + 1, header
    lines = islice(file.lines(), above + 1, None)
    if delimiter == "\t" and not _really_quoted(islice(file.lines(), above + 1, None), len(header)):
        yield from enumerate((line.rstrip("\n").split("\t") for line in lines), above + 2)
        return
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    start = above + 2
    try:
        for cells in reader:
            end = above + 1 + reader.line_num
            if end > start and _swallows_rows(cells, delimiter, len(header)):
                raise csv.Error
            yield start, cells
            start = end + 1
    except csv.Error:
        raise InputError(
            f'{file.path}, line {start}: a quote (") opens a field and does not close at its end, so the rows after '
            'it would be swallowed. Close it, and write a quote inside a quoted field twice ("").'
        ) from None


def _find_header(file: TextFile, is_header: IsHeader) -> tuple[int, str, list[str]]:
    first: list[str] = []
    for above, line in enumerate(islice(file.lines(), HEADER_WITHIN)):
        readings = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in DELIMITERS}
        for delimiter, cells in readings.items():
            if is_header(cells):
                return above, delimiter, cells
        widest = max(readings.values(), key=len)
        if not first and sum(map(bool, widest)) > 1 and not line.startswith("sep="):
            first = widest
    raise NoHeader(first)


def _really_quoted(lines: Iterator[str], width: int) -> bool:
    """Whether every quote in a tab file stands where a CSV writer would put it. If not, quotes are plain text."""
    for line in lines:
        if '"' not in line or _QUOTED_ROW.fullmatch(line):
            continue
        if not _OPEN_ROW.fullmatch(line):
            return False
        parts, quotes, size = [line], line.count('"'), len(line)
        while quotes % 2 and size < MAX_ROW_CHARACTERS and (more := next(lines, "")):
            parts.append(more)
            quotes, size = quotes + more.count('"'), size + len(more)
        whole_rows = all(part.count("\t") >= width - 1 for part in parts if part.strip())
        if whole_rows or not _QUOTED_ROW.fullmatch("".join(parts)):
            return False
    return True


def _swallows_rows(cells: Sequence[str], delimiter: str, width: int) -> bool:
    """Whether a field of several lines is really the end of one row and the start of another."""
    own = {label_name(cell) for cell in cells if 0 < len(cell) <= 30}
    for position, cell in enumerate(cells):
        if "\n" not in cell or cell.count(delimiter) < width - 1:
            continue
        lines = [line.split(delimiter) for line in cell.split("\n") if line]
        if len(lines[0]) == width - position and len(lines[-1]) == position + 1:
            # Prose puts a space after its commas; a row's delimiters have none.
            tight = cell.count(delimiter) - cell.count(delimiter + " ") >= width - 1
            if tight:
                return True
        pieces = {label_name(piece) for piece in chain.from_iterable(lines)}
        if pieces & (own | MEANINGS.keys()):
            return True
    return False
