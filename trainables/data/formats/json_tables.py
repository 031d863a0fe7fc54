"""The tables that JSON can hold: an object a row, pandas' other layouts, and Label Studio's tasks."""

import json
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.annotations import label_studio
from nlichain.trainables.data.formats.cells import Number, as_cell, with_inner
from nlichain.trainables.data.formats.json_parser import json_document, json_objects
from nlichain.trainables.data.formats.row_types import IsHeader, NoHeader, Record
from nlichain.trainables.data.formats.text_files import MAX_ROW_CHARACTERS, TextFile, too_long
from nlichain.trainables.data.reading.columns import plain

Object = dict[str, Any]
KEYS_WITHIN = 10_000  # rows
_TEXT = frozenset({str, Number})


def json_records(file: TextFile, is_header: IsHeader, expected: Sequence[str]) -> Iterator[Record]:
    """Raises NoHeader where the first row lacks the columns. A later one that does is for the caller to refuse."""

    @cache
    def occurs(column: str) -> bool:
        early = islice(json_records(file, is_header, ()), KEYS_WITHIN)
        return any(plain(column) in map(plain, names) for names, _ in groupby(header for _, header, _ in early))

    keys: tuple[str, ...] | None = None
    for line, record in _rows(file, is_header):
        cells = list(record.values())
        if not _TEXT.issuperset(map(type, cells)):
            record = with_inner(record) if dict in map(type, cells) else record
            cells = list(map(as_cell, record.values()))
        if tuple(record) != keys:
            keys = tuple(record)
            absent = [name for name in dict.fromkeys(expected) if plain(name) not in map(plain, keys) and occurs(name)]
            header, blanks = (*keys, *absent), [""] * len(absent)
        yield line, header, cells + blanks if blanks else cells


def _rows(file: TextFile, is_header: IsHeader) -> Iterable[tuple[int, Object]]:
    document = json_document(file)
    if document is not None and (table := _table(document, file.path, is_header)) is not None:
        return _within_limit(enumerate(table, 1), file.path)
    objects = json_objects(file)
    if (first := next(objects, None)) is None:
        return ()
    rows, record = chain([first], objects), first[1]
    if is_header(tuple(record)):
        return rows
    if label_studio.is_task(record):
        asked = label_studio.questions(task for _, task in json_objects(file))
        if not is_header(names := tuple(with_inner(label_studio.as_row(record, asked)))):
            raise NoHeader((*with_inner(record["data"]), *(name for name in names if name in asked)), named=True)
        return ((line, label_studio.as_row(task, asked)) for line, task in rows)
    if not is_header(tuple(flat := with_inner(record))):
        leaves = [name for name, value in flat.items() if not isinstance(value, dict)]
        raise _nested(file.path, record, is_header, document is not None) or NoHeader(leaves, named=True)
    return rows


def _table(document: Object, path: Path, is_header: IsHeader) -> Iterable[Object] | None:
    """The rows of a file that is one object: by column, as pandas saves by default; by id; or `orient="split"`."""
    names, values = list(document), list(document.values())
    if not values:
        return None
    if all(isinstance(value, dict) for value in values):
        if is_header(names):
            ids = dict.fromkeys(key for column in values for key in column)
            return _indexed({key: {name: document[name].get(key) for name in names} for key in ids})
        if len(values) > 1 and is_header(inner := list(values[0])) and is_header(list(values[1])):
            return _indexed(document)
        if len(values) > 1 and values[0].keys() == values[1].keys() and not is_header(list(with_inner(document))):
            by_column = len(names) <= len(inner) or all(map(str.isdigit, inner))
            raise NoHeader(names if by_column else inner, named=True)
        return None
    header, rows = document.get("columns"), document.get("data")
    if isinstance(header, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        if not is_header(names := list(map(str, header))):
            raise NoHeader(names, named=True)
        return (dict(zip(names, row, strict=False)) for row in rows)
    if not (all(isinstance(value, list) for value in values) and is_header(names)):
        return None
    if len({len(column) for column in values}) > 1:
        sizes = ", ".join(f"{name} {len(column):,}" for name, column in document.items())
        raise InputError(f"{path}: its columns differ in length ({sizes}). Give each a value for every pair.")
    return (dict(zip(names, row, strict=True)) for row in zip(*values, strict=True))


def _indexed(rows: dict[str, Object]) -> Iterable[Object]:
    """The keys stand in as ids, unless they only count the rows."""
    if list(rows) == list(map(str, range(len(rows)))):
        return rows.values()
    return ({"index": key} | row for key, row in rows.items())


def _within_limit(rows: Iterable[tuple[int, Object]], path: Path) -> Iterator[tuple[int, Object]]:
    for number, row in rows:
        if sum(len(value) for value in row.values() if isinstance(value, str)) > MAX_ROW_CHARACTERS:
            raise too_long(path, number)
        yield number, row


def _nested(path: Path, record: Object, is_header: IsHeader, whole: bool) -> InputError | None:
    """Where the rows are a list within the object."""
    lists = {name: v[0] for name, v in record.items() if isinstance(v, list) and v and isinstance(v[0], dict)}
    found = [name for name, row in lists.items() if is_header(list(row))] or [*lists] * whole
    if not found:
        return None
    command = shlex.join(["jq", "-c", f".{json.dumps(found[0])}[]", str(path)])
    return InputError(
        f"{path}: the records are nested under {' and '.join(map(json.dumps, found))}. Save them as a JSON array or "
        f"as JSON Lines, for example with `{command} > pairs.jsonl`."
    )
