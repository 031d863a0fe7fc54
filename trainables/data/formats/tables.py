"""The entry point for reading one table: it chooses the reader for the table's format."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.delimited import delimited_rows
from nlichain.trainables.data.formats.excel import sheet_rows, without_trailing_blanks
from nlichain.trainables.data.formats.frames import frame_records
from nlichain.trainables.data.formats.json_tables import json_records
from nlichain.trainables.data.formats.locations import Frame, Location
from nlichain.trainables.data.formats.parquet import COLUMNAR_SUFFIXES, columnar_records
from nlichain.trainables.data.formats.row_types import IsHeader, Record, Row
from nlichain.trainables.data.formats.text_files import TextFile, readable
from nlichain.trainables.data.reading.columns import plain

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", *COLUMNAR_SUFFIXES, ".xlsx", ".gz")
UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".zip", ".numbers")  # the suffixes of table formats that are refused


def read_table(path: Location, is_header: IsHeader, expected: Sequence[str] = ()) -> Iterator[Record]:
    """Yield the rows of a table that are not blank. See `read_every_row`."""
    return (record for record in read_every_row(path, is_header, [], expected) if record[2])


def read_every_row(
    path: Location, is_header: IsHeader, notes: list[str], expected: Sequence[str] = ()
) -> Iterator[Record]:
    """Yield (line number, column names, cells) for each row of a table. A blank row has no cells.

    Empty lines in a text file are not rows, and nor are the blank rows at the end of a sheet or of a CSV file.
    A row of a CSV or TSV file may have fewer cells than the header has names.

    Args:
        path: A file in any supported format, or an in-memory frame.
        is_header: Returns whether a row names the columns that the caller needs.
        notes: A list to which warnings for the user are appended.
        expected: Columns that a JSON row may omit. Such a row gets an empty cell, if other rows have the column.

    Raises:
        NoHeader: `is_header` accepts none of the first rows.
        InputError: The file cannot be read or is malformed.
    """
    if isinstance(path, Frame):
        yield from frame_records(path, is_header)
        return
    with readable(path):
        if path.suffix.lower() in COLUMNAR_SUFFIXES:
            yield from columnar_records(path, is_header)
        elif path.suffix.lower() == ".xlsx":
            yield from _as_records(path, sheet_rows(path, is_header), notes)
        elif path.suffix.lower() in UNSUPPORTED_SUFFIXES:
            raise InputError(f"{path}: {path.suffix} files are not supported. Save it as .xlsx or .csv.")
        else:
            file = TextFile(path)
            if file.encoding == "cp1252":
                notes.append("the file is not UTF-8, so it was read as Windows-1252")
            if file.beginning().startswith(('{"', "[{", "[[")) or {".json", ".jsonl"} & set(path.suffixes[-2:]):
                yield from json_records(file, is_header, expected)
            else:
                yield from _as_records(path, delimited_rows(file, is_header), notes)


def _as_records(path: Path, rows: Iterator[Row], notes: list[str]) -> Iterator[Record]:
    """Take the first row as the header, and yield each later row with it. A row with too many fields is refused."""
    header_line, header = next(rows)
    if header_line > 2:
        notes.append(f"the header is on line {header_line}, and the lines above it are ignored")
    header = without_trailing_blanks(header)
    width = len(header)
    names = [plain(name) for name in header]
    # GLUE's SNLI has one to five annotators' labels before the gold label, so its rows have 11 or 15 fields.
    is_glue_snli = names[-1] == "goldlabel" and "label1" in names
    first_row: tuple[int, int] | None = None  # its number of fields, and its line
    n_blank = 0
    for line, cells in rows:
        if not "".join(cells).strip():
            n_blank += len(cells) > 1
            continue
        yield from [(line, header, ())] * n_blank
        n_blank = 0
        first_row = first_row or (len(cells), line)
        if is_glue_snli and len(cells) != width and len(cells) > names.index("label1") + 1:
            padded = [*cells[:-1], *[""] * width]
            cells = [*padded[: width - 1], cells[-1]]
        elif len(cells) > width and "".join(cells[width:]).strip():
            raise _too_many_fields(path, len(cells), line, width)
        # Extra empty fields are harmless if every row has them. If only some rows do, a stray separator may have
        # shifted their cells. That is ruled out if the label is last, since it would have moved into an extra field.
        elif len(cells) != first_row[0] and max(len(cells), first_row[0]) > width and "label" not in names[-1]:
            raise _too_many_fields(path, *max(first_row, (len(cells), line)), width)
        yield line, header, cells


def _too_many_fields(path: Path, n_fields: int, line: int, width: int) -> InputError:
    return InputError(
        f"{path}, line {line}: this row has {n_fields} fields, but the header has {width}. "
        "Put quotes around text that contains the separator, or add the extra column to the header."
    )
