"""Any supported file as a stream of rows of text."""

import json
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from nlichain.trainables.common.errors import InputError, first_line
from nlichain.trainables.data.columns import ROLE_NAMES, plain
from nlichain.trainables.data.delimited import HEADER_WITHIN, NoHeader, Row, delimited_rows
from nlichain.trainables.data.files import MAX_ROW_CHARACTERS, TextFile, check_size, readable, too_long
from nlichain.trainables.data.records import json_objects

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".gz")
NOT_READ = (".xls", ".ods", ".zip", ".numbers")
IsHeader = Callable[[Sequence[str]], bool]
Record = tuple[int, Sequence[str], Sequence[str]]  # line, header, and a cell for each name in the header


def read_table(path: Path, is_header: IsHeader, notes: list[str] | None = None) -> Iterator[Record]:
    """Every row that is not blank. Raises NoHeader where `is_header` accepts no early row."""
    notes = [] if notes is None else notes
    with readable(path):
        if path.suffix.lower() == ".parquet":
            yield from _under_header(path, _parquet_rows(path, is_header), notes)
        elif path.suffix.lower() == ".xlsx":
            yield from _under_header(path, _sheet_rows(path, is_header), notes)
        elif path.suffix.lower() in NOT_READ:
            raise InputError(f"{path}: {path.suffix} files are not read. Save it as .xlsx or .csv.")
        else:
            file = TextFile(path)
            if file.encoding == "cp1252":
                notes.append("not UTF-8, so read as Windows-1252")
            if _holds_json(file):
                yield from _json_rows(file)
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
    header = _trimmed(header)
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


def _trimmed(cells: Sequence[str]) -> Sequence[str]:
    end = len(cells)
    while end > 1 and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _json_rows(file: TextFile) -> Iterator[Record]:
    header: tuple[str, ...] = ()
    for line, record in json_objects(file):
        if tuple(record) != header:
            header = tuple(record)
        yield line, header, [value if type(value) is str else _text(value) for value in record.values()]


def _parquet_rows(path: Path, is_header: IsHeader) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            groups = range(file.num_row_groups)
            check_size(path, sum(file.metadata.row_group(group).total_byte_size for group in groups))
            if not is_header(file.schema_arrow.names):
                raise NoHeader(file.schema_arrow.names)
            yield 1, file.schema_arrow.names
            line, size = 1, 0
            for batch in file.iter_batches(256):
                size += batch.nbytes
                check_size(path, size)
                for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    line += 1
                    cells = [_text(value) for value in values]
                    if sum(map(len, cells)) > MAX_ROW_CHARACTERS:
                        raise too_long(path, line)
                    yield line, cells
    except pa.ArrowException as error:
        raise InputError(f"{path}: not a readable Parquet file ({first_line(error)}). Export it again.") from None


def _sheet_rows(path: Path, is_header: IsHeader) -> Iterator[Row]:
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
            rows = enumerate(([_text(value) for value in row] for row in sheet.iter_rows(values_only=True)), 1)
            for row in islice(rows, HEADER_WITHIN):
                first = first or row[1]
                if is_header(row[1]):
                    tables[sheet.title] = row, rows
                    break
        if not tables:
            raise NoHeader(first)
        if len(tables) > 1:
            raise InputError(f"{path}: sheets {', '.join(tables)} each hold a table. Save each as a file of its own.")
        ((header, body),) = tables.values()
        yield header
        for line, cells in body:
            filled = _trimmed(cells)
            yield line, [*filled, *[""] * (len(_trimmed(header[1])) - len(filled))]
        book.close()
    except (zipfile.BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise InputError(f"{path}: not a readable workbook ({first_line(error)}). Save it again as .xlsx.") from None


def read_by_id(path: Path, wanted: Sequence[str] = (), key_name: str | None = None) -> dict[str, dict[str, str]]:
    """A side table, such as test labels or categories: id -> column name -> cell. It must have one of `wanted`."""
    ids = [plain(name) for name in ([key_name] if key_name else ROLE_NAMES["id"])]

    def is_header(cells: Sequence[str]) -> bool:
        names = {plain(cell) for cell in cells}
        return not names.isdisjoint(ids) and len(names) > 1 and (not wanted or not names.isdisjoint(map(plain, wanted)))

    table: dict[str, dict[str, str]] = {}
    try:
        for line, header, cells in read_table(path, is_header):
            if not is_header(header):
                raise NoHeader(header)
            row = {name.strip(): cell.strip() for name, cell in zip(header, cells, strict=False)}
            key = row.pop(next((name for known in ids for name in row if plain(name) == known), ""), "")
            if table.setdefault(key, row) != row:
                raise InputError(f"{path}, line {line}: id {key} stands twice, with different values. Keep one.")
    except NoHeader:
        example = f"{key_name or 'pair_id'},{wanted[0] if wanted else 'category'}"
        raise InputError(f"{path}: needs a first line such as `{example}`. Add it.") from None
    return table
