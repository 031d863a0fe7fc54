"""Defines the report's tables, and formats them as CSV and as terminal text. latex.py formats them as LaTeX."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Literal, Self

from nlichain.ensembling.evaluation.csv_files import csv_bytes
from nlichain.ensembling.evaluation.intervals import Estimate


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


class Message(str):
    """A cell that holds one of nlichain's messages. Only in such a cell does the page show backticks as code."""


Cell = str | int | float | Number | None  # a float is a score, and None is a missing value
Row = Mapping[str, Cell]  # cells by column name


@dataclass(frozen=True)
class Table:
    """A table of the report.

    Attributes:
        name: The name of its CSV and LaTeX files, without the suffix. A table without a name is only shown on the page.
        title: Its title on the page, and its caption in LaTeX.
        header: The columns' names.
        rows: Its cells. A row with only one cell is a subheading for the rows below it.
        note: The explanation that is printed below it.
        bold: The (row, column) positions of the cells to show in bold.
        group_header: A heading above each column's name. Adjacent equal headings are merged into one.
        csv_table: The table to write as CSV instead, if this one is laid out for readers only.
    """

    name: str
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    bold: Collection[tuple[int, int]] = ()
    group_header: Sequence[str] = ()
    csv_table: "Table | None" = None

    @classmethod
    def of(cls, name: str, title: str, rows: Sequence[Row], note: str = "") -> Self:
        """Return a table of these rows, which must all have the same column names in the same order."""
        return cls(name, title, list(rows[0]) if rows else [], [list(row.values()) for row in rows], note)

    def with_best_in_bold(
        self,
        *columns: str,
        per: Literal["column", "row", "table"] = "column",
        rows: Iterable[int] | None = None,
        pick: Callable[..., Any] = max,
    ) -> Self:
        """Return the table with its best numbers in bold, compared to three decimals. If all tie, none is in bold.

        Args:
            columns: The names of the columns to compare. The default is all of them.
            per: Whether to find the best number in each column, in each row, or in the whole table.
            rows: The indices of the rows to compare. The default is all of them.
            pick: `max` if higher is better, and `min` if lower is better.
        """
        groups: dict[Hashable, dict[tuple[int, int], float]] = {}
        for row in range(len(self.rows)) if rows is None else rows:
            for column, value in enumerate(map(_value, self.rows[row])):
                if isinstance(value, int | float) and self.header[column] in (columns or self.header):
                    group = {"column": column, "row": row, "table": None}[per]
                    groups.setdefault(group, {})[row, column] = round(value, 3)
        bold = []
        for values in groups.values():
            if len(set(values.values())) > 1:
                best = pick(values.values())
                bold += [position for position, value in values.items() if value == best]
        return replace(self, bold=bold)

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


def spans(group_header: Sequence[str]) -> list[tuple[str, int]]:
    """Return each run of equal headings as (heading, number of columns)."""
    return [(name, len(list(run))) for name, run in groupby(group_header)]


def _value(cell: Cell) -> str | int | float | None:
    return cell.value if isinstance(cell, Number) else cell


def _interval(cell: Cell) -> tuple[float, float] | None:
    return cell.interval if isinstance(cell, WithInterval) else None


def _csv_cell(cell: object) -> object:
    return float(f"{cell:.6g}") if isinstance(cell, float) else cell
