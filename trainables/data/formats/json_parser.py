"""JSON Lines and JSON arrays, streamed by one parser."""

import json
import re
from collections.abc import Iterator
from typing import Any

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.cells import Number
from nlichain.trainables.data.formats.text_files import MAX_ROW_CHARACTERS, TextFile, TooLong, too_long

MAX_DOCUMENT_CHARACTERS = 256 * 2**20
_BETWEEN = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=lambda _: "")


def json_document(file: TextFile) -> dict[str, Any] | None:
    """The file's object, where it is one object and nothing else. That may be a whole table, so it cannot stream."""
    with file.open() as stream:
        text = stream.read(2 * MAX_ROW_CHARACTERS)
        start = len(text) - len(text.lstrip())
        if not text.startswith("{", start):
            return None
        line = 1 + text.count("\n", 0, start)
        try:
            value, end = _decode(file, text, start, line)
        except TooLong:
            text += stream.read(MAX_DOCUMENT_CHARACTERS)
            if len(text) > MAX_DOCUMENT_CHARACTERS:
                raise InputError(
                    f"{file.path}: one JSON object is longer than the limit of {MAX_DOCUMENT_CHARACTERS // 2**20} MB. "
                    'Save one object a line, in pandas with `to_json(orient="records", lines=True)`.'
                ) from None
            try:
                value, end = _DECODER.raw_decode(text, start)
            except (json.JSONDecodeError, RecursionError) as error:
                cause = getattr(error, "msg", "nested too deeply")
                raise InputError(
                    f"{file.path}, line {line}: a row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters, "
                    f"or a table is not valid JSON ({cause}). The file may be cut short: save it again."
                ) from None
        return None if (text[end:] + stream.read(MAX_ROW_CHARACTERS)).strip() else value


def json_objects(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object of the file and the line on which it starts. Numbers keep their spelling."""
    with file.open() as stream:
        text, at, line, in_array, ended = "", 0, 1, False, False
        while True:
            if not ended and len(text) - at <= MAX_ROW_CHARACTERS:
                more = stream.read(2 * MAX_ROW_CHARACTERS)
                text, at, ended = text[at:] + more, 0, not more
            start = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
            line += text.count("\n", at, start)
            at = start
            if not ended and len(text) - at <= MAX_ROW_CHARACTERS:
                continue
            if at == len(text):
                break
            if text[at] == ("]" if in_array else "["):
                at, in_array = at + 1, not in_array
                continue
            value, at = _decode(file, text, start, line)
            yield line, value
            line += text.count("\n", start, at)
        if in_array:
            raise InputError(f"{file.path}, line {line}: the JSON array never closes. The file may be cut short.")


def _decode(file: TextFile, text: str, start: int, line: int) -> tuple[dict[str, Any], int]:
    if text[start] != "{":
        raise InputError(f'{file.path}, line {line}: expected a JSON object. Write each pair as {{"premise": …}}.')
    if line == 1 and re.search(r'"paragraphs"\s*:\s*\[', text[start : start + 500]):
        raise InputError(
            f"{file.path}: holds questions in SQuAD's layout. Make pairs of it with `nlichain convert-qa`."
        )
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        raise InputError(f"{file.path}, line {line}: JSON is nested too deeply. Use one flat object a pair.") from None
    except json.JSONDecodeError as error:
        reached = len(text) if error.msg.startswith("Unterminated") else error.pos
        if reached - start >= MAX_ROW_CHARACTERS:
            raise too_long(file.path, line) from None
        line += text.count("\n", start, error.pos)
        raise InputError(f"{file.path}, line {line}: not valid JSON ({error.msg}). Correct that line.") from None
    if end - start > MAX_ROW_CHARACTERS:
        raise too_long(file.path, line)
    return value, end
