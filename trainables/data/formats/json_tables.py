"""The reader of JSON files. It recognises one object for each row, pandas' other layouts, and Label Studio's tasks."""

import json
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.annotations import label_studio
from nlichain.trainables.data.formats.cells import JsonNumber, as_cell, with_nested_fields
from nlichain.trainables.data.formats.json_parser import json_document, json_objects
from nlichain.trainables.data.formats.row_types import IsHeader, NoHeader, Record
from nlichain.trainables.data.formats.text_files import MAX_ROW_CHARACTERS, TextFile, row_too_long
from nlichain.trainables.data.reading.columns import plain

JsonObject = dict[str, Any]
ROWS_SEARCHED_FOR_KEYS = 10_000
_TEXT_TYPES = frozenset({str, JsonNumber})


def json_records(file: TextFile, is_header: IsHeader, expected: Sequence[str]) -> Iterator[Record]:
    """Yield a record for each row of a JSON file. A row's header is its own keys, so it may differ between rows.

    A row that omits one of the `expected` columns gets an empty cell for it, if an early row has that column.

    Raises:
        NoHeader: `is_header` rejects the keys of the first row. The caller must check the keys of later rows.
    """

    @cache
    def occurs(column: str) -> bool:
        early = islice(json_records(file, is_header, ()), ROWS_SEARCHED_FOR_KEYS)
        return any(plain(column) in map(plain, names) for names, _ in groupby(header for _, header, _ in early))

    keys: tuple[str, ...] | None = None
    for line, record in _rows(file, is_header):
        cells = list(record.values())
        if not _TEXT_TYPES.issuperset(map(type, cells)):
            record = with_nested_fields(record) if dict in map(type, cells) else record
            cells = list(map(as_cell, record.values()))
        if tuple(record) != keys:
            keys = tuple(record)
            absent = [name for name in dict.fromkeys(expected) if plain(name) not in map(plain, keys) and occurs(name)]
            header = (*keys, *absent)
        yield line, header, cells + [""] * len(absent) if absent else cells


def _rows(file: TextFile, is_header: IsHeader) -> Iterable[tuple[int, JsonObject]]:
    """Detect the file's layout, and return (line number, object) for each row."""
    document = json_document(file)
    if document is not None and (table := _rows_of_document(document, file.path, is_header)) is not None:
        return _check_lengths(enumerate(table, 1), file.path)
    objects = json_objects(file)
    if (first := next(objects, None)) is None:
        return ()
    rows = chain([first], objects)
    record = first[1]
    if is_header(tuple(record)):
        return rows
    if label_studio.is_task(record):
        questions = label_studio.question_names(task for _, task in json_objects(file))
        names = tuple(with_nested_fields(label_studio.task_as_row(record, questions)))
        if not is_header(names):
            columns = (*with_nested_fields(record["data"]), *(name for name in names if name in questions))
            raise NoHeader(columns, named=True)
        return ((line, label_studio.task_as_row(task, questions)) for line, task in rows)
    expanded = with_nested_fields(record)
    if not is_header(tuple(expanded)):
        _refuse_nested_rows(file.path, record, is_header, is_only_object=document is not None)
        raise NoHeader([name for name, value in expanded.items() if not isinstance(value, dict)], named=True)
    return rows


def _rows_of_document(document: JsonObject, path: Path, is_header: IsHeader) -> Iterable[JsonObject] | None:
    """Return the rows of a table that is stored as one JSON object, or None if the object is not a table.

    The accepted layouts are those that pandas calls `columns` (its default), `index`, `split` and `list`.
    """
    names = list(document)
    values = list(document.values())
    if not values:
        return None
    if all(isinstance(value, dict) for value in values):
        if is_header(names):
            ids = dict.fromkeys(key for column in values for key in column)
            return _keys_as_ids({key: {name: document[name].get(key) for name in names} for key in ids})
        if len(values) == 1:
            return None
        inner_names = list(values[0])
        if is_header(inner_names) and is_header(list(values[1])):
            return _keys_as_ids(document)
        if values[0].keys() == values[1].keys() and not is_header(list(with_nested_fields(document))):
            by_column = len(names) <= len(inner_names) or all(map(str.isdigit, inner_names))
            raise NoHeader(names if by_column else inner_names, named=True)
        return None
    header = document.get("columns")
    rows = document.get("data")
    if isinstance(header, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        names = list(map(str, header))
        if not is_header(names):
            raise NoHeader(names, named=True)
        return (dict(zip(names, row, strict=False)) for row in rows)
    if not (all(isinstance(value, list) for value in values) and is_header(names)):
        return None
    if len({len(column) for column in values}) > 1:
        sizes = ", ".join(f"{name} {len(column):,}" for name, column in document.items())
        raise InputError(f"{path}: the columns differ in length ({sizes}). Give each column one value for every pair.")
    return (dict(zip(names, row, strict=True)) for row in zip(*values, strict=True))


def _keys_as_ids(rows: dict[str, JsonObject]) -> Iterable[JsonObject]:
    """Return the rows with their keys added as a column `index`, unless the keys are only 0, 1, 2 and so on."""
    if list(rows) == list(map(str, range(len(rows)))):
        return rows.values()
    return ({"index": key} | row for key, row in rows.items())


def _check_lengths(rows: Iterable[tuple[int, JsonObject]], path: Path) -> Iterator[tuple[int, JsonObject]]:
    for number, row in rows:
        if sum(len(value) for value in row.values() if isinstance(value, str)) > MAX_ROW_CHARACTERS:
            raise row_too_long(path, number)
        yield number, row


def _refuse_nested_rows(path: Path, record: JsonObject, is_header: IsHeader, is_only_object: bool) -> None:
    """Raise an error with a `jq` command that extracts the rows, if they seem to be in a list inside `record`."""
    first_items = {
        name: value[0] for name, value in record.items() if isinstance(value, list) and value and type(value[0]) is dict
    }
    keys = [name for name, row in first_items.items() if is_header(list(row))]
    if not keys and is_only_object:
        keys = list(first_items)
    if keys:
        command = shlex.join(["jq", "-c", f".{json.dumps(keys[0])}[]", str(path)])
        raise InputError(
            f"{path}: the records are nested under {' and '.join(map(json.dumps, keys))}. Save them as a JSON array or "
            f"as JSON Lines, for example with `{command} > pairs.jsonl`."
        )
