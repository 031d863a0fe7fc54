"""Columns that say which rows count: those of `where:`, and a `split` column."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.cells import Cell, shown
from nlichain.trainables.data.formats.locations import Place, line_in
from nlichain.trainables.data.labels import label_name
from nlichain.trainables.data.reading.columns import Layout, listing, plain

SPLIT_VALUE = re.compile(r"(?<![a-z])(?:train(?:ing)?|dev(?:elopment)?|val(?:id|idation)?|test(?:ing)?|trial)(?![a-z])")
_MAY_BE_SPLIT = re.compile(r".*(split|set)|partition|phase|fold")  # if its values say so
MOST_VALUES = 20  # to count in a column

Cells = Sequence[Cell]
_name = lru_cache(1024)(label_name)


def value_at(cells: Cells, at: int) -> str:
    return _name(shown(cells[at])) if at < len(cells) else ""


class Picker:
    """Picks the rows of one set, and notices where they are of several splits."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._watched = set(map(plain, layout.watch)) | {"split"}
        self._values: dict[str, Counter[str]] = defaultdict(Counter)  # by column

    def for_header(
        self, header: Sequence[str], used: Collection[int], path: Place, line: int
    ) -> Callable[[Cells], bool] | None:
        """What tells whether a row under this header is picked; None if there is nothing to look at."""
        names, wanted = [plain(name) for name in header], dict[int, set[str]]()
        for column, values in self._layout.where.items():
            if plain(column) not in names:
                raise InputError(
                    f"{line_in(path, line)}: no column '{column}' to pick rows by{listing(header)}. "
                    "Correct `where:` (on the command line, --where)."
                )
            wanted[names.index(plain(column))] = set(map(label_name, values))
        counted = [
            at
            for at, name in enumerate(names)
            if at not in wanted and at not in used and (name in self._watched or _MAY_BE_SPLIT.fullmatch(name))
        ]

        def picks(cells: Cells) -> bool:
            if sum(self._count(header[at], value_at(cells, at)) not in values for at, values in wanted.items()):
                return False
            for at in counted:
                self._count(header[at], value_at(cells, at))
            return True

        return picks if wanted or counted else None

    def _count(self, column: str, value: str) -> str:
        counts = self._values[column.strip()]
        if value in counts or len(counts) < MOST_VALUES:
            counts[value] += 1
        return value

    def none_picked(self) -> str:
        """For a set without pairs."""
        wanted = {plain(column): values for column, values in self._layout.where.items()}
        return "; ".join(
            f"`where:` asks for {' or '.join(wanted[plain(column)])} in the column '{column}'{listing(list(counts))}"
            for column, counts in self._values.items()
            if plain(column) in wanted
        )

    def warnings(self) -> Iterator[str]:
        picked = set(map(plain, self._layout.where))
        for column, counts in self._values.items():
            splits = [value for value in counts if SPLIT_VALUE.search(value)]
            if plain(column) not in picked and len(counts if plain(column) in self._watched else splits) > 1:
                # Only a split's name is quoted: this goes into the report.
                said = ", ".join(f"{SPLIT_VALUE.findall(value)[0]} {counts[value]:,}" for value in splits)
                whole = [value for value in splits if SPLIT_VALUE.fullmatch(value)]
                train, other = (
                    next((value for value in whole if value.startswith("train") == trains), "VALUE")
                    for trains in (True, False)
                )
                yield (
                    f"the column '{column}' puts its rows in several splits{f' ({said})' * bool(said)}, and all were "
                    f"read as one. Pick train's with `where: {{{column}: {train}}}` (on the command line, --where "
                    f"{shlex.quote(f'{column}={train}')}), and give dev or test as "
                    f"`{{file: FILE, where: {{{column}: {other}}}}}`"
                )
