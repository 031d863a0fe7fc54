"""JSON Lines and JSON arrays, streamed by one parser."""

import json
import re
from collections.abc import Iterator
from typing import Any

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.files import MAX_ROW_CHARACTERS, TextFile, too_long

_BETWEEN = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: "")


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
