"""A table in LaTeX that fits the text of an A4 article, and needs only booktabs.

Widths are reckoned in Computer Modern, the widest of the usual fonts. A table that is too wide wraps its text, then
shrinks, and then goes on in a further block of columns. One that is too long goes on in a further block of rows.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from nlichain.search.report.table import Cell, Ranged, Table, Worded, heading, shown

WIDTH, HEIGHT, GAP = 342, 480, 8  # points. The article class's text is 345 wide, and 598 high
_EMS = {
    mark: width
    for marks, width in {
        "il.,:;'![]|": 0.28, "fj- \xa0": 0.34, "Irst()": 0.4, "cez": 0.45, "0123456789ago/–": 0.5, "bdhknpquvxy": 0.56,
        "ABCDEFGHJKLNOPQRSTUVXYZw+=<>≥±×_&": 0.79, "m%#": 0.84,
    }.items()
    for mark in marks
}  # fmt: skip
_POINTS_PER_EM = {9: 9.25, 8: 8.5, 7: 8.1}  # by size: the smaller ones are cut wider
_BOLDER = 1.16


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return name.title() if letter.isupper() else name.lower()


_ESCAPES = str.maketrans({
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}",
    "→": r"$\rightarrow$", "≥": r"$\geq$", "±": r"$\pm$", "×": r"$\times$", "−": "$-$",
    "≤": r"$\leq$", "≠": r"$\neq$", "–": "--", "\xa0": "~", **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: rf"$\{_greek(mark)}$" for mark in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"},
})  # fmt: skip
# What is never broken: an interval or a number; else a word, up to a slash, a hyphen or its 16th letter.
_PIECE = re.compile(r"[^ ]*\xa0[^ ]* ?|[−+]?[\d.,]{1,16}(?:e-\d+)?(?: |$)|[^ /_-]{1,16}[/_-]? ?|.")


@dataclass(frozen=True)
class _Text:
    text: str
    bold: str = ""  # its beginning

    @classmethod
    def of(cls, cell: Cell, bold: bool = False) -> "_Text":
        if isinstance(cell, str):
            return cls(" ".join((cell.wording if isinstance(cell, Worded) else cell).split()))
        text = re.sub(r"(?<!e)-", "−", shown(cell))
        text = text.replace(" to ", "\xa0to\xa0") if isinstance(cell, Ranged) else text
        return cls(text, text.split()[0] * bold)

    @property
    def ems(self) -> float:
        return _ems(self.text) + (_BOLDER - 1) * _ems(self.bold)

    @property
    def fewest_ems(self) -> float:
        """With every break taken."""
        return max([_BOLDER * _ems(self.bold), *(_ems(piece.rstrip(" ")) for piece in _PIECE.findall(self.text))])

    def lines(self, room: float) -> int:
        return 1 if self.ems <= room else math.ceil(1.3 * self.ems / room)

    def set(self, room: float, per_em: float, right: bool = False, anchor: str = "t") -> str:
        rest = self.text.removeprefix(self.bold)
        text = rf"\textbf{{{self.bold.translate(_ESCAPES)}}}" * bool(self.bold)
        if self.ems <= room:
            return text + rest.translate(_ESCAPES)
        pieces = [piece.translate(_ESCAPES) for piece in _PIECE.findall(rest)]
        text += "".join(piece + r"\allowbreak{}" * (piece[-1] != " ") for piece in pieces[:-1]) + "".join(pieces[-1:])
        ragged = r"\raggedleft" if right else r"\raggedright"
        return rf"\parbox[{anchor}]{{{math.ceil(room * per_em)}pt}}{{{ragged}\strut {text}\strut}}"


def _ems(text: str) -> float:
    return sum(_EMS.get(mark, 1.05) for mark in text)


class _Layout:
    def __init__(self, table: Table) -> None:
        self.table, self.header = table, [_Text.of(heading(name)) for name in table.header]
        self.rows = [
            [_Text.of(cell, (at, column) in table.bold) for column, cell in enumerate(row)]
            for at, row in enumerate(table.rows)
        ]
        body = [[row[at] for row in self.rows if len(row) == len(self.header)] for at in range(len(self.header))]
        above = [_Text.of(name).fewest_ems / table.above.count(name) for name in table.above] or [0] * len(body)
        # A column's ems with nothing wrapped, with only its heading wrapped, and with everything wrapped.
        self.most, self.whole, self.least = list[float](), list[float](), list[float]()
        for head, cells, share in zip(self.header, body, above, strict=True):
            self.least.append(max(share, *(each.fewest_ems for each in (head, *cells))))
            self.whole.append(max([self.least[-1], *(each.ems for each in cells)]))
            self.most.append(max(self.whole[-1], head.ems))
        self.least = [max(least, min(whole / 3, 7)) for least, whole in zip(self.least, self.whole, strict=True)]
        everything = range(len(self.header))
        choices = ((9, self.whole), (8, self.whole), (8, self.least), (7, self.least))
        self.size = next((size for size, ems in choices if _spare(size, ems, everything) >= 0), 8)

    def column_blocks(self) -> Iterator[list[int]]:
        """Each begins with the first column, which names the rows."""
        block = [0]
        for column in range(1, len(self.header)):
            if len(block) > 1 and _spare(self.size, self.least, [*block, column]) < 0:
                yield block
                block = [0]
            block.append(column)
        yield block

    def rooms(self, columns: Sequence[int]) -> list[float]:
        """Each column's ems. What is spare goes to the cells that lack least, and then to the headings."""
        rooms = list(self.least)
        for wanted in (self.whole, self.most):
            lacking = sorted((wanted[at] - rooms[at], at) for at in columns if wanted[at] > rooms[at])
            for done, (lack, at) in enumerate(lacking):
                share = max(0, _spare(self.size, rooms, columns)) / (len(lacking) - done)
                rooms[at] = wanted[at] if lack <= share else rooms[at] + share
        return [rooms[at] for at in columns]

    def tabulars(self, columns: Sequence[int]) -> Iterator[str]:
        rooms, per_em, right = self.rooms(columns), _POINTS_PER_EM[self.size], [*map(self.table.numeric, columns)]

        def line(cells: Sequence[_Text], anchor: str = "t") -> str:
            own = zip(columns, rooms, right, strict=True)
            return " & ".join(cells[at].set(room, per_em, flush, anchor) for at, room, flush in own) + r" \\"

        kinds = "".join("r" if flush else "l" for flush in right)
        head = [rf"\noindent\begin{{tabular}}{{@{{}}{kinds}@{{}}}}", r"\toprule", *self._spans(columns, rooms)]
        head += [line(self.header, "b"), r"\midrule"]
        bodies, height = [list[str]()], 0
        for row in self.rows:
            heads = len(row) < len(self.header)
            lines = 1 if heads else max(row[at].lines(room) for at, room in zip(columns, rooms, strict=True))
            if bodies[-1] and (height + lines) * (self.size + 2) > HEIGHT:
                bodies, height = [*bodies, []], 0
            spanning = rf"\multicolumn{{{len(columns)}}}{{@{{}}l}}{{\emph{{{row[0].text.translate(_ESCAPES)}}}}} \\"
            bodies[-1].append(spanning if heads else line(row))
            height += lines
        return ("\n".join([*head, *body, r"\bottomrule", r"\end{tabular}"]) for body in bodies)

    def _spans(self, columns: Sequence[int], rooms: Sequence[float]) -> list[str]:
        if not self.table.above:
            return []
        cells, rules, per_em = [], [], _POINTS_PER_EM[self.size]
        for name, own in groupby(range(len(columns)), lambda at: self.table.above[columns[at]]):
            spanned = list(own)
            text = _Text.of(name).set(
                sum(rooms[at] + GAP / per_em for at in spanned) - GAP / per_em, per_em, anchor="b"
            )
            kind = "c@{}" if spanned[-1] == len(columns) - 1 else "c"
            cells.append(rf"\multicolumn{{{len(spanned)}}}{{{kind}}}{{{text}}}" if spanned[0] else text)
            rules += [rf"\cmidrule(l){{{spanned[0] + 1}-{spanned[-1] + 1}}}"] * bool(spanned[0])
        return [" & ".join(cells) + r" \\", "".join(rules)]


def _spare(size: int, ems: Sequence[float], columns: Sequence[int]) -> float:
    """In ems. Each column may be rounded up by a point."""
    return (WIDTH + GAP - (GAP + 1) * len(columns)) / _POINTS_PER_EM[size] - sum(ems[at] for at in columns)


def latex(table: Table) -> str:
    layout = _Layout(table)
    blocks = [tabular for columns in layout.column_blocks() for tabular in layout.tabulars(columns)]
    caption = " ".join(f"{table.title}. {table.note}".translate(_ESCAPES).split())
    style = rf"\fontsize{{{layout.size}}}{{{layout.size + 2}}}\selectfont\frenchspacing"
    style += rf"\setlength{{\tabcolsep}}{{{GAP // 2}pt}}"
    body = "\n\\par\\medskip\n".join(blocks)
    return f"% Needs \\usepackage{{booktabs}}\n% \\caption{{{caption}}}\n{{{style}%\n{body}}}\n"
