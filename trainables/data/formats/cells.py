"""What a cell holds: text, or in JSON, Parquet and Arrow also a list or an object."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

Cell = str | list[Any] | dict[str, Any]
MOST_FIELDS = 50
UNSUBMITTED = ("discarded", "draft")  # of a response in Argilla

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# As Python, NumPy (which prints no commas) and R write the items of a list.
_NUMBER = r"-?\d+(?:\.\d*)?"
_ITEM = re.compile(rf"({_STRING})|({_NUMBER})")
_ITEMS = rf"\s*(?:(?>np\.str_\((?:{_STRING})\)|{_STRING}|{_NUMBER}|nan|None|<NA>|NA)[\s,]*+)*+"
_FLAT = re.compile(rf"\[{_ITEMS}\]|c\({_ITEMS}\)|\((?=(?:{_STRING}),){_ITEMS}\)")
_NESTED = re.compile(r"""\[\s*[\[{]|\{\s*['"]""")


class Inner(str):
    """The name of a column within an object, such as `meta.patient_id`. It has a role only if the user gives it one."""


class Number(str):
    """A JSON number, as it is spelled."""


class ClassName(str):
    """A class that the file stores as a number, and names in its metadata."""

    number: int
    classes: Sequence[str]


class NotText(Exception):
    """Its message says what the cell holds instead, without quoting it."""


def class_names(classes: Sequence[str]) -> dict[int, ClassName]:
    names = {number: ClassName(name) for number, name in enumerate(classes)}
    for number, name in names.items():
        name.number, name.classes = number, classes
    return names


def as_cell(value: object) -> Cell:
    return value if isinstance(value, list | dict) else scalar(value)


def scalar(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def written_out(cell: str) -> Cell:
    """The list or object whose source a cell is, as when pandas saves a column of lists as CSV. Else the cell."""
    if (source := cell.strip()) == "character(0)":
        return []
    if not ((flat := _FLAT.fullmatch(source)) or _NESTED.match(source)):
        return cell
    with suppress(ValueError, RecursionError):
        return as_cell(json.loads(source))
    if flat:
        source = f"[{','.join(text or number for text, number in _ITEM.findall(source))}]"
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(source)
        return value if isinstance(value, list | dict) else cell
    return cell


def with_inner(record: dict[str, Any], depth: int = 3) -> dict[str, Any]:
    """With a further column for each field of its objects. One that is keyed by numbers or is large is data."""
    inner = {
        Inner(f"{name}.{own}"): item
        for name, value in record.items()
        if depth and isinstance(value, dict) and len(value) <= MOST_FIELDS and not any(map(str.isdigit, value))
        for own, item in with_inner(value, depth - 1).items()
    }
    return record | inner


def sentences(cell: Cell) -> str:
    """A premise or a hypothesis."""
    if isinstance(cell, str):
        return cell
    items = _flat(cell)
    if not all(type(item) in (str, bytes) for item in items):
        raise NotText("ids")
    return " ".join(filter(None, (scalar(item).strip() for item in items)))


def opinions(cell: Cell) -> list[str]:
    """The labels in a label's cell."""
    cell = written_out(cell) if isinstance(cell, str) else cell
    if isinstance(cell, str):
        return [cell]
    if isinstance(cell, list) and all(isinstance(item, dict) and "value" in item for item in cell):  # Argilla's
        cell = [item["value"] for item in cell if item.get("status") not in UNSUBMITTED]
    labels = [scalar(item) for item in _flat(cell.get("choices", cell) if isinstance(cell, dict) else cell)]
    if any(re.fullmatch(r"-?\d*\.\d*[1-9]\d*(e-\d+)?", label) for label in labels):
        raise NotText("lists of scores")
    return labels


def key(cell: Cell) -> str:
    """An id, a group or an annotator. It is only compared, so an object such as MongoDB's `_id` will do."""
    if isinstance(cell, list):
        if len(items := _flat(cell)) > 1:
            raise NotText("lists of several values")
        return scalar(items[0]).strip() if items else ""
    return shown(cell)


def shown(cell: Cell) -> str:
    """A cell that no model gets, such as a category."""
    if isinstance(cell, list):
        return ", ".join(shown(as_cell(item)) for item in cell)
    return cell.strip() if isinstance(cell, str) else json.dumps(cell, default=str)


def _flat(cell: object) -> list[Any]:
    if not isinstance(cell, list):
        raise NotText("objects")
    if any(isinstance(item, list | tuple | dict) for item in cell):
        raise NotText(_nested(cell))
    return [item for item in cell if item is not None]


def _nested(cell: list[Any]) -> str:
    pending, numbers = list(cell), False
    while pending:
        if isinstance(item := pending.pop(), dict):
            return "lists of objects"
        pending += item if isinstance(item, list | tuple) else []
        numbers = numbers or isinstance(item, Number | int)
    return "ids" if numbers else "lists of lists"
