"""The reader of JSON files. It recognises one object for each row, pandas' other layouts, and Label Studio's tasks."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby, islice
from pathlib import Path

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.annotations.label_studio import JsonObject, is_task, question_names, task_as_row
from nlichain.trainables.data.formats.cells import JsonNumber, NestedName, as_cell, with_nested_fields
from nlichain.trainables.data.formats.row_types import IsHeader, NoHeader, Record
from nlichain.trainables.data.formats.text_files import MAX_ROW_CHARACTERS, RowTooLong, TextFile, row_too_long
from nlichain.trainables.data.reading.columns import found_names, plain

ROWS_SEARCHED_FOR_KEYS = 10_000
MAX_DOCUMENT_CHARACTERS = 256 * 2**20
_SEPARATORS = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(parse_int=JsonNumber, parse_float=JsonNumber, parse_constant=lambda _: "")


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
        record = with_nested_fields(record) if dict in map(type, record.values()) else record
        cells = [value if isinstance(value, str) else as_cell(value) for value in record.values()]
        if sum(map(len, cells)) > MAX_ROW_CHARACTERS:
            raise row_too_long(file.path, line)
        if tuple(record) != keys:
            keys = tuple(record)
            absent = [name for name in dict.fromkeys(expected) if plain(name) not in map(plain, keys) and occurs(name)]
            header = (*keys, *absent)
        yield line, header, cells + [""] * len(absent) if absent else cells


def _rows(file: TextFile, is_header: IsHeader) -> Iterable[tuple[int, JsonObject]]:
    """Detect how the JSON file arranges its rows, and return (line number, object) for each row."""
    document = _document(file)
    if document and (table := _rows_of_document(document, file.path, is_header)) is not None:
        return enumerate(table, 1)
    first = document or next((record for _, record in _objects(file)), None)
    rows = _objects(file)
    if first is None or is_header(tuple(first)):
        return rows
    fields = with_nested_fields(first)
    names = [name for name, value in fields.items() if not isinstance(value, dict)]
    if is_task(first):
        questions = question_names([document] if document else (task for _, task in _objects(file)))
        rows = ((line, task_as_row(task, questions)) for line, task in rows)
        fields = with_nested_fields(task_as_row(first, questions))
        names = [*with_nested_fields(first["data"]), *questions]
    if is_header(tuple(fields)):
        return rows
    _refuse_nested_rows(file, first, is_header, is_only_object=document is not None)
    raise NoHeader(names, named=True)


def _rows_of_document(document: JsonObject, path: Path, is_header: IsHeader) -> Iterable[JsonObject] | None:
    """Return the rows of a table that is stored as one JSON object, or None if the object is not a table.

    The accepted layouts are those that pandas calls `columns` (its default), `index`, `split` and `list`.
    """
    names = list(document)
    values = list(document.values())
    if all(isinstance(value, dict) for value in values):
        if is_header(names):
            ids = dict.fromkeys(key for column in values for key in column)
            return _keys_as_ids({key: {name: document[name].get(key) for name in names} for key in ids})
        first, second, *_ = [*values, {}]
        if is_header(list(first)) and is_header(list(second)):
            if all(isinstance(column, list) for column in first.values()):
                raise InputError(
                    f"{path}: the file holds several tables, which are nested under their names{found_names(names)}. "
                    "Save each as a file of its own."
                )
            return _keys_as_ids(document)
        if first and first.keys() == second.keys() and not is_header(list(with_nested_fields(document))):
            by_column = len(names) <= len(first) or all(map(str.isdigit, first))
            raise NoHeader(names if by_column else list(first), named=True)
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
    are_positions = list(rows) == list(map(str, range(len(rows))))
    return (row if are_positions else {"index": key} | row for key, row in rows.items())


def _refuse_nested_rows(file: TextFile, record: JsonObject, is_header: IsHeader, is_only_object: bool) -> None:
    """Raise an error if the rows seem to be inside `record`, if possible with a `jq` command that extracts them."""
    first_items = {
        name: next(iter(value.values() if isinstance(value, dict) else value), None)
        for name, value in with_nested_fields(record).items()
        if isinstance(value, list | dict)
    }
    keys = [name for name, item in first_items.items() if isinstance(item, dict) and is_header(list(item))]
    if not keys and is_only_object and not is_task(record):
        keys = [name for name, item in first_items.items() if type(item) is dict and type(record.get(name)) is list]
    if keys:
        steps = keys[0].split(".") if isinstance(keys[0], NestedName) else keys[:1]
        start = ".[] | " if file.beginning().startswith("[") else ""
        command = shlex.join(["jq", "-c", f"{start}.{'.'.join(map(json.dumps, steps))}[]", str(file.path)])
        raise InputError(
            f"{file.path}: the file holds questions in SQuAD's layout. Convert them with `nlichain convert-qa`."
            if '"paragraphs":[' in file.beginning()
            else f"{file.path}: the records are nested under {' and '.join(map(json.dumps, keys[:5]))}. Save them as "
            f"a JSON array or as JSON Lines, for example with `{command} > pairs.jsonl`."
        )
    if len(str(record)) > MAX_ROW_CHARACTERS and is_only_object:
        raise InputError(
            f"{file.path}: the file is one nested JSON object, and not a table of pairs. Flatten it to a JSON array "
            "or to JSON Lines, with one object for each pair."
        )


def _document(file: TextFile) -> JsonObject | None:
    """Return the file's content if it is exactly one JSON object, and otherwise None.

    Such an object may hold an entire table, so it is read into memory and may be longer than the limit for one row.
    An array of one object counts only if that object is too long for a row.
    """
    beginning = file.beginning()
    if not beginning.startswith(("{", "[{")):
        return None
    for limit in (MAX_ROW_CHARACTERS, MAX_DOCUMENT_CHARACTERS):
        with suppress(RowTooLong):
            (_, first), *others = islice(_objects(file, limit), 2)
            return None if others or (beginning[0] == "[" and limit == MAX_ROW_CHARACTERS) else first
    raise InputError(
        f"{file.path}: one JSON object is longer than the limit of {MAX_DOCUMENT_CHARACTERS // 2**20} MB. "
        'Save the table with one object on each line (in pandas, `to_json(orient="records", lines=True)`).'
    )


def _objects(file: TextFile, limit: int = MAX_ROW_CHARACTERS) -> Iterator[tuple[int, JsonObject]]:
    """Yield (line number, object) for each object of at most `limit` characters. Numbers are kept as text."""
    with file.open() as stream:
        text = ""
        position = 0
        line = 1
        in_array = at_end_of_file = False
        while True:
            start = _SEPARATORS.match(text, position).end()  # type: ignore[union-attr]
            line += text.count("\n", position, start)
            if not at_end_of_file and len(text) - start <= limit:  # the next object may be incomplete
                block = stream.read(limit + MAX_ROW_CHARACTERS)
                text = text[start:] + block
                position = 0
                at_end_of_file = not block
            elif start == len(text):
                break
            elif text[start] == ("]" if in_array else "["):
                position = start + 1
                in_array = not in_array
            else:
                value, position = _decode_object(file, text, start, line, limit)
                yield line, value
                line += text.count("\n", start, position)
        if in_array:
            raise InputError(
                f"{file.path}, line {line}: the JSON array never closes. The file may be truncated. Save it again."
            )


def _decode_object(file: TextFile, text: str, start: int, line: int, limit: int) -> tuple[JsonObject, int]:
    """Parse the JSON object that begins at `text[start]`. Return it, and the index in `text` just after it."""
    if text[start] != "{":
        raise InputError(
            f'{file.path}, line {line}: this value is not a JSON object. Write each pair as {{"premise": …}}.'
        )
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        raise InputError(
            f"{file.path}, line {line}: the JSON is nested too deeply. Write each pair as one flat object."
        ) from None
    except json.JSONDecodeError as error:
        end = len(text) if error.msg.startswith("Unterminated") else error.pos + 1
        if end - start <= limit:
            raise invalid_json(file.path, line + text.count("\n", start, error.pos), error) from None
    if end - start > limit:
        raise row_too_long(file.path, line)
    return value, end


def invalid_json(path: Path, line: int, error: json.JSONDecodeError) -> InputError:
    """Return the error for a JSON syntax error on the given line."""
    return InputError(
        f"{path}, line {line}: this line is not valid JSON ({error.msg}). Correct it, or save the file again if it "
        "is truncated."
    )
