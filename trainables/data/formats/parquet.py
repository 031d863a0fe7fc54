"""Parquet and Arrow files, and the names that Hugging Face's `datasets` gives their classes."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nlichain.trainables.common.errors import InputError, first_line
from nlichain.trainables.data.formats.cells import Cell, ClassName, Inner, as_cell, class_names
from nlichain.trainables.data.formats.row_types import IsHeader, NoHeader, Record
from nlichain.trainables.data.formats.text_files import MAX_ROW_CHARACTERS, check_size, too_long
from nlichain.trainables.data.labels import is_unnamed

SUFFIXES = (".parquet", ".arrow", ".feather")
BATCH = 256  # rows


def columnar_records(path: Path, is_header: IsHeader) -> Iterator[Record]:
    import pyarrow as pa

    parquet = path.suffix.lower() == ".parquet"
    try:
        with (_parquet if parquet else _arrow)(path) as (schema, batches):
            header, rows = arrow_rows(schema, _within_size(batches, path))
            if not is_header(header):
                raise NoHeader(header, named=True)
            for line, cells in enumerate(rows, 2):
                if sum(map(len, cells)) > MAX_ROW_CHARACTERS:
                    raise too_long(path, line)
                if any(cells):
                    yield line, header, cells
    except pa.ArrowException as error:
        kind = "Parquet" if parquet else "Arrow"
        raise InputError(f"{path}: not a readable {kind} file ({first_line(error)}). Export it again.") from None


def _within_size(batches: Iterable[Any], path: Path) -> Iterator[Any]:
    size = 0
    for batch in batches:
        check_size(path, size := size + batch.nbytes)
        yield batch


def arrow_rows(schema: Any, batches: Iterable[Any]) -> tuple[list[str], Iterator[list[Cell]]]:
    """The header, and each row's cells."""
    header, classes = list(_names(schema)), _classes(schema)

    def rows() -> Iterator[list[Cell]]:
        for batch in batches:
            columns = [
                _named(column.to_pylist(), classes[name]) if name in classes else column.to_pylist()
                for name, column in zip(header, _columns(batch.columns), strict=True)
            ]
            for values in zip(*columns, strict=True):
                yield [value if type(value) is str else as_cell(value) for value in values]

    return header, rows()


def _names(fields: Iterable[Any], within: str = "") -> Iterator[str]:
    """Each field of a struct is a column too."""
    from pyarrow.types import is_struct

    for field in fields:
        yield Inner(within + field.name) if within else field.name
        yield from _names(field.type, f"{within}{field.name}.") if is_struct(field.type) else ()


def _columns(arrays: Iterable[Any]) -> Iterator[Any]:
    from pyarrow.types import is_struct

    for array in arrays:
        yield array
        yield from _columns(array.flatten()) if is_struct(array.type) else ()


@contextmanager
def _parquet(path: Path) -> Iterator[tuple[Any, Iterator[Any]]]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        check_size(path, sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups)))
        yield file.schema_arrow, file.iter_batches(BATCH)


@contextmanager
def _arrow(path: Path) -> Iterator[tuple[Any, Iterator[Any]]]:
    """`save_to_disk` writes Arrow's stream format, and other tools its file format."""
    from pyarrow import ipc

    check_size(path, path.stat().st_size)
    with path.open("rb") as stream:
        indexed = stream.peek().startswith(b"ARROW1")
        reader = ipc.open_file(stream) if indexed else ipc.open_stream(stream)
        yield reader.schema, map(reader.get_batch, range(reader.num_record_batches)) if indexed else reader


def _classes(schema: Any) -> dict[str, dict[int, ClassName]]:
    """By column, for each `ClassLabel` or list of them whose names say more than its numbers."""
    found = {}
    with suppress(ValueError, TypeError, LookupError, AttributeError):  # any tool may write to the metadata
        for column, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(item, dict) and item.get("_type") == "ClassLabel":
                names = [str(name) for name in item.get("names") or ()]
                if not all(map(is_unnamed, names)):
                    found[column] = class_names(names)
    return found


def _named(values: list[Any], names: dict[int, ClassName]) -> list[Any]:
    return [
        _named(value, names)
        if isinstance(value, list)
        else names.get(value, value)
        if type(value) in (int, float)
        else value
        for value in values
    ]
