"""A streaming parser that splits JSON Lines or a JSON array into objects. `json_tables` turns those into rows."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.cells import JsonNumber
from nlichain.trainables.data.formats.text_files import MAX_ROW_CHARACTERS, RowTooLong, TextFile, row_too_long

MAX_DOCUMENT_CHARACTERS = 256 * 2**20
_SEPARATORS = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(parse_int=JsonNumber, parse_float=JsonNumber, parse_constant=lambda _: "")


def json_document(file: TextFile) -> dict[str, Any] | None:
    """Return the file's content if it is exactly one JSON object, and otherwise None.

    Such an object may hold an entire table, so it is read into memory and may be longer than the limit for one row.
    """
    with file.open() as stream:
        text = stream.read(2 * MAX_ROW_CHARACTERS)
        start = len(text) - len(text.lstrip())
        if not text.startswith("{", start):
            return None
        line = 1 + text.count("\n", 0, start)
        try:
            value, end = _decode_object(file, text, start, line)
        except RowTooLong:
            text += stream.read(MAX_DOCUMENT_CHARACTERS)
            if len(text) > MAX_DOCUMENT_CHARACTERS:
                raise InputError(
                    f"{file.path}: one JSON object is longer than the limit of {MAX_DOCUMENT_CHARACTERS // 2**20} MB. "
                    'Save the table with one object on each line (in pandas, `to_json(orient="records", lines=True)`).'
                ) from None
            try:
                value, end = _DECODER.raw_decode(text, start)
            except (json.JSONDecodeError, RecursionError) as error:
                cause = getattr(error, "msg", "nested too deeply")
                raise InputError(
                    f"{file.path}, line {line}: either a row is longer than the limit of {MAX_ROW_CHARACTERS:,} "
                    f"characters, or the table is not valid JSON ({cause}). The file may be truncated. Save it again."
                ) from None
        return None if (text[end:] + stream.read(MAX_ROW_CHARACTERS)).strip() else value


def json_objects(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield (line number, object) for each object in the file. Numbers are kept as the text that the file has."""
    with file.open() as stream:
        text = ""
        position = 0
        line = 1
        in_array = at_end_of_file = False
        while True:
            if not at_end_of_file and len(text) - position <= MAX_ROW_CHARACTERS:
                block = stream.read(2 * MAX_ROW_CHARACTERS)
                text = text[position:] + block
                position = 0
                at_end_of_file = not block
            start = _SEPARATORS.match(text, position).end()  # type: ignore[union-attr]
            line += text.count("\n", position, start)
            position = start
            if not at_end_of_file and len(text) - position <= MAX_ROW_CHARACTERS:
                continue  # the buffer may end inside the next object, so read more first
            if position == len(text):
                break
            if text[position] == ("]" if in_array else "["):
                position += 1
                in_array = not in_array
                continue
            value, position = _decode_object(file, text, start, line)
            yield line, value
            line += text.count("\n", start, position)
        if in_array:
            raise InputError(
                f"{file.path}, line {line}: the JSON array never closes. The file may be truncated. Save it again."
            )


def _decode_object(file: TextFile, text: str, start: int, line: int) -> tuple[dict[str, Any], int]:
    """Parse the JSON object that begins at `text[start]`. Return it, and the index in `text` just after it."""
    if text[start] != "{":
        raise InputError(
            f'{file.path}, line {line}: this value is not a JSON object. Write each pair as {{"premise": …}}.'
        )
    if line == 1 and re.search(r'"paragraphs"\s*:\s*\[', text[start : start + 500]):
        raise InputError(
            f"{file.path}: the file holds questions in SQuAD's layout. Convert them to pairs with "
            "`nlichain convert-qa`."
        )
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        raise InputError(
            f"{file.path}, line {line}: the JSON is nested too deeply. Write each pair as one flat object."
        ) from None
    except json.JSONDecodeError as error:
        reached = len(text) if error.msg.startswith("Unterminated") else error.pos
        if reached - start >= MAX_ROW_CHARACTERS:
            raise row_too_long(file.path, line) from None
        raise invalid_json(file.path, line + text.count("\n", start, error.pos), error) from None
    if end - start > MAX_ROW_CHARACTERS:
        raise row_too_long(file.path, line)
    return value, end


def invalid_json(path: Path, line: int, error: json.JSONDecodeError) -> InputError:
    """Return the error for a JSON syntax error on the given line."""
    return InputError(f"{path}, line {line}: this line is not valid JSON ({error.msg}). Correct it.")
