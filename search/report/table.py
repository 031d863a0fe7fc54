"""A table, as CSV for programs and as text for the terminal. latex.py sets it for a paper."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from nlichain.ensembling.evaluation.intervals import Estimate
from nlichain.ensembling.evaluation.predictions import as_text, csv_bytes


@dataclass(frozen=True)
class Number:
    """One that is not shown as a score is."""

    value: float
    form: str


@dataclass(frozen=True)
class Ranged(Number):
    """In CSV, each end of its interval has a column of its own."""

    interval: tuple[float, float] | None

    @classmethod
    def of(cls, estimate: Estimate, form: str = ".3f") -> Self:
        return cls(estimate.value, form, estimate.interval)


class Worded(str):
    """Text as programs know it, with its `wording` for people."""

    wording: str

    def __new__(cls, text: str, wording: str | None = None) -> Self:
        made = super().__new__(cls, text)
        made.wording = text if wording is None else wording
        return made


Cell = str | int | float | Number | None  # a float is a score, and None is unknown
Place = tuple[int, int]  # row, column


def shown(cell: Cell) -> str:
    if isinstance(cell, Number):
        ends = cell.interval if isinstance(cell, Ranged) else None
        return f"{cell.value:{cell.form}}" + (f" ({ends[0]:{cell.form}} to {ends[1]:{cell.form}})" if ends else "")
    if isinstance(cell, float):
        return f"{cell:.3f}"
    return "–" if cell is None else f"{cell:,}" if isinstance(cell, int) else cell


def heading(name: str) -> str:
    return name.wording if isinstance(name, Worded) else name[:1].upper() + name[1:] if name[:1].isascii() else name


def best(rows: Sequence[Sequence[Cell]], *rivals: Iterable[Place], pick: Callable[..., Any] = max) -> frozenset[Place]:
    """In each set of rivals, those with the best figure as it is shown. Where all tie, none stands out."""
    found: set[Place] = set()
    for places in rivals:
        cells = {(row, at): rows[row][at] for row, at in places if at < len(rows[row])}
        plain = {place: cell.value if isinstance(cell, Number) else cell for place, cell in cells.items()}
        values = {place: round(value, 3) for place, value in plain.items() if isinstance(value, int | float)}
        if len(set(values.values())) > 1:
            top = pick(values.values())
            found |= {place for place, value in values.items() if value == top}
    return frozenset(found)


def down(rows: Sequence[object], *columns: int) -> list[Place]:
    return [(row, column) for row in range(len(rows)) for column in columns]


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]  # a row of one cell heads those below it
    note: str = ""
    bold: frozenset[Place] = frozenset()
    above: Sequence[str] = ()  # a heading over each column's own; neighbours that share one are spanned
    long_form: "Table | None" = None  # for the CSV, where this layout is a paper's
    exported: bool = True

    def column(self, at: int) -> list[Cell]:
        return [row[at] for row in self.rows if len(row) == len(self.header)]

    def numeric(self, column: int) -> bool:
        return not any(isinstance(cell, str) for cell in self.column(column))

    def csv(self) -> str:
        if self.long_form:
            return self.long_form.csv()
        columns: list[list[object]] = []
        for at, name in enumerate(self.header):
            cells = self.column(at)
            columns.append([name, *(cell.value if isinstance(cell, Number) else cell for cell in cells)])
            if any(isinstance(cell, Ranged) for cell in cells):
                ends = [(isinstance(cell, Ranged) and cell.interval) or (None, None) for cell in cells]
                columns += [[f"{name} {end}", *(each[at] for each in ends)] for at, end in enumerate(("low", "high"))]
        header, *rows = ([_for_csv(cell) for cell in row] for row in zip(*columns, strict=True))
        return csv_bytes(list(map(str, header)), rows).decode()

    def text(self) -> str:
        cells = [list(self.header), *([shown(cell) for cell in row] for row in self.rows)]
        widths = [max(len(row[at]) for row in cells) for at in range(len(self.header))]
        pads = [str.rjust if self.numeric(at) else str.ljust for at in range(len(widths))]
        lines = [
            "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)) for row in cells
        ]
        return "\n".join([self.title, *(f"  {line.rstrip()}" for line in lines), ""])


def _for_csv(cell: object) -> object:
    return float(f"{cell:.6g}") if isinstance(cell, float) else as_text(cell)
