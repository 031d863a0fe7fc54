"""Predictions folders: reading them, whichever tool wrote them, and writing ours."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.cells import shown
from nlichain.trainables.data.formats.row_types import NoHeader
from nlichain.trainables.data.formats.tables import read_table
from nlichain.trainables.data.labels import NO_LABEL, distinct_meanings, is_missing, label_name, meaning_of
from nlichain.trainables.data.reading.columns import plain
from nlichain.trainables.data.reading.label_names import MAX_LABELS

SUM_TOLERANCE = 0.02  # probabilities rounded to two places still pass
_NUMBER = re.compile(r"[-+\d.,e ]*|nan|-?inf", re.I)
_PREDICTED = re.compile(r"(y|label|model)?pred(s|icted|ictions?)?(labels?|class)?")


@dataclass(frozen=True)
class Pool:
    """Every model's probabilities on one split, in the row order of its labels.csv."""

    ids: list[str]
    labels: tuple[str, ...]  # sorted; a tie between labels goes to the first
    gold: np.ndarray
    groups: np.ndarray
    probabilities: dict[str, np.ndarray]  # by model name, sorted; [pairs, labels]
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Sheet:
    path: Path
    lines: Sequence[int]
    ids: list[str]
    columns: dict[str, Any]  # each a sequence


def _read_sheet(path: Path, expected: str, keys: Set[str] = frozenset({"id"})) -> _Sheet:
    """`keys` are the names that its column of ids may have."""
    try:
        records = list(read_table(path, lambda cells: len(cells) > 1 and not keys.isdisjoint(map(plain, cells))))
    except NoHeader as error:
        what = "the columns" if error.named else "a first line with"
        raise InputError(f"{path}: needs {what} {expected}. Add {'them' if error.named else 'it'}.") from None
    if not records:
        raise InputError(f"{path}: has no rows. Add one for each pair.")
    lines, headers, rows = zip(*records, strict=True)
    names = [label_name(name) for name in headers[0]]
    if any(not isinstance(cell, str) for row in rows for cell in row):
        rows = tuple([*map(shown, row)] for row in rows)
    if min(map(len, rows)) < len(names):
        line = next(line for line, row in zip(lines, rows, strict=True) if len(row) < len(names))
        raise InputError(f"{path}, line {line}: has fewer fields than the header. Complete the row.")
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path}: two columns are named '{twice[0]}'. Remove one.")
    columns: dict[str, Sequence[str]] = {
        n: cells for n, cells in zip(names, zip(*rows, strict=False), strict=False) if n
    }
    ids = list(map(str.strip, columns.pop(next(name for name in names if plain(name) in keys))))
    if len(set(ids)) < len(ids):
        first: dict[str, int] = {}
        line, key = next((at, key) for at, key in zip(lines, ids, strict=True) if first.setdefault(key, at) != at)
        raise InputError(f"{path}, line {line}: id {key} already stands on line {first[key]}. Keep one row a pair.")
    return _Sheet(path, lines, ids, columns)


def _read_plain(path: Path, truth: _Sheet) -> tuple[tuple[str, ...], np.ndarray] | None:
    """A faultless file as programs write it, at NumPy's speed: a large pool has millions of rows. Else None."""
    try:
        with path.open(encoding="utf-8") as stream:
            first, *names = map(label_name, stream.readline(1000).split(","))
            if first != "id" or '"' in "".join(names) or not all(names) or path.stat().st_size > 1000 * len(truth.ids):
                return None
            with warnings.catch_warnings(action="error"):
                kinds = [("id", "O"), *((name, "f8") for name in names)]
                table = np.loadtxt(stream, kinds, comments=None, delimiter=",", quotechar='"', ndmin=1)
        ids = table["id"].tolist()
        if len(ids) != len(truth.ids):
            return None
        return _aligned(_Sheet(path, range(len(ids)), ids, {name: table[name] for name in names}), truth)
    except (OSError, ValueError, UserWarning, InputError):
        return None


def _read_model(path: Path, truth: _Sheet) -> tuple[tuple[str, ...], np.ndarray]:
    expected = "`id`, then one probability column for each label"
    return _read_plain(path, truth) or _aligned(_read_sheet(path, expected), truth)


def _aligned(sheet: _Sheet, truth: _Sheet) -> tuple[tuple[str, ...], np.ndarray]:
    """The labels, sorted, and their probabilities in the row order of labels.csv."""
    path = sheet.path
    labels = tuple(sorted(sheet.columns))
    if not labels:
        raise InputError(f"{path}: has no probability columns. Add one for each label.")
    try:
        values = np.array([sheet.columns[label] for label in labels], np.float64).T
    except ValueError:
        values = np.array([[_number(sheet, label, row) for label in labels] for row in range(len(sheet.ids))])
    with np.errstate(invalid="ignore"):
        wrong = np.isfinite(values).all(1) & ((values.min(1) < 0) | (abs(values.sum(1) - 1) > SUM_TOLERANCE))
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(
            f"{path}, line {sheet.lines[row]}: id {sheet.ids[row]} has {values[row].tolist()}, which are not "
            "probabilities. Each must lie between 0 and 1, and they must sum to 1: apply softmax to logits."
        )
    if sheet.ids == truth.ids:
        return labels, values
    rows, known = {key: row for row, key in enumerate(sheet.ids)}, set(truth.ids)
    for line, key in zip(truth.lines, truth.ids, strict=True):
        if key not in rows:
            raise InputError(f"{path}: has no row for id {key} ({truth.path.name}, line {line}). Add it.")
    for line, key in zip(sheet.lines, sheet.ids, strict=True):
        if key not in known:
            raise InputError(f"{path}, line {line}: id {key} is not in {truth.path.name}. Remove the row.")
    return labels, values[[rows[key] for key in truth.ids]]


def _number(sheet: _Sheet, label: str, row: int) -> float:
    try:
        return float(sheet.columns[label][row].replace(",", "."))
    except ValueError:
        raise InputError(
            f"{sheet.path}, line {sheet.lines[row]}: id {sheet.ids[row]} has no number in column '{label}'. "
            "Keep `id` and one probability for each label, and nothing else."
        ) from None


def read_pool(
    folder: Path, labels: tuple[str, ...] | None = None, leave_out: Collection[str] = (), gold: Path | None = None
) -> Pool:
    """One split of a predictions folder. `labels` are the columns that another split has already fixed.

    `leave_out` names models, and `gold` takes the place of labels.csv.
    """
    truth = _read_sheet(gold or folder / "labels.csv", "`id,label`")
    if "label" not in truth.columns:
        raise InputError(f"{truth.path}: has no column `label`. Its columns are id, label and optionally group.")
    paths = sorted(
        (path for path in folder.glob("[!.]*.[cC][sS][vV]") if path.name != "labels.csv"), key=lambda path: path.stem
    )
    models = {path: _read_model(path, truth) for path in paths if path.stem not in leave_out}
    if labels is None and not models:
        raise InputError(f"{folder}: holds no model's predictions. Add a <model>.csv beside labels.csv.")
    labels = labels or Counter(own for own, _ in models.values()).most_common(1)[0][0]
    meanings = distinct_meanings(labels)
    probabilities, left_out = {}, []
    for path, (own, values) in models.items():
        theirs = distinct_meanings(own)
        if sorted(theirs) != sorted(meanings):
            raise InputError(
                f"{path}, line 1: its label columns are {', '.join(own)}, but the other files have "
                f"{', '.join(labels)}. Rename them."
            )
        if np.isfinite(values).all():
            probabilities[path.stem] = np.ascontiguousarray(values[:, [theirs.index(name) for name in meanings]])
        else:
            left_out.append(f"{folder.name}/{path.name} holds a probability that is not finite, and is left out")
    groups = [cell.strip() or f"\0{row}" for row, cell in enumerate(truth.columns.get("group", [""] * len(truth.ids)))]
    numbers: dict[str, int] = {}
    numbered = np.array([numbers.setdefault(group, len(numbers)) for group in groups])
    return Pool(truth.ids, labels, _gold(truth, labels, meanings), numbered, probabilities, tuple(left_out))


def read_predicted(
    path: Path, are_true: Callable[[Iterable[tuple[str, str]]], bool]
) -> tuple[list[str], tuple[str, ...], np.ndarray]:
    """One model's ids, labels and probabilities. A predicted label has a probability of 1.

    A column named `label` may hold either the predictions or the truth, so `are_true` is asked of its ids and cells.
    """
    sheet = _read_sheet(path, "`id`, then `predicted`, or a probability column for each label", {"id", "pairid"})
    named = [name for name in sheet.columns if _PREDICTED.fullmatch(plain(name))]
    if len(named) > 1:
        raise InputError(f"{path}: both '{named[0]}' and '{named[1]}' look like the predictions. Remove one.")
    if not named and "label" in sheet.columns:
        if len(sheet.columns) > 1 and are_true(zip(sheet.ids, map(label_name, sheet.columns["label"]), strict=True)):
            del sheet.columns["label"]
        else:
            named = ["label"]
    if named:
        said = [label_name(cell) for cell in sheet.columns[named[0]]]
        labels = tuple(sorted(set(said) - NO_LABEL))
        if len(labels) > MAX_LABELS:
            raise InputError(f"{path}: the column '{named[0]}' has {len(labels):,} different values. Put labels in it.")
        values = np.array([[own == label for label in labels] for own in said], float)
    elif len(sheet.columns) > 1 and all(_NUMBER.fullmatch(cells[0]) for cells in sheet.columns.values()):
        labels, values = _aligned(sheet, sheet)
    else:
        raise InputError(
            f"{path}: holds no predictions that can be told from its other columns and from the true labels. Name "
            "their column `predicted`, or keep only `id` and a probability column for each label."
        )
    if (lacking := ~(values.sum(1) > 0)).any():
        row = int(lacking.argmax())
        raise InputError(f"{path}, line {sheet.lines[row]}: id {sheet.ids[row]} has no prediction. Add one.")
    return sheet.ids, labels, values


def has_labels(path: Path) -> bool:
    if not path.exists():
        return False
    cells = _read_sheet(path, "`id,label`").columns.get("label", ["unknown"])
    return not all(is_missing(label_name(cell), {}) for cell in set(cells))


def _gold(truth: _Sheet, labels: Sequence[str], meanings: list[str]) -> np.ndarray:
    index: dict[str, int] = {}
    for line, cell in zip(truth.lines, truth.columns["label"], strict=True):
        if cell not in index:
            name = label_name(cell)
            if (meaning := meanings[labels.index(name)] if name in labels else meaning_of(name, {})) not in meanings:
                raise InputError(
                    f"{truth.path}, line {line}: label '{cell[:60]}' has no probability column (there are "
                    f"{', '.join(labels)}). Use the same names in every file."
                )
            index[cell] = meanings.index(meaning)
    return np.array([index[cell] for cell in truth.columns["label"]])


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(rows)
    return stream.getvalue().encode()


def probabilities_csv(ids: Sequence[str], labels: Sequence[str], probabilities: np.ndarray) -> bytes:
    rows = ((key, *(f"{value:.8g}" for value in row)) for key, row in zip(ids, probabilities.tolist(), strict=True))
    return csv_bytes(["id", *labels], rows)


def as_text(cell: object) -> object:
    """A cell for a CSV that people open: a spreadsheet must not take it for a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return cell if cell[1:].replace(".", "", 1).isdigit() and cell[0] in "+-" else f"'{cell}"
    return cell
