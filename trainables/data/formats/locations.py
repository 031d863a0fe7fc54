"""The location of one table, which is a local file or an in-memory frame, and its name in messages."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

IN_MEMORY = "memory://"


@dataclass(frozen=True, eq=False)
class Frame:
    """A table that was passed from Python, with the name of the argument that held it.

    A study stores only the name, so `rows` is None in a frame that was loaded from a study folder.
    """

    name: str
    rows: Any = field(default=None, repr=False)

    @property
    def address(self) -> str:
        """Return the `memory://` address that represents this frame in a study file."""
        return IN_MEMORY + self.name

    def __str__(self) -> str:
        return self.address if self.rows is None else f"the {type(self.rows).__name__} `{self.name}`"


Location = Path | Frame


def line_in(location: Location, line: int) -> str:
    """Return "FILE, line N" or "FRAME, row N", to begin a message. A frame's rows count from 0, as in `iloc`."""
    return f"{location}, {'row' if isinstance(location, Frame) else 'line'} {line}"
