"""The labels of one set: what each cell means, and what to call it."""

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.cells import Cell, ClassName, opinions
from nlichain.trainables.data.formats.locations import Place, line_in
from nlichain.trainables.data.labels import (
    ENTAILMENT,
    SYNONYMS,
    ambiguous,
    display_names,
    is_missing,
    label_name,
    meaning_of,
)
from nlichain.trainables.data.reading.columns import Layout

MAX_LABELS = 50


def checked(cell: str, path: Place, line: int) -> str:
    try:
        cell.encode()
    except UnicodeError:
        raise InputError(f"{line_in(path, line)}: holds half of a \\u escape pair. Remove it.") from None
    return cell


class Naming:
    def __init__(self, layout: Layout) -> None:
        self._mapping = {label_name(name): label_name(meaning) for name, meaning in layout.labels.items()}
        self._literal, self._yields = layout.literal or (), layout.labels_yield
        self._seen: dict[str, str] = {}  # name -> meaning
        self._missing: set[str] = set()
        self.known: dict[str, tuple[str, ...]] = {}  # what `meanings` gave, by the cell as typed
        self.from_metadata = False
        self._marks, self._others = 0, 0  # cells with a 1 among 0s, and with any other labels

    @property
    def names(self) -> dict[str, str]:
        return display_names(self._seen, self._mapping)

    @property
    def ambiguous(self) -> frozenset[str]:
        return ambiguous({*self._seen, *self._missing}, self._mapping)

    @property
    def one_hot(self) -> bool:
        return self._marks > 1 and not self._others

    def meanings(self, cell: Cell, path: Place, line: int) -> tuple[str, ...]:
        """One for each opinion in the cell: none where the label is missing. Raises NotText."""
        if isinstance(cell, str) and cell in self.known:
            return self.known[cell]
        said = opinions(cell)
        found = tuple(meaning for each in said if (meaning := self._meaning(each, path, line)))
        if len(said) > 1 and sorted(map(label_name, said)) == ["0"] * (len(said) - 1) + ["1"]:
            self._marks += 1
        else:
            self._others += bool(found)
        if isinstance(cell, str):
            self.known[cell] = found
        return found

    def _meaning(self, cell: str, path: Place, line: int) -> str | None:
        name = label_name(checked(cell, path, line))
        if isinstance(cell, ClassName):
            name = self._of_class(cell, name, path)
        if is_missing(name, self._mapping, self._literal):
            self._missing.add(name)
            return None
        self._seen[name] = meaning_of(name, self._mapping, self._literal)
        if len(self._seen) > MAX_LABELS or len(name) > 60:
            raise InputError(
                f"{line_in(path, line)}: the label column holds long text, or more than {MAX_LABELS} different "
                "values. Check that this row's fields line up, or name the right column with "
                "`columns: {label: NAME}`."
            )
        return self._seen[name]

    def _of_class(self, cell: ClassName, name: str, path: Place) -> str:
        """Its number where the user maps that, who may rename or merge classes but not mix them up. Else its name."""
        self.from_metadata, number = True, str(cell.number)
        if number not in self._mapping:
            return name
        stated = [meaning_of(label_name(each), {}) for each in cell.classes]
        said = [
            meaning_of(str(at), self._mapping) if str(at) in self._mapping else own for at, own in enumerate(stated)
        ]
        was, now = stated[cell.number], said[cell.number]
        swapped = now in stated and said[stated.index(now)] != now
        if was == now or not (swapped or (ENTAILMENT in (was, now) and {was, now} <= SYNONYMS.keys())):
            return number
        if self._yields:
            return name
        classes = ", ".join(f"{at} {each}" for at, each in enumerate(cell.classes))
        raise InputError(
            f"{path}: `labels:` (or --label) says that {number} is {self._mapping[number]}, which contradicts the "
            f"file: it names its classes {classes}. Remove the numbers from `labels:`. If the file is the one that is "
            "wrong, map each of its names instead."
        )
