"""Selection of rows by the user's `where:`, and the warning for a table that mixes several splits."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.cells import Cell, cell_at, shown
from nlichain.trainables.data.formats.locations import Location, line_in
from nlichain.trainables.data.labels import label_name
from nlichain.trainables.data.reading.columns import Columns, Layout, found_names, only_column, plain

SPLIT_NAME = re.compile(r"(?<![a-z])(?:train(?:ing)?|dev(?:elopment)?|val(?:id|idation)?|test(?:ing)?|trial)(?![a-z])")
# A column with such a name counts as a split column only if its values are names of splits.
_POSSIBLE_SPLIT_COLUMN = re.compile(r".*(split|set)|partition|phase|fold")
MAX_COUNTED_VALUES = 20  # distinct values in one column

Cells = Sequence[Cell]
_normalise = lru_cache(1024)(label_name)


def normalised_value(cells: Cells, index: int) -> str:
    """Return a row's cell as a lower-case string for comparison, or "" if the row ends before `index`."""
    return _normalise(shown(cell_at(cells, index)))


class RowFilter:
    """Selects the rows of one set that match `where:`, and counts the values in columns that may name a split."""

    def __init__(self, layout: Layout) -> None:
        self._where = layout.where
        self._split_columns = set(map(plain, layout.watch)) | {"split"}
        self._counts_by_column: dict[str, Counter[str]] = defaultdict(Counter)

    def for_header(
        self, header: Sequence[str], role_columns: Collection[int], path: Location, line: int
    ) -> Callable[[Cells], bool] | None:
        """Return a function that says whether a row with this header is selected, and that counts the row's values.

        Return None if the header has no column to filter or count. `role_columns` holds the indices of the
        premise, label and other such columns, which are never counted.
        """
        names = [plain(name) for name in header]
        accepted: dict[int, set[str]] = {}
        for column, values in self._where.items():
            if not (matches := Columns(header).matching(column)):
                raise InputError(
                    f"{line_in(path, line)}: there is no column '{column}' to pick rows by{found_names(header)}. "
                    "Correct `where:` (on the command line, --where)."
                )
            accepted[only_column(matches, header, path, line)] = set(map(label_name, values))
        counted = [
            index
            for index, name in enumerate(names)
            if index not in accepted
            and index not in role_columns
            and (name in self._split_columns or _POSSIBLE_SPLIT_COLUMN.fullmatch(name))
        ]

        def is_selected(cells: Cells) -> bool:
            matches = all(normalised_value(cells, index) in values for index, values in accepted.items())
            for index in (*accepted, *(counted if matches else ())):
                value = normalised_value(cells, index)
                counts = self._counts_by_column[header[index].strip()]
                if value in counts or len(counts) < MAX_COUNTED_VALUES:
                    counts[value] += 1
            return matches

        return is_selected if accepted or counted else None

    def describe_conditions(self) -> str:
        """Describe each `where:` condition and the values found in its column, to explain why no row was selected."""
        accepted = {plain(column): " or ".join(values) for column, values in self._where.items()}
        return "; ".join(
            f"`where:` asks for {accepted[plain(column)]} in the column '{column}'{found_names(list(counts))}"
            for column, counts in self._counts_by_column.items()
            if plain(column) in accepted
        )

    def warnings(self) -> Iterator[str]:
        """Yield a warning for each column that assigns the selected rows to several splits and is not in `where:`."""
        for column, counts in self._counts_by_column.items():
            splits = [value for value in counts if SPLIT_NAME.search(value)]
            n_splits = len(counts if plain(column) in self._split_columns else splits)
            if n_splits < 2 or plain(column) in map(plain, self._where):
                continue
            # This warning goes into the report, so it quotes only names of splits and no other cell content.
            sizes = ", ".join(f"{SPLIT_NAME.findall(value)[0]} {counts[value]:,}" for value in splits)
            exact = [value for value in splits if SPLIT_NAME.fullmatch(value)]
            train = next((value for value in exact if value.startswith("train")), "VALUE")
            other = next((value for value in exact if not value.startswith("train")), "VALUE")
            yield (
                f"the column '{column}' assigns the rows to several splits{f' ({sizes})' if sizes else ''}, but all "
                f"rows were read as one set. Select the training rows with `where: {{{column}: {train}}}` (on the "
                f"command line, --where {shlex.quote(f'{column}={train}')}), and give dev or test as "
                f"`{{file: FILE, where: {{{column}: {other}}}}}`"
            )
