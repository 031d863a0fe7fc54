"""Formats a table as LaTeX with booktabs. LaTeX scales it down if it is wider than the line."""

import re
import textwrap
import unicodedata
from collections.abc import Sequence

from nlichain.search.report.table import Cell, DisplayName, Table, format_cell, format_heading, spans

PREAMBLE = "% Needs \\usepackage{booktabs}\n% Needs \\usepackage{graphicx}\n"  # the first line marks the file as ours
CELL_WIDTH, HEADING_WIDTH = 24, 11  # characters on a line
MAX_COLUMNS, MAX_LINES = 12, 40  # a larger table is split into blocks, so that each stays legible and fits a page


def _greek_command(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return name.title() if letter.isupper() else name.lower()


_ESCAPES = str.maketrans({
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}",
    '"': r"\texttt{\char34}", "`": r"\textasciigrave{}",
    "→": r"$\rightarrow$", "≥": r"$\geq$", "±": r"$\pm$", "×": r"$\times$", "−": "$-$",
    "≤": r"$\leq$", "≠": r"$\neq$", "–": "--", **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{letter: rf"$\{_greek_command(letter)}$" for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"},
})  # fmt: skip


def _escaped(text: str) -> str:
    """Return text that LaTeX prints unchanged. `{}` keeps it from joining `--`, `''` or `,,` into one character."""
    return "{}".join(part.translate(_ESCAPES) for part in re.split("(?<=-)(?=-)|(?<=')(?=')|(?<=,)(?=,)", text))


def latex(table: Table) -> str:
    """Return a table as LaTeX source to `\\input`, with its caption in a comment."""
    cells = [
        [_cell_lines(cell, (row, column) in table.bold) for column, cell in enumerate(row_cells)]
        for row, row_cells in enumerate(table.rows)
    ]
    n_rows = max(1, MAX_LINES // max((len(lines) for row in cells for lines in row), default=1))
    blocks = []
    for start in range(1, max(2, len(table.header)), MAX_COLUMNS - 1):
        columns = [0, *range(len(table.header))[start : start + MAX_COLUMNS - 1]]  # the first column names the rows
        blocks += [_tabular(table, columns, cells[row : row + n_rows]) for row in range(0, len(cells), n_rows)]
    caption = " ".join(_escaped(f"{table.title}. {table.note}").split())
    body = "\n\\par\\medskip\n".join(blocks)
    return f"{PREAMBLE}% \\caption{{{caption}}}\n{{\\small\\setlength{{\\tabcolsep}}{{4pt}}%\n{body}}}\n"


def _tabular(table: Table, columns: Sequence[int], rows: Sequence[Sequence[list[str]]]) -> str:
    """Return one block of the table: these columns of these rows, below the header."""
    alignments = {column: "r" if table.is_numeric(column) else "l" for column in columns}
    lines = [
        r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{@{{}}{''.join(alignments.values())}@{{}}}}",
        r"\toprule",
    ]
    if table.group_header:
        lines += _group_header([table.group_header[column] for column in columns])
    headings = {column: _wrap(format_heading(table.header[column]), HEADING_WIDTH) for column in columns}
    lines += [" & ".join(_stack(headings[column], alignments[column], "b") for column in columns) + r" \\", r"\midrule"]
    for row in rows:
        if len(row) < len(table.header):
            lines.append(rf"\multicolumn{{{len(columns)}}}{{@{{}}l}}{{\emph{{{' '.join(row[0])}}}}} \\")
        else:
            lines.append(" & ".join(_stack(row[column], alignments[column], "t") for column in columns) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}"])


def _group_header(names: Sequence[str]) -> list[str]:
    """Return the row of headings that span several columns, and the rules below them."""
    cells = [_escaped(names[0])]
    rules = ""
    last = 1
    for name, span in spans(names[1:]):
        cells.append(rf"\multicolumn{{{span}}}{{c}}{{{_stack(_wrap(name, span * HEADING_WIDTH), 'c', 'b')}}}")
        if name:
            rules += rf"\cmidrule(l){{{last + 1}-{last + span}}}"
        last += span
    return [" & ".join(cells) + r" \\", rules]


def _cell_lines(cell: Cell, bold: bool) -> list[str]:
    """Return a cell's escaped lines. A number's interval goes on a second line."""
    if isinstance(cell, str):
        return _wrap(cell.display if isinstance(cell, DisplayName) else cell, CELL_WIDTH)
    with_minus_signs = re.sub(r"(?<!e)-", "−", format_cell(cell))
    value, *interval = _escaped(with_minus_signs).split(" ", 1)
    return [rf"\textbf{{{value}}}" if bold else value, *interval]


def _wrap(text: str, width: int) -> list[str]:
    """Return the text as escaped lines of about this width. Only a very long word is broken."""
    words = text.split()
    lines = textwrap.wrap(" ".join(words), width, break_long_words=any(len(word) > 2 * CELL_WIDTH for word in words))
    return [_escaped(line) for line in lines] or [""]


def _stack(lines: Sequence[str], alignment: str, anchor: str) -> str:
    """Return lines as one cell. `anchor` is `t` or `b`, to align its top or bottom line with the rest of the row."""
    if len(lines) == 1:
        return lines[0]
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"
