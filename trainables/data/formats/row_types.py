"""What the reader of every format takes, yields and raises."""

from collections.abc import Callable, Sequence

from nlichain.trainables.data.formats.cells import Cell

HEADER_WITHIN = 50  # lines
IsHeader = Callable[[Sequence[str]], bool]
Row = tuple[int, Sequence[str]]  # the line on which it starts, and its cells
Record = tuple[int, Sequence[str], Sequence[Cell]]  # line, header, and a cell for each name in the header


class NoHeader(Exception):
    """`named` says that the format names its columns, so that there is no first line to add."""

    def __init__(self, first_row: Sequence[str], named: bool = False) -> None:
        self.first_row, self.named = first_row, named
