"""The reader of Parquet and Arrow files. It replaces class numbers with the names that `datasets` stored for them."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nlichain.trainables.common.errors import InputError, first_line
from nlichain.trainables.data.formats.cells import Cell, ClassName, NestedName, as_cell, class_names
from nlichain.trainables.data.formats.locations import Location
from nlichain.trainables.data.formats.row_types import IsHeader, NoHeader, Record
from nlichain.trainables.data.formats.text_files import MAX_ROW_CHARACTERS, check_size, row_too_long
from nlichain.trainables.data.labels import is_unnamed

COLUMNAR_SUFFIXES = (".parquet", ".arrow", ".feather")
BATCH_ROWS = 256
Table = tuple[Sequence[str], Iterable[Sequence[Cell]]]  # the column names, and the cells of each row


def columnar_records(path: Path, is_header: IsHeader) -> Iterator[Record]:
    """Yield each row of a Parquet or Arrow file. Rows are numbered from 2, as in a CSV file."""
    import pyarrow as pa

    try:
        with _open_batches(path) as (schema, batches):
            yield from table_records(
                arrow_table(schema, _check_total_size(batches, path)), path, is_header, first_number=2
            )
    except pa.ArrowException as error:
        raise InputError(
            f"{path}: this is not a readable Parquet or Arrow file ({first_line(error)}). Save it again."
        ) from None


def table_records(table: Table, location: Location, is_header: IsHeader, first_number: int) -> Iterator[Record]:
    """Check a table's column names and row lengths, and yield a record for each row. A blank row has no cells."""
    header, rows = table
    if not is_header(header):
        raise NoHeader(header, named=True)
    for number, cells in enumerate(rows, first_number):
        if sum(map(len, cells)) > MAX_ROW_CHARACTERS:
            raise row_too_long(location, number)
        yield number, header, cells if any(cells) else ()


def _check_total_size(batches: Iterable[Any], path: Path) -> Iterator[Any]:
    size = 0
    for batch in batches:
        size += batch.nbytes
        check_size(path, size)
        yield batch


def arrow_table(schema: Any, batches: Iterable[Any]) -> Table:
    """Convert Arrow record batches to column names and an iterator over the rows."""
    from pyarrow import nulls

    header = [name for name, _ in _columns(schema, [nulls(0, field.type) for field in schema])]
    classes = _class_labels(schema)

    def rows() -> Iterator[list[Cell]]:
        for batch in batches:
            columns = [
                _with_class_names(column.to_pylist(), classes[name]) if name in classes else column.to_pylist()
                for name, column in _columns(schema, batch.columns)
            ]
            for values in zip(*columns, strict=True):
                yield [value if type(value) is str else as_cell(value) for value in values]

    return header, rows()


def _columns(fields: Iterable[Any], arrays: Iterable[Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the name and the array of each column. A struct is followed by `column.field` for each of its fields."""
    from pyarrow.types import is_struct

    for field, array in zip(fields, arrays, strict=True):
        yield NestedName(prefix + field.name) if prefix else field.name, array
        if is_struct(field.type):
            yield from _columns(field.type, array.flatten(), f"{prefix}{field.name}.")


@contextmanager
def _open_batches(path: Path) -> Iterator[tuple[Any, Iterator[Any]]]:
    """Open a Parquet or Arrow file, and yield its schema and its record batches.

    `save_to_disk` writes Arrow's stream format, and other tools write its file format. Both are accepted.
    """
    from pyarrow import ipc, parquet

    if path.suffix.lower() == ".parquet":
        with parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_size(path, sum(group.total_byte_size for group in groups))
            yield file.schema_arrow, file.iter_batches(BATCH_ROWS)
    else:
        check_size(path, path.stat().st_size)
        with path.open("rb") as stream:
            is_file_format = stream.peek().startswith(b"ARROW1")
            reader = ipc.open_file(stream) if is_file_format else ipc.open_stream(stream)
            yield reader.schema, map(reader.get_batch, range(reader.num_record_batches)) if is_file_format else reader


def _class_labels(schema: Any) -> dict[str, dict[int, ClassName]]:
    """Return {column: {class number: class name}} for each column of `ClassLabel`s or of lists of them.

    A column whose names are all placeholders, such as `LABEL_0`, is omitted.
    """
    classes = {}
    with suppress(ValueError, TypeError, LookupError, AttributeError):  # any tool may write to the metadata
        for column, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            names = item.get("names") if isinstance(item, dict) and item.get("_type") == "ClassLabel" else None
            if names and not all(is_unnamed(str(name)) for name in names):
                classes[column] = class_names(list(map(str, names)))
    return classes


def _with_class_names(value: Any, names: dict[int, ClassName]) -> Any:
    """Replace a class number with its name, also inside lists."""
    if isinstance(value, list):
        return [_with_class_names(item, names) for item in value]
    return names.get(value, value) if type(value) in (int, float) else value
