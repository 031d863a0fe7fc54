"""Rows from Python: a pandas frame, a `datasets.Dataset`, a list of dicts, or any table that speaks Arrow."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.cells import Cell, as_cell, with_inner
from nlichain.trainables.data.formats.locations import Frame, line_in
from nlichain.trainables.data.formats.parquet import BATCH, arrow_rows
from nlichain.trainables.data.formats.row_types import IsHeader, NoHeader, Record
from nlichain.trainables.data.formats.text_files import MAX_ROW_CHARACTERS, too_long

KINDS = "a pandas DataFrame, a datasets.Dataset or a list of dicts"
Rows = tuple[Sequence[str], Iterable[Sequence[Cell]]]


def _is(value: object, module: str, *kinds: str) -> bool:
    """Without importing a library that the caller has not."""
    return isinstance(value, tuple(getattr(sys.modules[module], kind) for kind in kinds if module in sys.modules))


def is_pandas(value: object) -> bool:
    return _is(value, "pandas", "DataFrame")


def is_frame(value: object) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], Mapping)
    is_table = hasattr(value, "__arrow_c_stream__") and hasattr(value, "columns")
    return is_table or is_pandas(value) or _is(value, "datasets", "Dataset")


def not_a_frame(value: object, name: str) -> InputError:
    if _is(value, "datasets", "DatasetDict") and isinstance(value, Mapping):
        return InputError(f"`{name}` holds the splits {', '.join(map(str, value))}. Give one, as in data['train'].")
    what = f"is of the type {type(value).__name__}"
    if isinstance(value, list | tuple):
        what = f"holds items of the type {type(value[0]).__name__}, which name no columns" if value else "is empty"
    return InputError(f"`{name}` {what}. Give a file's path, {KINDS}.")


def frame_records(frame: Frame, is_header: IsHeader) -> Iterator[Record]:
    if frame.rows is None:
        raise InputError(
            f"{frame}: stands for rows that were passed from Python, and those are never stored. Pass them again as "
            "before, or put a file's path in its place."
        )
    header, rows = _table(frame)
    if not is_header(header):
        raise NoHeader(header, named=True)
    for number, cells in enumerate(rows):
        if sum(map(len, cells)) > MAX_ROW_CHARACTERS:
            raise too_long(frame, number)
        if any(cells):
            yield number, header, cells


def _table(frame: Frame) -> Rows:
    rows = frame.rows
    if is_pandas(rows):
        # A named index is a column that was set aside, often the ids or the patients.
        levels = [at for at, name in enumerate(rows.index.names) if name is not None and name not in rows.columns]
        names = [*rows.columns, *(rows.index.names[at] for at in levels)]
        columns = [*(column for _, column in rows.items()), *map(rows.index.get_level_values, levels)]
        return _from_columns(list(map(str, names)), list(map(_values, columns)))
    if isinstance(rows, list | tuple):
        for number, row in enumerate(rows):
            if not isinstance(row, Mapping):
                raise InputError(f"{line_in(frame, number)}: is no dict, as the rows before it are. Make it one.")
        keys = list(dict.fromkeys(key for row in rows for key in row))
        return _from_columns(list(map(str, keys)), [[row.get(key) for row in rows] for key in keys])
    if _is(rows, "datasets", "Dataset"):
        tables = rows.with_format("arrow").iter(BATCH)
        batches = (batch for table in tables for batch in table.select(list(rows.features)).to_batches())
        return arrow_rows(rows.features.arrow_schema, batches)
    import pyarrow as pa

    return arrow_rows((table := pa.table(rows)).schema, table.to_batches(BATCH))


def _values(column: Any) -> list[Any]:
    """Of pandas. Dates read as `to_csv` writes them, which leaves out a time that is always midnight."""
    return (column.astype(str).where(column.notna()) if column.dtype.kind == "M" else column).tolist()


def _from_columns(names: list[str], columns: list[list[Any]]) -> Rows:
    cells = [[value if type(value) is str else _plain(value) for value in column] for column in columns]
    for name, column in list(zip(names, cells, strict=True)):
        if dict in map(type, column):
            flat = [with_inner({name: value}) for value in column]
            inner = list(dict.fromkeys(key for row in flat for key in row if key != name))
            names, cells = names + inner, cells + [[row.get(key) for row in flat] for key in inner]
    return names, (
        [value if type(value) is str else as_cell(value) for value in row] for row in zip(*cells, strict=True)
    )


def plain_cell(value: object) -> Cell:
    return as_cell(_plain(value))


def _plain(value: Any) -> Any:
    """In the types that JSON has, with None for each of pandas' missing values."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return None if type(value).__name__ == "NAType" or value != value else value
