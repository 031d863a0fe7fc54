"""Reads the column in which a table of predictions or labels marks the pairs that trained or selected a model."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from nlichain.trainables.common.errors import InputError

SEEN = "seen"
SEEN_BY_MODEL = "seen_by_model"  # in its place, if a label is named `seen`
_MARKS = (
    dict.fromkeys(("true", "yes", "1", "1.0"), True)
    | dict.fromkeys(("false", "no", "0", "0.0"), False)
    | dict.fromkeys(("", "nan", "na", "<na>"))
)


def seen_column(columns: Collection[str], labels: Collection[str]) -> str | None:
    """Return the one of `columns` that marks seen pairs, if any. A column with the name of one of `labels` does not."""
    return next((name for name in (SEEN_BY_MODEL, SEEN) if name in columns and name not in labels), None)


def read_marks(path: Path, lines: Sequence[int], cells: Iterable[str]) -> list[bool | None]:
    """Return whether each cell of that column says that its pair was seen. None stands for an empty cell."""
    marks = []
    for line, cell in zip(lines, cells, strict=True):
        word = cell.strip().lower()
        if word not in _MARKS:
            raise InputError(
                f"{path}, line {line}: the column `{SEEN}` should say whether the pair trained or selected the model. "
                "Write true or false in it, or rename the column if it means something else."
            )
        marks.append(_MARKS[word])
    return marks
