"""Any supported file as a stream of rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats import parquet as columnar
from nlichain.trainables.data.formats.delimited import delimited_rows
from nlichain.trainables.data.formats.excel import sheet_rows, trimmed
from nlichain.trainables.data.formats.frames import frame_records
from nlichain.trainables.data.formats.json_tables import json_records
from nlichain.trainables.data.formats.locations import Frame, Place
from nlichain.trainables.data.formats.row_types import IsHeader, Record, Row
from nlichain.trainables.data.formats.text_files import TextFile, readable
from nlichain.trainables.data.reading.columns import plain

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", *columnar.SUFFIXES, ".xlsx", ".gz")
NOT_READ = (".xls", ".ods", ".zip", ".numbers")


def read_table(
    path: Place, is_header: IsHeader, notes: list[str] | None = None, expected: Sequence[str] = ()
) -> Iterator[Record]:
    """Every row that is not blank. Raises NoHeader where `is_header` accepts no early row.

    JSON may leave out a missing value, so a row gets an empty cell for each `expected` column that other rows have.
    """
    if isinstance(path, Frame):
        yield from frame_records(path, is_header)
        return
    notes = [] if notes is None else notes
    with readable(path):
        if path.suffix.lower() in columnar.SUFFIXES:
            yield from columnar.columnar_records(path, is_header)
        elif path.suffix.lower() == ".xlsx":
            yield from _under_header(path, sheet_rows(path, is_header), notes)
        elif path.suffix.lower() in NOT_READ:
            raise InputError(f"{path}: {path.suffix} files are not read. Save it as .xlsx or .csv.")
        else:
            file = TextFile(path)
            if file.encoding == "cp1252":
                notes.append("not UTF-8, so read as Windows-1252")
            if _holds_json(file):
                yield from json_records(file, is_header, expected)
            else:
                yield from _under_header(path, delimited_rows(file, is_header), notes)


def _holds_json(file: TextFile) -> bool:
    with file.open() as stream:
        start = "".join(stream.read(4096).split())
    return start.startswith(('{"', "[{", "[[")) or bool({".json", ".jsonl"} & set(file.path.suffixes[-2:]))


def _under_header(path: Path, rows: Iterator[Row], notes: list[str]) -> Iterator[Record]:
    top, header = next(rows)
    if top > 2:
        notes.append(f"the header is on line {top}, and the lines above it are ignored")
    header = trimmed(header)
    width, names = len(header), [plain(name) for name in header]
    # GLUE's SNLI has one to five annotators' labels before the gold label, so its rows have 11 or 15 fields.
    glue = names[-1] == "goldlabel" and "label1" in names
    # Empty fields past the header are harmless if every row has them. In one row alone they may show a stray separator,
    # unless the last column is the label, which would have been pushed into them.
    first: tuple[int, int] | None = None
    for line, cells in rows:
        if not "".join(cells).strip():
            continue
        first = first or (len(cells), line)
        if glue and width != len(cells) > names.index("label1") + 1:
            cells = [*(*cells[:-1], *[""] * width)[: width - 1], cells[-1]]
        elif len(cells) > width and "".join(cells[width:]).strip():
            raise _too_wide(path, len(cells), line, width)
        elif len(cells) != first[0] and max(len(cells), first[0]) > width and "label" not in names[-1]:
            raise _too_wide(path, *max(first, (len(cells), line)), width)
        yield line, header, cells  # a row may end early: its reader knows which columns it needs


def _too_wide(path: Path, fields: int, line: int, width: int) -> InputError:
    return InputError(
        f"{path}, line {line}: {fields} fields, but the header names {width}. "
        "Put quotes around text that holds the separator, or name the extra column."
    )
