"""Reads the column in which a table of predictions or labels marks the pairs that trained or selected a model."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from nlichain.trainables.common.errors import InputError

SEEN = "seen"
SEEN_BY_MODEL = "seen_by_model"  # in its place, if a label is named `seen`
SEEN_COLUMNS = (SEEN_BY_MODEL, SEEN)  # in order of preference
_MARKS = (
    dict.fromkeys(("true", "yes", "1", "1.0"), True)
    | dict.fromkeys(("false", "no", "0", "0.0"), False)
    | dict.fromkeys(("", "nan", "na", "<na>"))
)


def seen_column(columns: Collection[str], labels: Collection[str]) -> str | None:
    """Return the one of `columns` that marks seen pairs, if any. A column with the name of one of `labels` does not."""
    return next((name for name in SEEN_COLUMNS if name in columns and name not in labels), None)


def read_marks(path: Path, lines: Sequence[int], cells: Iterable[str]) -> list[bool | None]:
    """Return whether each cell of that column says that its pair was seen. None stands for an empty cell."""
    return [_mark(cell, f"{path}, line {line}") for line, cell in zip(lines, cells, strict=True)]


def marked_ids(source: str, rows: Sequence[tuple[str, Sequence[str]]]) -> frozenset[str]:
    """Return the ids that a file of labels marks as seen. Each row is an id, with its cells of `SEEN_COLUMNS`.

    Users' files have columns of their own, so one without any mark, such as the date of a visit, is passed over.
    """
    for column in zip(*(cells for _, cells in rows), strict=True):
        if any(_MARKS.get(cell.strip().lower()) is not None for cell in column):
            ids = (pair_id for pair_id, _ in rows)
            return frozenset(
                pair_id for pair_id, cell in zip(ids, column, strict=True) if _mark(cell, f"{source}, id {pair_id}")
            )
    return frozenset()


def _mark(cell: str, place: str) -> bool | None:
    word = cell.strip().lower()
    if word not in _MARKS:
        raise InputError(
            f"{place}: the column `{SEEN}` should say whether the pair trained or selected the model. "
            "Write true or false in it, or rename the column if it means something else."
        )
    return _MARKS[word]
