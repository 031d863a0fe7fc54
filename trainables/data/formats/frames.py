"""The reader of in-memory tables: a pandas DataFrame, a `datasets.Dataset`, a list of dicts, or an Arrow table."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.cells import Cell, as_cell, with_nested_fields
from nlichain.trainables.data.formats.locations import Frame, line_in
from nlichain.trainables.data.formats.parquet import BATCH_ROWS, Table, arrow_table, table_records
from nlichain.trainables.data.formats.row_types import IsHeader, Record

FRAME_TYPES = "a pandas DataFrame, a datasets.Dataset or a list of dicts"


def _is_instance(value: object, module: str, class_name: str) -> bool:
    """Return whether `value` is an instance of `module.class_name`, without importing that module."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], class_name))


def is_pandas(value: object) -> bool:
    """Return whether `value` is a pandas DataFrame."""
    return _is_instance(value, "pandas", "DataFrame")


def is_frame(value: object) -> bool:
    """Return whether `value` is an in-memory table of a type that can be read."""
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], Mapping)
    is_arrow_table = hasattr(value, "__arrow_c_stream__") and hasattr(value, "columns")
    return is_arrow_table or is_pandas(value) or _is_instance(value, "datasets", "Dataset")


def not_a_frame_error(value: object, name: str) -> InputError:
    """Return the error for the argument `name`, whose `value` is neither a path nor a readable table."""
    if _is_instance(value, "datasets", "DatasetDict") and isinstance(value, Mapping):
        return InputError(
            f"`{name}` holds the splits {', '.join(map(str, value))}. Give one of them, as in data['train']."
        )
    problem = f"is of the type {type(value).__name__}"
    if isinstance(value, list | tuple):
        problem = f"holds items of the type {type(value[0]).__name__}, which name no columns" if value else "is empty"
    return InputError(f"`{name}` {problem}. Give a file's path, {FRAME_TYPES}.")


def frame_records(frame: Frame, is_header: IsHeader) -> Iterator[Record]:
    """Return an iterator over the rows of an in-memory table that are not blank. Rows are numbered from 0."""
    if frame.rows is None:
        raise InputError(
            f"{frame}: this name refers to rows that were passed from Python, and such rows are never stored. Pass "
            "the same rows again, or replace the name with the path of a file."
        )
    return table_records(_table(frame), frame, is_header, first_number=0)


def _table(frame: Frame) -> Table:
    rows = frame.rows
    if is_pandas(rows):
        # A named index is read as a column, because it often holds the ids or the patients.
        levels = {
            level: name for level, name in enumerate(rows.index.names) if name is not None and name not in rows.columns
        }
        columns = [*(column for _, column in rows.items()), *map(rows.index.get_level_values, levels)]
        return _from_columns([*rows.columns, *levels.values()], map(_pandas_values, columns))
    if isinstance(rows, list | tuple):
        for number, row in enumerate(rows):
            if not isinstance(row, Mapping):
                raise InputError(f"{line_in(frame, number)}: this row is not a dict. Give every row as a dict.")
        keys = list(dict.fromkeys(key for row in rows for key in row))
        return _from_columns(keys, ([row.get(key) for row in rows] for key in keys))
    if _is_instance(rows, "datasets", "Dataset"):
        batches = (batch.select(list(rows.features)) for batch in rows.with_format("arrow").iter(BATCH_ROWS))
        return arrow_table(rows.features.arrow_schema, batches)
    import pyarrow as pa

    table = pa.table(rows)
    return arrow_table(table.schema, table.to_batches(BATCH_ROWS))


def _pandas_values(column: Any) -> list[Any]:
    """Return a pandas column as a list. Dates become the strings that `to_csv` would write for them."""
    return (column.astype(str).where(column.notna()) if column.dtype.kind == "M" else column).tolist()


def _from_columns(keys: list[Any], columns: Iterable[list[Any]]) -> Table:
    """Build a table from its columns, and add a column for each field of a column that holds dicts."""
    names = list(map(str, keys))
    cells = [[value if type(value) is str else _json_value(value) for value in column] for column in columns]
    for name, column in list(zip(names, cells, strict=True)):
        if dict in map(type, column):
            expanded = [with_nested_fields({name: value}) for value in column]
            nested_names = list(dict.fromkeys(key for row in expanded for key in row if key != name))
            names += nested_names
            cells += [[row.get(key) for row in expanded] for key in nested_names]
    return names, (
        [value if type(value) is str else as_cell(value) for value in row] for row in zip(*cells, strict=True)
    )


def plain_cell(value: object) -> Cell:
    """Convert a Python, NumPy or pandas value to a cell: a string, a list or a dict."""
    return as_cell(_json_value(value))


def _json_value(value: Any) -> Any:
    """Convert arrays, tuples and mappings to lists and dicts, and pandas' missing values to None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return list(map(_json_value, value))
    if isinstance(value, Mapping):
        return {str(key): _json_value(item) for key, item in value.items()}
    return None if type(value).__name__ == "NAType" or value != value else value
