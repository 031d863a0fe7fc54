"""The reader of one set's label column. It maps cells to standard label names, and remembers the user's names."""

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.cells import Cell, ClassName, TypedValue, cell_labels
from nlichain.trainables.data.formats.locations import Location, line_in
from nlichain.trainables.data.labels import (
    ENTAILMENT,
    SYNONYMS,
    LabelValue,
    display_names,
    infer_own_classes,
    is_missing,
    label_name,
    label_value,
    meaning_of,
)
from nlichain.trainables.data.reading.columns import Layout

MAX_LABELS = 50


def valid_unicode(text: str, path: Location, line: int) -> str:
    """Return `text` unchanged, or raise `InputError` if it contains an unpaired surrogate, which JSON allows."""
    try:
        text.encode()
    except UnicodeError:
        raise InputError(
            f"{line_in(path, line)}: this row contains a \\u escape that is only half of a Unicode surrogate pair. "
            "Remove that escape."
        ) from None
    return text


class LabelReader:
    """Converts the label cells of one set to standard names, such as `entailment`, and records the user's names.

    Attributes:
        mapping: The user's `labels:`, with normalised names.
        cache: The standard label names in each string cell that has been read.
        values: The first value that was read for each label name, such as `True` for `true`.
        from_metadata: Whether any class number was named by the file's metadata.
    """

    def __init__(self, layout: Layout) -> None:
        self.mapping = {label_name(name): label_name(meaning) for name, meaning in layout.labels.items()}
        self._layout = layout
        self._meaning_by_name: dict[str, str] = {}
        self._n_one_hot_cells = self._n_other_cells = 0
        self.cache: dict[str, tuple[str, ...]] = {}
        self.values: dict[str, LabelValue] = {}
        self.from_metadata = False

    @property
    def names(self) -> dict[str, str]:
        """Map each standard label name read so far, such as `entailment`, to the user's name, such as `supports`."""
        return display_names(self._meaning_by_name, self.mapping)

    @property
    def own_classes(self) -> frozenset[str]:
        """Return the ambiguous names read so far, such as `n`, that here are neither synonyms nor missing values."""
        return infer_own_classes(self.values, self.mapping)

    @property
    def is_one_hot(self) -> bool:
        """Return whether every labelled cell so far, and more than one, was a one-hot vector such as [0, 1, 0]."""
        return self._n_one_hot_cells > 1 and not self._n_other_cells

    def meanings(self, cell: Cell, path: Location, line: int) -> tuple[str, ...]:
        """Return the standard name, such as `entailment`, of each label in a cell, leaving out missing values.

        Raises:
            UnusableCell: The cell holds something other than labels.
        """
        if isinstance(cell, str) and cell in self.cache:
            return self.cache[cell]
        labels = cell_labels(cell)
        meanings = tuple(meaning for label in labels if (meaning := self._meaning(label, path, line)))
        if len(labels) > 1 and sorted(map(label_name, labels)) == ["0"] * (len(labels) - 1) + ["1"]:
            self._n_one_hot_cells += 1
        elif meanings:
            self._n_other_cells += 1
        if isinstance(cell, str):
            self.cache[cell] = meanings
        return meanings

    def _meaning(self, label: str, path: Location, line: int) -> str | None:
        """Return the standard name of one label, or None if it is a missing value."""
        name = label_name(valid_unicode(label, path, line))
        if isinstance(label, ClassName):
            name = self._number_or_name(label, name, path)
        self.values.setdefault(name, label_value(label, isinstance(label, TypedValue)))
        own_classes = self._layout.own_classes or ()
        if is_missing(name, self.mapping, own_classes):
            return None
        self._meaning_by_name[name] = meaning_of(name, self.mapping, own_classes)
        if len(self._meaning_by_name) > MAX_LABELS or len(name) > 60:
            raise InputError(
                f"{line_in(path, line)}: the label column holds long text, or more than {MAX_LABELS} different "
                "values. Check that this row's fields match the header, or name the right column with "
                "`columns: {label: NAME}`."
            )
        return self._meaning_by_name[name]

    def _number_or_name(self, label: ClassName, name: str, path: Location) -> str:
        """Return a class's number if the user's `labels:` maps that number, and otherwise its name in the metadata.

        The user may rename or merge classes. A mapping that contradicts the metadata is refused, or is ignored if the
        option `Layout.prefer_file_names` is set.
        """
        self.from_metadata = True
        number = str(label.number)
        if number not in self.mapping:
            return name
        file_meanings = [meaning_of(label_name(class_name), {}) for class_name in label.classes]
        user_meanings = [
            meaning_of(str(index), self.mapping) if str(index) in self.mapping else meaning
            for index, meaning in enumerate(file_meanings)
        ]
        original = file_meanings[label.number]
        mapped = user_meanings[label.number]
        swaps_classes = mapped in file_meanings and user_meanings[file_meanings.index(mapped)] != mapped
        changes_entailment = ENTAILMENT in (original, mapped) and {original, mapped} <= SYNONYMS.keys()
        if original == mapped or not (swaps_classes or changes_entailment):
            return number
        if self._layout.prefer_file_names:
            return name
        classes = ", ".join(f"{index} {class_name}" for index, class_name in enumerate(label.classes))
        raise InputError(
            f"{path}: `labels:` (or --label) says that {number} is {self.mapping[number]}, which contradicts the "
            f"file: it names its classes {classes}. Remove the numbers from `labels:`. If the file's names are wrong, "
            "map those names in `labels:` instead of the numbers."
        )
