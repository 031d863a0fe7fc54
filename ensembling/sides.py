"""The two sides of `compare`: the labels that each predicted, brought onto the same pairs or refused."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nlichain.ensembling.pool import Pool, as_text, read_predicted
from nlichain.ensembling.significance import Comparison, compare
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.columns import Layout
from nlichain.trainables.data.labels import label_name, meaning_of
from nlichain.trainables.data.reader import is_pairs_file, read_labels, read_pairs, with_unique_ids


@dataclass(frozen=True)
class Side:
    name: str
    pool: Pool  # its pairs and their labels
    predictions: np.ndarray  # of the pool's labels, [pairs] or [repeats, pairs]


def read_truth(path: Path, layout: Layout) -> Pool:
    """From a table of ids and labels, or from the labelled pairs themselves."""
    if is_pairs_file(path, layout):
        pairs = with_unique_ids(read_pairs(path, layout))
        if not pairs.labelled:
            raise InputError(f"{path}: has no labels. Name their column with --column label=NAME.")
        rows = {pair.id: (pairs.names[pair.label or ""], pair.group) for pair in pairs.pairs}
    else:
        rows = read_labels(path, layout)
    labels, gold = np.unique([label for label, _ in rows.values()], return_inverse=True)
    numbers: dict[object, int] = {}
    groups = [numbers.setdefault(group or row, len(numbers)) for row, (_, group) in enumerate(rows.values())]
    return Pool(list(rows), tuple(labels.tolist()), gold, np.array(groups), {})


def file_side(path: Path, truth: Pool, source: str, layout: Layout) -> Side:
    """`source` names where `truth` is from."""
    predicted, columns = read_predicted(path)
    unmarked = {str(as_text(key)): key for key in truth.ids}  # `predict` marks an id that looks like a formula
    predicted = {unmarked.get(key, key): label for key, label in predicted.items()}
    _require_same_ids(str(path), predicted, source, truth.ids)
    mapping = {label_name(name): label_name(meaning) for name, meaning in layout.labels.items()}
    known = {meaning_of(label, mapping): label for label in truth.labels}
    offered = {meaning_of(label, mapping): label for label in sorted({*columns, *predicted.values()})}
    # A model may know a label that these pairs lack, or lack one of theirs. Both at once are other names.
    if offered.keys() - known.keys() and known.keys() - offered.keys():
        raise InputError(
            f"{path}: has the labels {_some(offered.values())}, but {source} has {_some(known.values())}. "
            "Use the same names, or say what one means with --label NAME=MEANING."
        )
    labels = known | {meaning: label for meaning, label in offered.items() if meaning not in known}
    index = {meaning: at for at, meaning in enumerate(labels)}
    gold = np.array([index[meaning_of(label, mapping)] for label in truth.labels])[truth.gold]
    said = {label: index[meaning_of(label, mapping)] for label in set(predicted.values())}
    pool = replace(truth, labels=tuple(labels.values()), gold=gold)
    return Side(str(path), pool, np.array([said[predicted[key]] for key in truth.ids]))


def paired(first: Side, second: Side) -> Comparison:
    """On the first's order of pairs. Pairs that share a group on either side stay together."""
    ids, theirs = first.pool.ids, {key: row for row, key in enumerate(second.pool.ids)}
    _require_same_ids(first.name, ids, second.name, theirs)
    rows, names = np.array([theirs[key] for key in ids]), dict[str, str]()
    for label in (*first.pool.labels, *second.pool.labels):
        names.setdefault(meaning_of(label, {}), label)
    own, other = (np.array([[*names].index(meaning_of(n, {})) for n in side.pool.labels]) for side in (first, second))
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
