"""The two sides of `compare`: the labels that each predicted, brought onto the same pairs or refused."""

import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nlichain.ensembling.evaluation.predictions import Pool, as_text, read_predicted
from nlichain.ensembling.evaluation.significance import NONE, Comparison, compare
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.annotations.votes import Count
from nlichain.trainables.data.labels import label_name, meaning_of
from nlichain.trainables.data.reading.columns import Layout, looks_like_patient
from nlichain.trainables.data.reading.id_tables import LabelFile, read_labels
from nlichain.trainables.data.reading.reader import first_pair, is_pairs_file, read_pairs, with_unique_ids


@dataclass(frozen=True)
class Side:
    name: str
    pool: Pool  # its pairs and their labels
    predictions: np.ndarray  # of the pool's labels, [pairs] or [repeats, pairs]
    warnings: tuple[str, ...] = ()


def read_truth(path: Path, layout: Layout) -> Pool:
    """From a table of ids and labels, or from the labelled pairs themselves."""
    if is_pairs_file(path, layout):
        pairs = with_unique_ids(read_pairs(path, layout))
        header, group_column = (stream := first_pair(path, layout)).header, stream.roles.get("group")
        if not pairs.labelled:
            raise InputError(f"{path}: has no labels. Name their column with --column label=NAME.")
        rows = {pair.id: (pairs.names[pair.label or ""], pair.group) for pair in pairs.pairs}
    else:
        rows, file = _read_labels(path, layout)
        header, group_column = file.header, file.group_column
    labels, gold = np.unique([label for label, _ in rows.values()], return_inverse=True)
    numbers: dict[object, int] = {}
    groups = [numbers.setdefault(group or row, len(numbers)) for row, (_, group) in enumerate(rows.values())]
    warnings = tuple(
        f"{path}: the column '{name}' looks like a patient id. Taking a patient's pairs for independent makes chance "
        f"look like a finding: add --column {shlex.quote(f'group={name}')}"
        for name in header
        if looks_like_patient(name) and name.strip() != group_column
    )
    return Pool(list(rows), tuple(labels.tolist()), gold, np.array(groups), {}, warnings)


def _read_labels(path: Path, layout: Layout) -> tuple[dict[str, tuple[str, str]], LabelFile]:
    """From a table without text: each id's label, and its group or nothing."""
    file, found = read_labels(path, layout), {}
    if not file.ballots:
        raise InputError(f"{path}: has no rows. Add one for each pair.")
    count, names = Count(), file.naming.names
    for key, ballots in file.ballots.items():
        if (label := count.decide(ballots)) is None:
            why = "".join(f" ({reason})" for reason in count.undecided)
            raise InputError(f"{path}: id {key} has no label{why}. Add it, or remove the pair from every file.")
        found[key] = names[label], file.groups[key]
    return found, file


def file_side(path: Path, truth: Pool, source: str, layout: Layout) -> Side:
    """`source` names where `truth` is from."""
    mapping = {label_name(name): label_name(meaning) for name, meaning in layout.labels.items()}
    meaning = cache(lambda label: meaning_of(label, mapping))
    known = {meaning(label): label for label in truth.labels}
    index = {own: at for at, own in enumerate(known)}
    gold = np.array([index[meaning(label)] for label in truth.labels])[truth.gold]
    unmarked = {str(as_text(key)): key for key in truth.ids}  # `predict` marks an id that looks like a formula
    true = dict(zip(truth.ids, gold.tolist(), strict=True))

    def are_true(rows: Iterable[tuple[str, str]]) -> bool:
        return all(true.get(unmarked.get(key, key), NONE) == index.get(meaning(label)) for key, label in rows)

    ids, labels, values = read_predicted(path, are_true)
    rows = {unmarked.get(key, key): row for row, key in enumerate(ids)}
    _require_same_ids(str(path), rows, source, truth.ids)
    offered = {meaning(label): label for label in labels}
    # A model may know a label that these pairs lack, or lack one of theirs. Both at once are other names.
    if offered.keys() - known.keys() and known.keys() - offered.keys():
        raise InputError(
            f"{path}: has the labels {_some(offered.values())}, but {source} has {_some(known.values())}. "
            "Use the same names, or say what one means with --label NAME=MEANING."
        )
    merged = values @ np.array([[meaning(label) == own for own in offered] for label in labels])
    said = merged.argmax(1)[[rows[key] for key in truth.ids]]
    predictions, warnings = np.array([index.get(own, NONE) for own in offered])[said], []
    if len(stray := said[predictions == NONE]):
        names = _some([[*offered.values()][at] for at in np.unique(stray)])
        warnings.append(f"{path}: {len(stray):,} predictions count as wrong, since {source} has no such label: {names}")
    if lacking := [label for own, label in known.items() if own not in offered]:
        warnings.append(f"{path}: lacks a label of {source}, whose pairs therefore count as wrong: {_some(lacking)}")
    if (predictions == gold).all():
        warnings.append(f"{path}: has every label right. Check that it holds predictions, and not the true labels")
    return Side(str(path), replace(truth, labels=tuple(known.values()), gold=gold), predictions, tuple(warnings))


def paired(first: Side, second: Side) -> Comparison:
    """On the first's order of pairs. Pairs that share a group on either side stay together."""
    ids, theirs = first.pool.ids, {key: row for row, key in enumerate(second.pool.ids)}
    _require_same_ids(first.name, ids, second.name, theirs)
    rows, names = np.array([theirs[key] for key in ids]), dict[str, str]()
    for label in (*first.pool.labels, *second.pool.labels):
        names.setdefault(meaning_of(label, {}), label)
    own, other = (  # NONE indexes the last
        np.array([*([*names].index(meaning_of(n, {})) for n in side.pool.labels), NONE]) for side in (first, second)
    )
    labels, gold, other_gold = tuple(names.values()), own[first.pool.gold], other[second.pool.gold[rows]]
    if len(unlike := np.flatnonzero(gold != other_gold)):
        row = unlike[0]
        raise InputError(
            f"{first.name} and {second.name} have different labels for {len(unlike):,} of their {len(ids):,} pairs: id "
            f"{ids[row]} is '{labels[gold[row]]}' in the first, and '{labels[other_gold[row]]}' in the second. Score "
            "both on the same labels, for instance by `nlichain predict` on one file and `compare` with --labels."
        )
    ours = first.pool.groups
    links = (ours, ours.max() + 1 + second.pool.groups[rows])
    joined = connected_components(
        coo_array((np.ones(len(ids)), links), shape=(links[1].max() + 1,) * 2), directed=False
    )
    pool = Pool(ids, labels, gold, np.unique(joined[1][ours], return_inverse=True)[1], {})
    return compare(pool, own[first.predictions], other[second.predictions[..., rows]])


def _require_same_ids(first: str, ids: Collection[str], second: str, others: Collection[str]) -> None:
    def only(name: str, own: Collection[str], rest: set[str]) -> list[str]:
        lone = [key for key in own if key not in rest]
        return [f"{len(lone):,} only in {name} (id {_some(lone)})"] * bool(lone)

    if lone := only(first, ids, set(others)) + only(second, others, set(ids)):
        raise InputError(
            f"{first} and {second} are not of the same pairs: {len(set(ids) & set(others)):,} ids are in both, and "
            f"{' and '.join(lone)}. Score both on the same pairs, for instance by `nlichain predict` on one file."
        )


def _some(names: Collection[str]) -> str:
    first: Sequence[str] = [name[:40] for name in list(names)[:4]]
    return ", ".join(first) + ", …" * (len(names) > len(first))
