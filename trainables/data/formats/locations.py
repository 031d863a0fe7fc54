"""Where rows are: in a file, or in memory."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

IN_MEMORY = "memory://"


@dataclass(frozen=True, eq=False)
class Frame:
    """Rows from Python. Only their name is ever stored, so after that `rows` is None."""

    name: str
    rows: Any = field(default=None, repr=False)

    @property
    def address(self) -> str:
        return IN_MEMORY + self.name

    def __str__(self) -> str:
        return self.address if self.rows is None else f"the {type(self.rows).__name__} `{self.name}`"


Place = Path | Frame


def line_in(place: Place, line: int) -> str:
    """For a message. A frame's rows count from 0, as in `iloc`."""
    return f"{place}, {'row' if isinstance(place, Frame) else 'line'} {line}"
