"""Reads predictions folders and files, whichever tool wrote them, and formats predictions as CSV."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.cells import shown
from nlichain.trainables.data.formats.row_types import NoHeader
from nlichain.trainables.data.formats.tables import read_table
from nlichain.trainables.data.labels import NO_LABEL, distinct_meanings, is_missing, label_name, meaning_of
from nlichain.trainables.data.reading.columns import plain
from nlichain.trainables.data.reading.label_names import MAX_LABELS

SUM_TOLERANCE = 0.02  # accepts probabilities that were rounded to two decimal places
_NUMBER = re.compile(r"[-+\d.,e ]*|nan|-?inf", re.I)
_PREDICTED_COLUMN = re.compile(r"(y|label|model)?pred(s|icted|ictions?)?(labels?|class)?")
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
    """

    ids: list[str]
    labels: tuple[str, ...]
    gold: np.ndarray
    groups: np.ndarray
    probabilities: dict[str, np.ndarray]
    warnings: tuple[str, ...] = ()

    def take(self, rows: np.ndarray) -> Self:
        """Return a copy that holds only these rows' ids, true labels and groups, and no model's probabilities."""
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        return replace(self, ids=[self.ids[row] for row in rows], gold=self.gold[rows], groups=groups, probabilities={})


@dataclass(frozen=True)
class _IdTable:
    """A table that has one row for each pair. `columns` holds the cells of every column except the ids."""

    path: Path
    lines: Sequence[int]
    ids: list[str]
    columns: dict[str, Any]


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
    truth = _read_id_table(gold or folder / "labels.csv", "`id,label`")
    if "label" not in truth.columns:
        raise InputError(
            f"{truth.path}: the column `label` is missing. Use the columns id, label and optionally group."
        )
    paths = sorted(folder.glob("[!.]*.[cC][sS][vV]"), key=lambda path: path.stem)
    expected = "`id`, then one probability column for each label"
    models = {
        path: _read_with_numpy(path, truth) or _aligned_probabilities(_read_id_table(path, expected), truth)
        for path in paths
        if path.name != "labels.csv" and path.stem not in leave_out
    }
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
    groups = number_groups(cell.strip() for cell in truth.columns.get("group", [""] * len(truth.ids)))
    return Pool(truth.ids, labels, _true_labels(truth, labels, meanings), groups, probabilities, tuple(skipped))


def number_groups(names: Iterable[str | None]) -> np.ndarray:
    """Convert each pair's group name to a number, in order of first appearance. A pair without one forms its own."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(name or row, len(numbers)) for row, name in enumerate(names)])


def has_labels(path: Path) -> bool:
    """Return whether this labels.csv exists and gives a label for at least one pair."""
    if not path.exists():
        return False
    # A file without the column counts as labelled, so that `read_pool` goes on to report the missing column.
    cells = _read_id_table(path, "`id,label`").columns.get("label", ["unknown"])
    return not all(is_missing(label_name(cell), {}) for cell in set(cells))


def read_predicted(
    path: Path, are_true_labels: Callable[[Iterable[tuple[str, str]]], bool]
) -> tuple[list[str], tuple[str, ...], np.ndarray]:
    """Read one model's predictions file, which holds either predicted labels or a probability for each label.

    Args:
        path: The file.
        are_true_labels: Takes the (id, label) rows of a column named `label`, and returns whether they are the true
            labels. Some tools put their predictions in that column, and others the true labels.

    Returns:
        The ids, the sorted label names, and the probabilities [pairs, labels]. A predicted label has probability 1.
    """
    table = _read_id_table(path, "`id`, then `predicted`, or a probability column for each label", {"id", "pairid"})
    columns = table.columns
    matches = [name for name in columns if _PREDICTED_COLUMN.fullmatch(plain(name))]
    if len(matches) > 1:
        raise InputError(
            f"{path}: both '{matches[0]}' and '{matches[1]}' could be the column of predictions. Remove one of them."
        )
    if not matches and "label" in columns:
        if len(columns) > 1 and are_true_labels(zip(table.ids, map(label_name, columns["label"]), strict=True)):
            del columns["label"]
        else:
            matches = ["label"]
    if matches:
        predicted = [label_name(cell) for cell in columns[matches[0]]]
        labels = tuple(sorted(set(predicted) - NO_LABEL))
        if len(labels) > MAX_LABELS:
            raise InputError(
                f"{path}: the column '{matches[0]}' has {len(labels):,} different values, which is too many for "
                "labels. Put the predicted labels in it."
            )
        values = np.array([[prediction == label for label in labels] for prediction in predicted], float)
    elif len(columns) > 1 and all(_NUMBER.fullmatch(cells[0]) for cells in columns.values()):
        labels, values = _aligned_probabilities(table, table)
    else:
        raise InputError(
            f"{path}: no column could be identified as the predictions. Name their column `predicted`, or keep only "
            "`id` and a probability column for each label."
        )
    for line, pair_id, has_prediction in zip(table.lines, table.ids, values.sum(1) > 0, strict=True):
        if not has_prediction:
            raise InputError(f"{path}, line {line}: id {pair_id} has no prediction. Add one.")
    return table.ids, labels, values


def _read_id_table(path: Path, expected: str, id_names: Set[str] = frozenset({"id"})) -> _IdTable:
    """Read a table whose id column has one of `id_names`. `expected` describes its columns for an error message."""
    try:
        records = list(read_table(path, lambda cells: len(cells) > 1 and not id_names.isdisjoint(map(plain, cells))))
    except NoHeader as error:
        if error.named:
            raise InputError(f"{path}: the file needs the columns {expected}. Add them.") from None
        raise InputError(f"{path}: the file needs a first line with {expected}. Add that header.") from None
    if not records:
        raise InputError(f"{path}: the file has no rows. Add one row for each pair.")
    lines, headers, rows = zip(*records, strict=True)
    names = [label_name(name) for name in headers[0]]
    if any(not isinstance(cell, str) for row in rows for cell in row):
        rows = tuple([shown(cell) for cell in row] for row in rows)
    for line, row in zip(lines, rows, strict=True):
        if len(row) < len(names):
            raise InputError(f"{path}, line {line}: the row has fewer fields than the header. Add the missing fields.")
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path}: two columns are named '{duplicates[0]}'. Remove one of them.")
    columns = {name: cells for name, cells in zip(names, zip(*rows, strict=False), strict=False) if name}
    id_column = next(name for name in names if plain(name) in id_names)
    ids = [cell.strip() for cell in columns.pop(id_column)]
    first_lines: dict[str, int] = {}
    for line, pair_id in zip(lines, ids, strict=True):
        if pair_id in first_lines:
            raise InputError(
                f"{path}, line {line}: id {pair_id} is already used on line {first_lines[pair_id]}. "
                "Keep one row for each pair."
            )
        first_lines[pair_id] = line
    return _IdTable(path, lines, ids, columns)


def _read_with_numpy(path: Path, truth: _IdTable) -> _Probabilities | None:
    """Read a plain, valid CSV of probabilities with NumPy, or return None so that the general reader takes over.

    This is only for speed: a folder with many models has millions of rows.
    """
    try:
        with path.open(encoding="utf-8") as stream:
            first, *names = map(label_name, stream.readline(1000).split(","))
            if first != "id" or '"' in "".join(names) or not all(names) or path.stat().st_size > 1000 * len(truth.ids):
                return None
            with warnings.catch_warnings(action="error"):
                dtype = [("id", "O"), *((name, "f8") for name in names)]
                rows = np.loadtxt(stream, dtype, comments=None, delimiter=",", quotechar='"', ndmin=1)
        if len(rows) != len(truth.ids):
            return None
        table = _IdTable(path, range(len(rows)), rows["id"].tolist(), {name: rows[name] for name in names})
        return _aligned_probabilities(table, truth)
    except (OSError, ValueError, UserWarning, InputError):
        return None


def _aligned_probabilities(table: _IdTable, truth: _IdTable) -> _Probabilities:
    """Check a table of probabilities, and return its sorted labels and its values in the row order of `truth`."""
    path = table.path
    labels = tuple(sorted(table.columns))
    if not labels:
        raise InputError(f"{path}: the file has no probability columns. Add one for each label.")
    try:
        values = np.array([table.columns[label] for label in labels], np.float64).T
    except ValueError:
        values = np.array([[_parse_number(table, label, row) for label in labels] for row in range(len(table.ids))])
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


def _parse_number(table: _IdTable, label: str, row: int) -> float:
    """Return one cell as a number. A decimal comma is accepted."""
    try:
        return float(table.columns[label][row].replace(",", "."))
    except ValueError:
        raise InputError(
            f"{table.path}, line {table.lines[row]}: id {table.ids[row]} has no number in the column '{label}'. "
            "Keep only `id` and one probability for each label."
        ) from None


def _true_labels(truth: _IdTable, labels: Sequence[str], meanings: list[str]) -> np.ndarray:
    """Return each pair's true label as an index into `labels`. A synonym of a label's name is accepted."""
    index_of_cell: dict[str, int] = {}
    for line, cell in zip(truth.lines, truth.columns["label"], strict=True):
        if cell not in index_of_cell:
            name = label_name(cell)
            meaning = meanings[labels.index(name)] if name in labels else meaning_of(name, {})
            if meaning not in meanings:
                raise InputError(
                    f"{truth.path}, line {line}: the label '{cell[:60]}' has no probability column. The models' "
                    f"files have {', '.join(labels)}. Use the same label names in every file."
                )
            index_of_cell[cell] = meanings.index(meaning)
    return np.array([index_of_cell[cell] for cell in truth.columns["label"]])


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return the header and rows as the contents of a UTF-8 CSV file with Unix line endings."""
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows([header, *rows])
    return stream.getvalue().encode()


def probabilities_csv(ids: Sequence[str], labels: Sequence[str], probabilities: np.ndarray) -> bytes:
    """Return the contents of a model's predictions file, given its probabilities [pairs, labels]."""
    rows = zip(ids, probabilities.tolist(), strict=True)
    return csv_bytes(["id", *labels], ((pair_id, *(f"{value:.8g}" for value in row)) for pair_id, row in rows))


def as_text(cell: object) -> object:
    """Return the cell with a leading `'` if a spreadsheet would run it as a formula, and otherwise unchanged."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        is_signed_number = cell[0] in "+-" and cell[1:].replace(".", "", 1).isdigit()
        return cell if is_signed_number else f"'{cell}"
    return cell
