"""The reader of CSV and TSV files, whose fields are separated by commas, semicolons or tabs."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.cells import cell_at
from nlichain.trainables.data.formats.row_types import MAX_HEADER_LINE, IsHeader, NoHeader, Row
from nlichain.trainables.data.formats.text_files import MAX_ROW_CHARACTERS, TextFile
from nlichain.trainables.data.labels import SYNONYMS
from nlichain.trainables.data.reading.columns import Columns

DELIMITERS = "\t,;"

_FIELD = r'(?: *"(?:[^"]|"")*+"|[^"\t\n]*+)'
_QUOTED_ROW = re.compile(rf"{_FIELD}(?:\t{_FIELD})*+\n?")


def delimited_rows(file: TextFile, is_header: IsHeader) -> Iterator[Row]:
    """Yield the header and then every row. The delimiter is the one that splits an early line into a valid header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    table = _find_table(file, is_header)
    yield table.n_header_lines, table.header
    if table.delimiter == "\t" and not table.uses_csv_quoting():
        yield from enumerate((line.rstrip("\n").split("\t") for line in table.lines()), table.n_header_lines + 1)
    else:
        yield from table.quoted_rows()


@dataclass
class _Table:
    """A delimited file whose header has been found. `n_header_lines` includes any lines above the header."""

    file: TextFile
    delimiter: str
    header: list[str]
    n_header_lines: int
    label_column: int | None

    def lines(self) -> Iterator[str]:
        return islice(self.file.lines(), self.n_header_lines, None)

    def quoted_rows(self) -> Iterator[Row]:
        """Yield each row as Python's `csv` reads it. Raise `InputError` for a stray quote."""
        reader = csv.reader(self.lines(), delimiter=self.delimiter, strict=True, skipinitialspace=True)
        start = self.n_header_lines + 1
        try:
            for cells in reader:
                end = self.n_header_lines + reader.line_num
                if end > start and any(self._holds_rows(cells, index) for index in range(len(cells))):
                    raise csv.Error
                yield start, cells
                start = end + 1
        except csv.Error:
            raise InputError(
                f'{self.file.path}, line {start}: a quote (") opens a field and does not close at the end of that '
                'field, so later rows would be read as part of it. Close the quote, and double ("") any quote inside '
                "a quoted field. If the quotes are right, save the table as .xlsx, Parquet or JSON Lines."
            ) from None

    def uses_csv_quoting(self) -> bool:
        """Return whether a TSV file has quotes, and each is where a CSV writer would put it. If not, they are text."""
        lines = self.lines()
        with suppress(InputError):  # a fault other than a stray quote is raised again when the rows are read
            texts = ("".join(islice(lines, 1 + "".join(cells).count("\n"))) for _, cells in self.quoted_rows())
            return any('"' in line for line in self.lines()) and all(
                '"' not in text or _QUOTED_ROW.fullmatch(text) for text in texts
            )
        return False

    def _holds_rows(self, cells: list[str], index: int) -> bool:
        """Return whether a field of several lines is really a run of rows between two stray quotes.

        That is valid CSV, so it is doubted only if each of its lines would be a complete row without the quotes, and
        a second of those rows would have one of the file's labels. In a table without labels, it is doubted if none
        of the field's separators is followed by a space, as one in prose would be.
        """
        if "\n" not in cells[index] or self.delimiter not in cells[index] or '"' in cells[index]:
            return False  # a doubled quote inside the field shows that a CSV writer quoted it
        width = len(self.header)
        first, *middle, last = cells[index].split("\n")
        rows = [
            cells[:index] + first.rsplit(self.delimiter, width - index - 1),
            *(line.split(self.delimiter) for line in middle if line),
            last.split(self.delimiter) + cells[index + 1 :],
        ]
        if any(len(row) < width or any(row[width:]) for row in rows):
            return False
        if self.label_column is None:
            return f"{self.delimiter} " not in cells[index]
        return sum(row[self.label_column] in self._labels for row in rows) > 1

    @cached_property
    def _labels(self) -> set[object]:
        """The standard labels, and the cells of the label column both as they are typed and without spaces."""
        typed = {
            str(cell_at(row, self.label_column or 0)) for row in csv.reader(self.lines(), delimiter=self.delimiter)
        }
        return {*SYNONYMS, *typed, *map(str.strip, typed)}


def _find_table(file: TextFile, is_header: IsHeader) -> _Table:
    """Find the header and the delimiter. Raise `NoHeader` if there is no header."""
    first_row: Sequence[str] = []
    for n_above in range(MAX_HEADER_LINE):
        readings = []
        for delimiter in DELIMITERS:
            lines = islice(file.lines(), n_above, MAX_HEADER_LINE)
            reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
            with suppress(csv.Error):
                readings.append(next(reader, []))
                if is_header(readings[-1]):
                    return _Table(
                        file,
                        delimiter,
                        readings[-1],
                        n_above + reader.line_num,
                        next(iter(Columns(readings[-1]).recognised("label")), None),
                    )
        widest = max(readings, key=len, default=[])
        if not first_row and sum(map(bool, widest)) > 1 and not widest[0].startswith("sep="):
            first_row = widest
    raise NoHeader(first_row)
