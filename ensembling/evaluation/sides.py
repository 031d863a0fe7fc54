"""Reads the two models that `nlichain compare` is given, and aligns their predictions on the same pairs."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nlichain.ensembling.evaluation.csv_files import unmarked
from nlichain.ensembling.evaluation.predicted import read_predicted
from nlichain.ensembling.evaluation.predictions import Pool, number_groups
from nlichain.ensembling.evaluation.scores import NONE
from nlichain.ensembling.evaluation.seen_column import SEEN_COLUMNS, marked_ids
from nlichain.ensembling.evaluation.significance import Comparison, compare
from nlichain.ensembling.evaluation.tasks import counted_as, merge_warning, named_labels, task_of
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.annotations.votes import Count
from nlichain.trainables.data.formats.sources import DataSource, single_table
from nlichain.trainables.data.labels import NEUTRAL, NOT_ENTAILMENT, label_name, match_head, meaning_of
from nlichain.trainables.data.reading.columns import Layout, looks_like_patient, plain
from nlichain.trainables.data.reading.id_tables import LabelFile, read_labels
from nlichain.trainables.data.reading.reader import first_pair, is_pairs_file, read_pairs, with_unique_ids
from nlichain.trainables.models.merging import merge

COMPARE_ON_ONE_FILE = (
    "Run `nlichain predict` with each model on one labelled file, and then `nlichain compare` on the two results with "
    "--labels. Keep their column `seen`, by which it leaves out the pairs that trained or selected either model. If "
    "one study's file is a later version of the other's, repeat the earlier study's command on it with the same --out "
    "instead. That makes a new revision, whose report compares it with the last."
)
COMPARE_TWO_WAY = (
    "To compare a three-way model's predictions file with a two-way model's, add --label neutral=not_entailment "
    "--label contradiction=not_entailment."
)


@dataclass(frozen=True)
class Side:
    """The predicted labels of one of the two models that `nlichain compare` compares.

    Attributes:
        name: Its name in messages.
        pool: The pairs that it predicted, with their true labels.
        predictions: Indices into `pool.labels`, as an array [pairs] or [repeats, pairs].
        warnings: The warnings that reading its predictions produced.
    """

    name: str
    pool: Pool
    predictions: np.ndarray
    warnings: tuple[str, ...] = ()

    def on_rows(self, rows: np.ndarray) -> Self:
        """Return the predictions on only these rows of `pool`."""
        return replace(self, pool=self.pool.take(rows), predictions=self.predictions[..., rows])


def read_truth(path: DataSource, layout: Layout) -> Pool:
    """Read true labels and groups from a file of labelled pairs, or from a table of ids and labels.

    Returns:
        A `Pool` without probabilities. It has the reader's warnings, and one for each column that looks like a
        patient id but is not the group. Its `seen` holds the ids that the file marks as seen.
    """
    in_other_roles = set(map(plain, layout.columns.values()))
    layout = replace(layout, keep=tuple(name for name in SEEN_COLUMNS if plain(name) not in in_other_roles))
    if is_pairs_file(path, layout):
        pairs = with_unique_ids(read_pairs(path, layout))
        if not pairs.labelled:
            raise InputError(f"{path}: the file has no labels. Name their column with --column label=NAME.")
        stream = first_pair(path, layout)
        other_columns: Sequence[str] = [name for name in stream.header if name.strip() != stream.roles.get("group")]
        notes: Sequence[str] = pairs.notes
        rows = {pair.id: (pairs.names[pair.label or ""], pair.group) for pair in pairs.pairs}
        marks = [(pair.id, pair.extra) for pair in pairs.pairs]
    else:
        file = read_labels(single_table(path), layout)
        other_columns = file.other_columns
        notes = file.notes
        rows = _labels_and_groups(path, file)
        id_of = dict(zip(file.ballots, rows, strict=True))
        marks = [(id_of[cell], extra) for cell, extra in file.extra]
    labels, gold = np.unique([label for label, _ in rows.values()], return_inverse=True)
    warnings = tuple(
        f"{path}: the column '{name}' looks like a patient id. Treating one patient's pairs as independent makes "
        f"p-values too small. To group the pairs by it: add --column {shlex.quote(f'group={name}')}"
        for name in other_columns
        if looks_like_patient(name)
    )
    groups = number_groups(group for _, group in rows.values())
    warnings = (*(f"{path}: {note}" for note in notes), *warnings)
    return Pool(list(rows), tuple(labels.tolist()), gold, groups, {}, warnings, marked_ids(str(path), marks))


def _labels_and_groups(path: DataSource, file: LabelFile) -> dict[str, tuple[str, str]]:
    """Return each id's label and group, from a table without text. The group is empty if the table gives none."""
    if not file.ballots:
        raise InputError(f"{path}: the file has no rows. Add one row for each pair.")
    count = Count()
    names = dict(zip(file.naming.names, unmarked(file.naming.names.values()), strict=True))
    rows = {}
    for (cell, ballots), pair_id in zip(file.ballots.items(), unmarked(file.ballots), strict=True):
        label = count.decide(ballots)
        if label is None:
            why = "".join(f" ({reason})" for reason in count.undecided)
            raise InputError(f"{path}: id {pair_id} has no label{why}. Add one, or remove the pair from every file.")
        rows[pair_id] = names[label], file.groups[cell]
    return rows


def file_side(path: Path, truth: Pool, source: str, layout: Layout) -> Side:
    """Read the predictions file of one of the two compared models. Synonymous labels are treated as one label.

    The pairs that the file or `truth` marks as seen are left out. If one of them has two labels and the other three,
    labels are merged or dropped as in `nlichain evaluate`.

    Args:
        path: The predictions file.
        truth: The pairs' ids, true labels and groups.
        source: Where `truth` comes from, as messages should name it.
        layout: The reading options, of which only the mapping of label names from --label is used.

    Raises:
        InputError: If the file's ids or label names do not match those of `truth`, or every pair was seen.
    """
    user_meanings = {label_name(name): label_name(meaning) for name, meaning in layout.labels.items()}
    meaning = cache(lambda label: meaning_of(label, user_meanings))
    true_meanings = {
        pair_id: meaning(truth.labels[index]) for pair_id, index in zip(truth.ids, truth.gold, strict=True)
    }
    predicted = read_predicted(path, true_meanings, meaning)
    row_of_id = {pair_id: row for row, pair_id in enumerate(predicted.ids)}
    _require_same_ids(str(path), row_of_id, source, truth.ids, truth.seen)
    truth = replace(truth, seen=truth.seen | predicted.seen)
    truth = truth.take(_unseen_rows(truth))
    file_names = {meaning(label): label for label in predicted.labels}  # by meaning
    probabilities = predicted.probabilities @ np.array(
        [[meaning(name) == key for key in file_names] for name in predicted.labels]
    )
    true_names = {meaning(label): label for label in truth.labels}  # by meaning
    named = named_labels(layout) | (set() if predicted.has_probabilities else {NEUTRAL})  # a label cannot be dropped
    task = task_of(list(file_names), true_names, named)
    warnings = list(predicted.warnings)
    if warning := merge_warning(file_names, true_names, task):
        warnings.append(f"{path}: {warning}")
    if set(task) != file_names.keys() and (match := match_head(list(file_names), task)):
        probabilities = merge(probabilities, match)
        file_names = {key: file_names.get(key, key) for key in task}
    scored_as = [counted_as(meaning(label), task) for label in truth.labels]
    true_names = {key: true_names.get(key, key) for key in scored_as}
    index_of = {key: index for index, key in enumerate(true_names)}
    gold = np.array([index_of[key] for key in scored_as])[truth.gold]
    missing = [label for key, label in true_names.items() if key not in file_names]
    # A model may have an extra label or lack one. If both are the case, its labels are probably named differently.
    if missing and file_names.keys() - true_names.keys():
        raise InputError(
            f"{path}: the file has the labels {_first_few(file_names.values())}, but {source} has "
            f"{_first_few(true_names.values())}. Use the same names, or map a name with --label NAME=MEANING."
        )
    columns = probabilities.argmax(1)[[row_of_id[pair_id] for pair_id in truth.ids]]
    predictions = np.array([index_of.get(key, NONE) for key in file_names])[columns]

    unknown = columns[predictions == NONE]
    if len(unknown):
        names = _first_few([list(file_names.values())[column] for column in np.unique(unknown)])
        warnings.append(
            f"{path}: {len(unknown):,} predictions count as wrong, because {source} has no such label: {names}"
        )
    if missing:
        warnings.append(
            f"{path}: the file never predicts some labels of {source}. All pairs with these labels count as wrong: "
            f"{_first_few(missing)}"
        )
    if (predictions == gold).all():
        warnings.append(
            f"{path}: every prediction is correct. Check that the file holds predictions, and not the true labels."
        )
    return Side(str(path), replace(truth, labels=tuple(true_names.values()), gold=gold), predictions, tuple(warnings))


def paired(first: Side, second: Side) -> Comparison:
    """Align two models' predictions by pair id, in the first model's order, and return their comparison.

    Pairs that share a group in either model's data are put in one group. Pairs that either model has seen are left out.

    Raises:
        InputError: If the two models' pairs have different ids or different true labels, or every pair was seen.
    """
    seen = first.pool.seen | second.pool.seen
    _require_same_ids(first.name, first.pool.ids, second.name, second.pool.ids, seen)
    first, second = (side.on_rows(_unseen_rows(replace(side.pool, seen=seen))) for side in (first, second))
    ids = first.pool.ids
    second_row_of_id = {pair_id: row for row, pair_id in enumerate(second.pool.ids)}
    second_rows = np.array([second_row_of_id[pair_id] for pair_id in ids])
    names: dict[str, str] = {}  # by meaning
    for label in (*first.pool.labels, *second.pool.labels):
        names.setdefault(meaning_of(label, {}), label)
    labels = tuple(names.values())

    def in_shared_labels(side: Side, indices: np.ndarray) -> np.ndarray:
        shared = [list(names).index(meaning_of(label, {})) for label in side.pool.labels]
        return np.array([*shared, NONE])[indices]  # NONE is -1, so it indexes the last element and stays NONE

    gold = in_shared_labels(first, first.pool.gold)
    second_gold = in_shared_labels(second, second.pool.gold[second_rows])
    differing = np.flatnonzero(gold != second_gold)
    if len(differing):
        row = differing[0]
        remedy = COMPARE_ON_ONE_FILE
        if NOT_ENTAILMENT in (list(names)[gold[row]], list(names)[second_gold[row]]):
            remedy = f"{COMPARE_TWO_WAY} {remedy}"
        raise InputError(
            f"{first.name} and {second.name} have different labels for {len(differing):,} of their {len(ids):,} pairs. "
            f"For example, id {ids[row]} is '{labels[gold[row]]}' in the first, and '{labels[second_gold[row]]}' in "
            f"the second. {remedy}"
        )
    pool = Pool(ids, labels, gold, _merge_groups(first.pool.groups, second.pool.groups[second_rows]), {}, (), seen)
    second_predictions = second.predictions[..., second_rows]
    return compare(pool, in_shared_labels(first, first.predictions), in_shared_labels(second, second_predictions))


def _unseen_rows(pool: Pool) -> np.ndarray:
    rows = pool.unseen_rows()
    if not len(rows):
        raise nothing_unseen(len(pool.seen))
    return rows


def nothing_unseen(n_pairs: int) -> InputError:
    """Return the error for a comparison in which each of the `n_pairs` pairs was seen by one of the two models."""
    return InputError(
        f"No pair is left to compare on, because all {n_pairs:,} pairs trained or selected A or B. "
        "Run `nlichain predict` with each model on labelled pairs that are new to both, and compare those results."
    )


def _merge_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return group numbers in which two pairs share a group if they do so in either of the two given groupings."""
    second = second + first.max() + 1
    n_groups = second.max() + 1
    links = coo_array((np.ones(len(first)), (first, second)), shape=(n_groups, n_groups))
    _, components = connected_components(links, directed=False)
    return np.unique(components[first], return_inverse=True)[1]


def _require_same_ids(
    first: str, first_ids: Collection[str], second: str, second_ids: Collection[str], seen: Collection[str]
) -> None:
    """Refuse two lists of ids that differ, other than in the ids of `seen`."""
    shared = set(first_ids) & set(second_ids)
    differences = []
    for name, ids in ((first, first_ids), (second, second_ids)):
        if extra := [pair_id for pair_id in ids if pair_id not in shared and pair_id not in seen]:
            differences.append(f"{len(extra):,} only in {name} (id {_first_few(extra)})")
    if differences:
        raise InputError(
            f"{first} and {second} cover different pairs: {len(shared):,} ids are in both, and "
            f"{' and '.join(differences)}. {COMPARE_ON_ONE_FILE}"
        )


def _first_few(names: Collection[str]) -> str:
    """Return the first four names as text, with an ellipsis if there are more."""
    text = ", ".join(name[:40] for name in list(names)[:4])
    return f"{text}, …" if len(names) > 4 else text
