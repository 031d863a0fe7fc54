"""A table, and its forms outside the page."""

from collections.abc import Sequence
from dataclasses import dataclass

from nlichain.ensembling.pool import as_text, csv_bytes

_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}",
    "→": r"$\rightarrow$", "≥": r"$\geq$", "±": r"$\pm$", "×": r"$\times$",
    "–": "--", "\n": " ", **{mark: f"\\{mark}" for mark in "&%$#_{}"},
}  # fmt: skip
Cell = str | int | float | None  # a float is a score, and None is unknown


def shown(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:.3f}"
    return "–" if cell is None else f"{cell:,}" if isinstance(cell, int) else cell


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    exported: bool = True

    def numeric(self, column: int) -> bool:
        return not any(isinstance(row[column], str) for row in self.rows)

    def csv(self) -> str:
        rows = [[round(cell, 6) if isinstance(cell, float) else as_text(cell) for cell in row] for row in self.rows]
        return csv_bytes([str(as_text(name)) for name in self.header], rows).decode()

    def latex(self) -> str:
        def line(cells: Sequence[Cell]) -> str:
            return " & ".join(shown(cell).translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

        columns = "".join("r" if self.numeric(at) else "l" for at in range(len(self.header)))
        head = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(self.header)]
        return "\n".join([*head, r"\midrule", *map(line, self.rows), r"\bottomrule", r"\end{tabular}", ""])

    def text(self) -> str:
        cells = [list(self.header), *([shown(cell) for cell in row] for row in self.rows)]
        widths = [max(len(row[at]) for row in cells) for at in range(len(self.header))]
        pads = [str.rjust if self.numeric(at) else str.ljust for at in range(len(widths))]
        lines = [
            "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)) for row in cells
        ]
        return "\n".join([self.title, *(f"  {line.rstrip()}" for line in lines), ""])
