"""Defines the report's tables, and formats them as CSV and as terminal text. latex.py formats them for a paper."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from nlichain.ensembling.evaluation.intervals import Estimate
from nlichain.ensembling.evaluation.predictions import as_text, csv_bytes


@dataclass(frozen=True)
class Number:
    """A number with its own format specification, such as `.1%`. A plain float is shown with three decimals."""

    value: float
    form: str


@dataclass(frozen=True)
class WithInterval(Number):
    """A number with its confidence interval. In CSV, each end of the interval gets a column of its own."""

    interval: tuple[float, float] | None

    @classmethod
    def of(cls, estimate: Estimate, form: str = ".3f") -> Self:
        """Return the cell that shows an estimate."""
        return cls(estimate.value, form, estimate.interval)


class DisplayName(str):
    """A string with a second wording for readers.

    CSV files and the terminal use the string itself. Headings on the page, and all text in LaTeX, use `display`.
    """

    display: str

    def __new__(cls, text: str, display: str | None = None) -> Self:
        name = super().__new__(cls, text)
        name.display = text if display is None else display
        return name


Cell = str | int | float | Number | None  # a float is a score, and None is a missing value
Rows = Sequence[Sequence[Cell]]
Position = tuple[int, int]  # row, column


@dataclass(frozen=True)
class Table:
    """A table of the report.

    Attributes:
        name: The name of its CSV and LaTeX files, without the suffix.
        title: Its title on the page, and its caption in LaTeX.
        header: The columns' names.
        rows: Its cells. A row with only one cell is a subheading for the rows below it.
        note: The explanation that is printed below it.
        bold: The cells to show in bold.
        group_header: A heading above each column's name. Adjacent equal headings are merged into one.
        csv_table: The table to write as CSV instead, if this one is laid out for readers only.
        exported: Whether it is written to files, as well as shown on the page.
    """

    name: str
    title: str
    header: Sequence[str]
    rows: Rows
    note: str = ""
    bold: frozenset[Position] = frozenset()
    group_header: Sequence[str] = ()
    csv_table: "Table | None" = None
    exported: bool = True

    def column(self, index: int) -> list[Cell]:
        """Return the cells of one column, skipping subheadings."""
        return [row[index] for row in self.rows if len(row) == len(self.header)]

    def is_numeric(self, index: int) -> bool:
        """Return whether a column holds no text, and is therefore aligned to the right."""
        return not any(isinstance(cell, str) for cell in self.column(index))

    def csv(self) -> str:
        """Return the table as CSV, with numbers rounded to six significant digits."""
        if self.csv_table:
            return self.csv_table.csv()
        columns: list[list[object]] = []
        for index, name in enumerate(self.header):
            cells = self.column(index)
            columns.append([name, *map(_value, cells)])
            if any(isinstance(cell, WithInterval) for cell in cells):
                lows, highs = zip(*(_interval(cell) or (None, None) for cell in cells), strict=True)
                columns += [[f"{name} low", *lows], [f"{name} high", *highs]]
        header, *rows = ([_csv_cell(cell) for cell in row] for row in zip(*columns, strict=True))
        return csv_bytes(list(map(str, header)), rows).decode()

    def text(self) -> str:
        """Return the title and the table as aligned plain text."""
        rows = [list(self.header), *([format_cell(cell) for cell in row] for row in self.rows)]
        columns = []
        for index, cells in enumerate(zip(*rows, strict=True)):
            pad = str.rjust if self.is_numeric(index) else str.ljust
            width = max(map(len, cells))
            columns.append([pad(cell, width) for cell in cells])
        lines = ("  " + "  ".join(row).rstrip() for row in zip(*columns, strict=True))
        return "\n".join([self.title, *lines, ""])


def format_cell(cell: Cell) -> str:
    """Return a cell as text for readers. A missing value becomes a dash."""
    if isinstance(cell, Number):
        text = f"{cell.value:{cell.form}}"
        if interval := _interval(cell):
            text += f" ({interval[0]:{cell.form}} to {interval[1]:{cell.form}})"
        return text
    if isinstance(cell, float):
        return f"{cell:.3f}"
    if isinstance(cell, int):
        return f"{cell:,}"
    return "–" if cell is None else cell


def format_heading(name: str) -> str:
    """Return a column's name for readers: its display name if it has one, and otherwise with a capital first letter."""
    if isinstance(name, DisplayName):
        return name.display
    return name[:1].upper() + name[1:] if name[:1].isascii() else name


def best_overall(rows: Rows, positions: Iterable[Position], pick: Callable[..., Any] = max) -> frozenset[Position]:
    """Return which of these cells have the best value, compared to three decimals. If all are equal, return none."""
    values = {(row, column): _value(rows[row][column]) for row, column in positions if column < len(rows[row])}
    rounded = {position: round(value, 3) for position, value in values.items() if isinstance(value, int | float)}
    if len(set(rounded.values())) < 2:
        return frozenset()
    best = pick(rounded.values())
    return frozenset(position for position, value in rounded.items() if value == best)


def best_per_column(rows: Rows, *columns: int) -> frozenset[Position]:
    """Return the positions of the highest value in each of these columns."""
    return frozenset().union(*(best_overall(rows, ((row, column) for row in range(len(rows)))) for column in columns))


def best_per_row(rows: Rows, *columns: int) -> frozenset[Position]:
    """Return the positions of each row's highest value among these columns."""
    return frozenset().union(*(best_overall(rows, ((row, column) for column in columns)) for row in range(len(rows))))


def _value(cell: Cell) -> str | int | float | None:
    return cell.value if isinstance(cell, Number) else cell


def _interval(cell: Cell) -> tuple[float, float] | None:
    return cell.interval if isinstance(cell, WithInterval) else None


def _csv_cell(cell: object) -> object:
    return float(f"{cell:.6g}") if isinstance(cell, float) else as_text(cell)
