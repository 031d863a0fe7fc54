"""The reader of CSV and TSV files, whose fields are separated by commas, semicolons or tabs."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.row_types import MAX_HEADER_LINE, IsHeader, NoHeader, Row
from nlichain.trainables.data.formats.text_files import MAX_ROW_CHARACTERS, TextFile
from nlichain.trainables.data.labels import MEANINGS, label_name

DELIMITERS = "\t,;"

_FIELD = r'(?: *"(?:[^"]|"")*+"|[^"\t\n]*+)'
_QUOTED_ROW = re.compile(rf"{_FIELD}(?:\t{_FIELD})*+\n?")
_ROW_WITH_OPEN_QUOTE = re.compile(rf'(?:{_FIELD}\t)*+ *"(?:[^"]|"")*+')


def delimited_rows(file: TextFile, is_header: IsHeader) -> Iterator[Row]:
    """Yield the header and then every row. The delimiter is the one that splits an early line into a valid header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    header_line, delimiter, header = _find_header(file, is_header)
    yield header_line, header
    lines = islice(file.lines(), header_line, None)
    start = header_line + 1
    if delimiter == "\t" and not _uses_csv_quoting(islice(file.lines(), header_line, None), len(header)):
        yield from enumerate((line.rstrip("\n").split("\t") for line in lines), start)
        return
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        for cells in reader:
            end = header_line + reader.line_num
            if end > start and _has_unclosed_quote(cells, delimiter, len(header)):
                raise csv.Error
            yield start, cells
            start = end + 1
    except csv.Error:
        raise InputError(
            f'{file.path}, line {start}: a quote (") opens a field and does not close at the end of that field, so '
            'later rows would be read as part of it. Close the quote, and double ("") any quote inside a quoted field.'
        ) from None


def _find_header(file: TextFile, is_header: IsHeader) -> tuple[int, str, list[str]]:
    """Return the header's line number, the delimiter and the column names. Raise `NoHeader` if there is no header."""
    first_row: list[str] = []
    for number, line in enumerate(islice(file.lines(), MAX_HEADER_LINE), 1):
        readings = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in DELIMITERS}
        for delimiter, cells in readings.items():
            if is_header(cells):
                return number, delimiter, cells
        widest = max(readings.values(), key=len)
        if not first_row and sum(map(bool, widest)) > 1 and not line.startswith("sep="):
            first_row = widest
    raise NoHeader(first_row)


def _uses_csv_quoting(lines: Iterator[str], width: int) -> bool:
    """Return whether every quote in a TSV file is where a CSV writer would put it. If not, quotes are plain text."""
    for line in lines:
        if '"' not in line or _QUOTED_ROW.fullmatch(line):
            continue
        if not _ROW_WITH_OPEN_QUOTE.fullmatch(line):
            return False
        for next_line in lines:  # append lines until one closes the open quote
            line += next_line
            if next_line.count('"') % 2 or len(line) >= MAX_ROW_CHARACTERS:
                break
        are_complete_rows = all(part.count("\t") >= width - 1 for part in line.split("\n") if part.strip())
        if are_complete_rows or not _QUOTED_ROW.fullmatch(line):
            return False
    return True


def _has_unclosed_quote(cells: Sequence[str], delimiter: str, width: int) -> bool:
    """Return whether a multi-line field looks like the end of one row and the start of another.

    `width` is the number of columns in the header.
    """
    likely_labels = {label_name(cell) for cell in cells if 0 < len(cell) <= 30} | MEANINGS.keys()
    for position, cell in enumerate(cells):
        if "\n" not in cell or cell.count(delimiter) < width - 1:
            continue
        lines = [line.split(delimiter) for line in cell.split("\n") if line]
        # Prose puts a space after its commas. The delimiters of a row have none.
        n_without_space = cell.count(delimiter) - cell.count(delimiter + " ")
        if len(lines[0]) == width - position and len(lines[-1]) == position + 1 and n_without_space >= width - 1:
            return True
        if not likely_labels.isdisjoint(map(label_name, chain.from_iterable(lines))):
            return True
    return False
