"""Reads a predictions folder, whichever tool wrote it, and formats predictions as CSV."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from nlichain.ensembling.evaluation.csv_files import csv_bytes, unmarked
from nlichain.ensembling.evaluation.seen_column import read_marks, seen_column
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.threads import ignoring_warnings
from nlichain.trainables.data.formats.cells import as_key, shown
from nlichain.trainables.data.formats.row_types import NoHeader
from nlichain.trainables.data.formats.tables import read_table
from nlichain.trainables.data.labels import distinct_meanings, is_missing, label_name, meaning_of
from nlichain.trainables.data.reading.columns import plain

SUM_TOLERANCE = 0.02  # accepts probabilities that were rounded to two decimal places
_Probabilities = tuple[tuple[str, ...], np.ndarray]  # the sorted labels, and an array [pairs, labels]


@dataclass(frozen=True)
class Pool:
    """The true labels of one split, with several models' probabilities on it. All rows are in the same order.

    Attributes:
        ids: The pairs' ids.
        labels: The label names, sorted. If a model gives two labels the same probability, it predicts the first.
        gold: The index of each pair's true label.
        groups: The number of each pair's group, such as its patient. Groups are numbered from 0, without gaps.
        probabilities: An array [pairs, labels] for each model, by name, in the order of the names.
        warnings: The warnings that reading the files produced.
        seen: The ids of pairs that trained or selected a model. `take` keeps them all, so that they can be counted.
    """

    ids: list[str]
    labels: tuple[str, ...]
    gold: np.ndarray
    groups: np.ndarray
    probabilities: dict[str, np.ndarray]
    warnings: tuple[str, ...] = ()
    seen: frozenset[str] = frozenset()

    def take(self, rows: np.ndarray) -> Self:
        """Return a copy that holds only these rows' ids, true labels and groups, and no model's probabilities."""
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        return replace(self, ids=[self.ids[row] for row in rows], gold=self.gold[rows], groups=groups, probabilities={})

    def unseen_rows(self) -> np.ndarray:
        """Return the rows whose ids are not in `seen`."""
        return np.flatnonzero([pair_id not in self.seen for pair_id in self.ids])


@dataclass(frozen=True)
class IdTable:
    """A table that has one row for each pair. `columns` holds the cells of every column except the ids."""

    path: Path
    lines: Sequence[int]
    ids: list[str]
    columns: dict[str, Any]

    def pop_seen(self, labels: Collection[str] = ()) -> dict[str, bool | None]:
        """Remove the column that marks seen pairs, and return its marks by id. Without that column there are none.

        A column with the name of one of `labels` holds probabilities, and stays.
        """
        name = seen_column(self.columns, labels)
        if name is None:
            return {}
        return dict(zip(self.ids, read_marks(self.path, self.lines, self.columns.pop(name)), strict=True))


def read_pool(
    folder: Path, labels: tuple[str, ...] | None = None, leave_out: Collection[str] = (), gold: Path | None = None
) -> Pool:
    """Read the true labels and every model's probabilities from one split of a predictions folder.

    A model with a probability that is not finite is skipped with a warning.

    Args:
        folder: The folder that holds labels.csv and one CSV file for each model.
        labels: The sorted label names, if another split has already determined them.
        leave_out: The names of models whose files are not read.
        gold: A file to read in place of labels.csv.

    Raises:
        InputError: If a file is malformed, or its ids or labels differ from those of the other files.
    """
    truth = read_id_table(gold or folder / "labels.csv", "`id,label`")
    if "label" not in truth.columns:
        raise InputError(
            f"{truth.path}: the column `label` is missing. Use the columns id, label and optionally group."
        )
    paths = sorted(folder.glob("[!.]*.[cC][sS][vV]"), key=lambda path: path.stem)
    expected = "`id`, then one probability column for each label"
    known_labels = labels or set(map(label_name, set(truth.columns["label"])))
    marks = [truth.pop_seen()]

    def read_model(path: Path) -> _Probabilities:
        if probabilities := _read_with_numpy(path, truth):
            return probabilities
        table = read_id_table(path, expected, ids=truth.ids)
        marks.append(table.pop_seen(known_labels))
        return _aligned_probabilities(table, truth)

    models = {path: read_model(path) for path in paths if path.name != "labels.csv" and path.stem not in leave_out}
    if labels is None and not models:
        raise InputError(f"{folder}: the folder holds no model's predictions. Add a <model>.csv beside labels.csv.")
    labels = labels or Counter(columns for columns, _ in models.values()).most_common(1)[0][0]
    meanings = distinct_meanings(labels)
    probabilities = {}
    skipped = []
    for path, (columns, values) in models.items():
        column_meanings = distinct_meanings(columns)
        if sorted(column_meanings) != sorted(meanings):
            raise InputError(
                f"{path}, line 1: the label columns are {', '.join(columns)}, but the other files have "
                f"{', '.join(labels)}. Rename the columns to match."
            )
        if np.isfinite(values).all():
            order = [column_meanings.index(meaning) for meaning in meanings]
            probabilities[path.stem] = np.ascontiguousarray(values[:, order])
        else:
            skipped.append(f"{folder.name}/{path.name} was skipped, because it holds a probability that is not finite.")
    groups = number_groups(as_key(cell.strip()) for cell in truth.columns.get("group", [""] * len(truth.ids)))
    gold_labels = _true_labels(truth, labels, meanings)
    return Pool(truth.ids, labels, gold_labels, groups, probabilities, tuple(skipped), seen_ids(*marks))


def seen_ids(*marks: Mapping[str, bool | None]) -> frozenset[str]:
    """Return the ids that any of these results of `IdTable.pop_seen` marks as seen."""
    return frozenset(pair_id for of_table in marks for pair_id, is_seen in of_table.items() if is_seen)


def number_groups(names: Iterable[str | None]) -> np.ndarray:
    """Convert each pair's group name to a number, in order of first appearance. A pair without one forms its own."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(name or row, len(numbers)) for row, name in enumerate(names)])


def has_labels(path: Path) -> bool:
    """Return whether this labels.csv exists and gives a label for at least one pair."""
    if not path.exists():
        return False
    # A file without the column counts as labelled, so that `read_pool` goes on to report the missing column.
    cells = read_id_table(path, "`id,label`").columns.get("label", ["unknown"])
    return not all(is_missing(label_name(cell), {}) for cell in set(cells))


def read_id_table(path: Path, expected: str, id_names: Sequence[str] = ("id",), ids: Collection[str] = ()) -> IdTable:
    """Read a table that has one row for each pair. The quotes that mark its ids and column names as text are removed.

    Args:
        path: The file.
        expected: A description of its columns, for an error message.
        id_names: The accepted names of the id column, in order of preference.
        ids: The ids that it should have, if they are known.
    """
    try:
        records = list(read_table(path, lambda cells: len(cells) > 1 and bool({*id_names} & {*map(plain, cells)})))
    except NoHeader as error:
        if error.named:
            raise InputError(f"{path}: the file needs the columns {expected}. Add them.") from None
        raise InputError(f"{path}: the file needs a first line with {expected}. Add that header.") from None
    if not records:
        raise InputError(f"{path}: the file has no rows. Add one row for each pair.")
    lines, headers, rows = zip(*records, strict=True)
    if any(header != headers[0] for header in headers):  # each row of a JSON file has its own keys, in its own order
        by_name = [dict(zip(header, row, strict=True)) for header, row in zip(headers, rows, strict=True)]
        rows = tuple([row.get(name, "") for name in headers[0]] for row in by_name)
    names = unmarked([label_name(name) for name in headers[0]])
    if any(not isinstance(cell, str) for row in rows for cell in row):
        rows = tuple([shown(cell) for cell in row] for row in rows)
    for line, row in zip(lines, rows, strict=True):
        if len(row) < len(names):
            raise InputError(f"{path}, line {line}: the row has fewer fields than the header. Add the missing fields.")
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path}: two columns are named '{duplicates[0]}'. Remove one of them.")
    columns = {name: cells for name, cells in zip(names, zip(*rows, strict=False), strict=False) if name}
    id_column = next(name for id_name in id_names for name in names if plain(name) == id_name)
    ids = unmarked([as_key(cell.strip()) for cell in columns.pop(id_column)], ids)
    first_lines: dict[str, int] = {}
    for line, pair_id in zip(lines, ids, strict=True):
        if pair_id in first_lines:
            raise InputError(
                f"{path}, line {line}: id {pair_id} is already used on line {first_lines[pair_id]}. "
                "Keep one row for each pair."
            )
        first_lines[pair_id] = line
    return IdTable(path, lines, ids, columns)


def _read_with_numpy(path: Path, truth: IdTable) -> _Probabilities | None:
    """Read a plain, valid CSV of probabilities with NumPy, or return None so that the general reader takes over.

    This is only for speed: a folder with many models has millions of rows.
    """
    try:
        with path.open(encoding="utf-8") as stream:
            first, *names = unmarked([label_name(name) for name in stream.readline(1000).split(",")])
            if first != "id" or '"' in "".join(names) or not all(names) or path.stat().st_size > 1000 * len(truth.ids):
                return None
            if seen_column(names, ()):
                return None
            with ignoring_warnings():  # NumPy warns about a file without rows
                dtype = [("id", "O"), *((name, "f8") for name in names)]
                rows = np.loadtxt(stream, dtype, comments=None, delimiter=",", quotechar='"', ndmin=1)
        if len(rows) != len(truth.ids):
            return None
        ids = rows["id"].tolist()
        ids = ids if ids == truth.ids else unmarked(ids, truth.ids)
        table = IdTable(path, range(len(rows)), ids, {name: rows[name] for name in names})
        return _aligned_probabilities(table, truth)
    except (OSError, ValueError, InputError):
        return None


def _aligned_probabilities(table: IdTable, truth: IdTable) -> _Probabilities:
    """Check a table of probabilities, and return its sorted labels and its values in the row order of `truth`."""
    path = table.path
    labels = tuple(sorted(table.columns))
    if not labels:
        raise InputError(f"{path}: the file has no probability columns. Add one for each label.")
    try:
        values = np.array([table.columns[label] for label in labels], np.float64).T
    except ValueError:
        values = parse_numbers(table, labels)
    with np.errstate(invalid="ignore"):
        invalid = np.isfinite(values).all(1) & ((values.min(1) < 0) | (abs(values.sum(1) - 1) > SUM_TOLERANCE))
    if invalid.any():
        row = int(invalid.argmax())
        raise InputError(
            f"{path}, line {table.lines[row]}: id {table.ids[row]} has {values[row].tolist()}, which are not "
            "probabilities. Each must be between 0 and 1, and they must sum to 1. If they are logits, apply softmax."
        )
    if table.ids == truth.ids:
        return labels, values
    row_of_id = {pair_id: row for row, pair_id in enumerate(table.ids)}
    for line, pair_id in zip(truth.lines, truth.ids, strict=True):
        if pair_id not in row_of_id:
            raise InputError(f"{path}: the file has no row for id {pair_id} ({truth.path.name}, line {line}). Add it.")
    true_ids = set(truth.ids)
    for line, pair_id in zip(table.lines, table.ids, strict=True):
        if pair_id not in true_ids:
            raise InputError(f"{path}, line {line}: id {pair_id} is not in {truth.path.name}. Remove the row.")
    return labels, values[[row_of_id[pair_id] for pair_id in truth.ids]]


def parse_numbers(table: IdTable, columns: Sequence[str]) -> np.ndarray:
    """Return the cells of these columns as an array of numbers [pairs, columns]."""
    return np.array([[_parse_number(table, column, row) for column in columns] for row in range(len(table.ids))])


def _parse_number(table: IdTable, label: str, row: int) -> float:
    """Return one cell as a number. A decimal comma is accepted."""
    try:
        return float(table.columns[label][row].replace(",", "."))
    except ValueError:
        raise InputError(
            f"{table.path}, line {table.lines[row]}: id {table.ids[row]} has no number in the column '{label}'. "
            "Keep only `id` and one probability for each label."
        ) from None


def _true_labels(truth: IdTable, labels: Sequence[str], meanings: list[str]) -> np.ndarray:
    """Return each pair's true label as an index into `labels`. A synonym of a label's name is accepted."""
    index_of_cell: dict[str, int] = {}
    cells = unmarked(truth.columns["label"])
    for line, cell in zip(truth.lines, cells, strict=True):
        if cell not in index_of_cell:
            name = label_name(cell)
            meaning = meanings[labels.index(name)] if name in labels else meaning_of(name, {})
            if meaning not in meanings:
                raise InputError(
                    f"{truth.path}, line {line}: the label '{cell[:60]}' has no probability column. The models' "
                    f"files have {', '.join(labels)}. Use the same label names in every file."
                )
            index_of_cell[cell] = meanings.index(meaning)
    return np.array([index_of_cell[cell] for cell in cells])


def probabilities_csv(ids: Sequence[str], labels: Sequence[str], probabilities: np.ndarray) -> bytes:
    """Return the contents of a model's predictions file, given its probabilities [pairs, labels]."""
    rows = zip(ids, probabilities.tolist(), strict=True)
    return csv_bytes(["id", *labels], ((pair_id, *(f"{value:.8g}" for value in row)) for pair_id, row in rows))
