"""The types that the readers of all formats share: their argument, the rows that they yield, and their exception."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nlichain.trainables.data.formats.cells import Cell

MAX_HEADER_LINE = 50
IsHeader = Callable[[Sequence[str]], bool]  # returns whether a row's cells name the columns that the caller needs
Row = tuple[int, Sequence[str]]  # the line on which the row starts, and its cells
Record = tuple[int, Sequence[str], Sequence[Cell]]  # the line on which the row starts, the column names, and the cells


@dataclass(eq=False)
class NoHeader(Exception):
    """A table does not have the columns that the caller needs.

    Attributes:
        first_row: The table's column names or first row, to show in a message.
        named: Whether the format stores column names itself, as JSON and Parquet do. The message must then not advise
            adding a header line.
    """

    first_row: Sequence[str]
    named: bool = False
