"""Which pair of a study's target is in which split or fold. The record holds no text."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from nlichain.search.config.schema import Target
from nlichain.search.study.data.known import KnownPairs, has_group_column, split_settings
from nlichain.search.study.records import Stored
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.split_names import DEV, FOLD, OVER_LIMIT, TEST, TRAIN, UNUSED
from nlichain.trainables.data.dealing import FREE, groups_of, hold_out, random_numbers
from nlichain.trainables.data.folds import assign_folds
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.splitting import label_numbers, require_groups, stratified_order
from nlichain.trainables.migrations.splits import split_by_row_order
from nlichain.trainables.migrations.studies import STUDY_FORMAT

SPLIT_VERSION = 2  # version 1 depended on the order of the rows
FEWEST_PAIRS = 15  # for a stratified split
FEWEST_OF_A_LABEL = 3


class Splits(Stored):
    """splits.json: the split or fold of each pair of the training file, and its group.

    A split that is a file of its own consists of all of that file, so it is not listed.

    Attributes:
        fractions: By name, the shares that are cut from the training file, in the order in which they are cut.
        version: The method that splits the pairs if they are neither listed in `names` nor `known`.
        key: A hash of the pairs and the settings that were split. While it matches, the study reuses `names`.
        names: For each pair in file order: `train`, `dev`, `test`, `fold-1` and so on, `unused` or `over-limit`.
        groups: For each pair, its group as a number.
        known: The sides by which a changed file is split. An older folder lacks them.
    """

    format: int = STUDY_FORMAT
    fractions: dict[str, float]
    version: int = 1
    key: str = ""
    names: list[str] = []
    groups: list[int] = []
    known: KnownPairs | None = None

    def rows(self, split: str) -> list[int]:
        """Return the rows of the training file that are in a split. Train includes all folds."""
        return [row for row, name in enumerate(self.names) if split == (TRAIN if name.startswith(FOLD) else name)]

    @property
    def folds(self) -> tuple[int, ...]:
        """The fold of each pair of train, counted from 0. It is empty for a study without folds."""
        return tuple(int(name.removeprefix(FOLD)) - 1 for name in self.names if name.startswith(FOLD))

    def renamed(self, old: str, new: str) -> Self:
        """Return these splits with one of them under another name."""
        return self.replace(
            fractions={new if name == old else name: share for name, share in self.fractions.items()},
            names=[new if name == old else name for name in self.names],
            known=self.known and self.known.renamed(old, new),
        )


def assign_splits(pairs: PairSet, target: Target, seed: int, stored: Splits | None = None) -> Splits:
    """Assign each pair of the training file to a split or a fold, keeping each group together.

    Args:
        pairs: The labelled pairs of the training file. With folds, those of a dev file follow them.
        target: The study's `target:` section.
        seed: The study's seed.
        stored: The splits in the study's folder. They are reused if the pairs and the settings are unchanged. If only
            the pairs have changed, those that it knows keep their sides. A former test fraction stays out of train.

    Returns:
        The splits. Their `known` is that of `stored` if they continue it, and otherwise None.
    """
    stored = stored or Splits(fractions=target.fractions, version=SPLIT_VERSION)
    stored = stored.renamed(UNUSED, TEST) if TEST in target.fractions else stored.renamed(TEST, UNUSED)
    fractions = {name: share for name, share in stored.fractions.items() if name == UNUSED} | target.fractions
    groups = pairs.group_numbers()
    key = digest([pairs.digest, groups, target.folds, target.limit, target.stratify, seed])
    known = stored.known
    if known and (known.settings, stored.fractions) != (split_settings(target.model_dump(), seed), fractions):
        known = None
    if (stored.key, stored.fractions, len(stored.names)) == (key, fractions, len(pairs)):
        return stored.replace(known=known)

    splits = Splits(fractions=fractions, version=SPLIT_VERSION, key=key, groups=groups)
    if known and known.resembles(pairs):
        if known.has_group_column and not has_group_column(pairs):
            raise InputError(
                f"{pairs.source}: the study's pairs were grouped by a column such as a patient id, and this file has "
                "none, so new pairs of a training patient could be tested. Restore that column under its earlier "
                "name, or choose a new --out."
            )
        return splits.replace(names=_deal(pairs, target, fractions, seed, known), known=known)
    if stored.known:  # another study's, whose test fraction need not stay unused
        splits = splits.replace(fractions=target.fractions)
    elif stored.version < SPLIT_VERSION:
        names = split_by_row_order(pairs, fractions, target.stratify, target.limit, target.folds, seed)
        return splits.replace(names=names, version=stored.version)
    return splits.replace(names=_deal(pairs, target, splits.fractions, seed, None))


def _deal(
    pairs: PairSet, target: Target, fractions: Mapping[str, float], seed: int, known: KnownPairs | None
) -> list[str]:
    """Return the name of each pair's split or fold. The groups of `known` pairs keep their sides."""
    sides = known.sides_of(pairs) if known else [""] * len(pairs)
    names = np.full(len(pairs), OVER_LIMIT, object)
    rows = np.arange(len(pairs))  # those that are not held out yet
    if target.stratify and fractions:
        _require_splittable(pairs, len(fractions) + (2 if target.folds else 1))
    for name, share in fractions.items():
        if round(share * len(pairs)) == 0:
            raise InputError(f"`target.{name}`: a fraction of {share} selects none of {len(pairs)} pairs. Raise it.")
        rest = pairs.take(rows)
        require_groups(rest)
        labels = label_numbers(rest) if target.stratify else np.zeros(len(rest), int)
        groups = groups_of([pair.group for pair in rest.pairs], labels)
        new_group = 1 if name == UNUSED and known else FREE
        fixed = np.array([int(sides[row] != name) if sides[row] else new_group for row in rows])
        is_split_again = name != DEV and (DEV in fractions or target.folds)
        salt = f"{seed} {DEV if name == DEV else TEST}"
        is_held = hold_out(groups, min(share * len(pairs) / len(rest), 0.99), salt, fixed, 2 if is_split_again else 1)
        if not is_held.any() and name != UNUSED:
            cause = "without removing a label from train"
            remedy = "group by another column"
            if known:
                cause = f"any more, because its earlier pairs are gone or now share their groups with {TRAIN}"
                remedy = "choose a new --out"
            raise InputError(
                f"{pairs.source}: no group can go to {name} {cause}. Label pairs from more groups, or {remedy}."
            )
        names[rows[is_held]] = name
        rows = rows[~is_held]
    if target.limit and target.limit < len(rows):
        rows = rows[_within_limit(pairs.take(rows), target.limit, seed, known)]
    if not len(rows):
        raise InputError(f"{pairs.source}: every pair is in dev or test, so none can train. Add the training pairs.")
    train = pairs.take(rows)
    require_two_labels(train)
    names[rows] = TRAIN
    if target.folds:
        description = train.source  # for a message that there are too few groups
        if TEST in fractions:
            description += " outside test"
        if target.limit == len(train):
            description += " within `target.limit`"
        fold_of = {f"{FOLD}{fold + 1}": fold for fold in range(target.folds)}
        fixed = np.array([fold_of.get(sides[row], FREE) for row in rows])
        folds = assign_folds(replace(train, source=description), target.folds, seed, fixed)
        names[rows] = np.array(list(fold_of), object)[folds]
    return names.tolist()


def _within_limit(train: PairSet, limit: int, seed: int, known: KnownPairs | None) -> list[int]:
    """Return the rows of a stratified sample of `limit` pairs, which prefers the pairs that have trained before.

    A smaller limit gives a subset of a larger limit's pairs.
    """
    if limit < len(train.labels):
        raise InputError(f"`target.limit`: {limit} pairs cannot include all {len(train.labels)} labels. Raise it.")
    ranks = random_numbers([f"{pair.group} {pair.premise} {pair.hypothesis}" for pair in train.pairs], f"{seed}", 1)
    order = stratified_order([pair.label for pair in train.pairs], ranks[:, 0].argsort(kind="stable").tolist())
    has_trained = known.has_trained(train) if known else [False] * len(train)
    return sorted(sorted(order, key=lambda row: not has_trained[row])[:limit])


def require_two_labels(pairs: PairSet) -> None:
    if len(pairs.labels) < 2:
        raise InputError(f"{pairs.source}: every training pair has the same label. Training needs at least two labels.")


def _require_splittable(pairs: PairSet, n_parts: int) -> None:
    """Refuse a set that has too few pairs or groups of some label to give that label to each of `n_parts` splits."""
    require_two_labels(pairs)
    if len(pairs) < FEWEST_PAIRS:
        raise InputError(
            f"{pairs.source}: its {len(pairs)} labelled pairs are too few to split. Splitting needs at least "
            f"{FEWEST_PAIRS} pairs, with {FEWEST_OF_A_LABEL} of each label, and scores are unreliable below a few "
            "hundred. Label more pairs."
        )
    for label, n_pairs in pairs.label_counts.items():
        name = pairs.names[label]
        n_groups = len({pair.group for pair in pairs.pairs if pair.label == label})
        if n_pairs < FEWEST_OF_A_LABEL:
            raise InputError(
                f"{pairs.source}: the label '{name}' has only {n_pairs} of the {FEWEST_OF_A_LABEL} pairs that a split "
                "needs of each label. Label more pairs or remove those rows. If the label is a typing error, map it "
                f"with `target.labels:` (on the command line, --label {shlex.quote(f'{name}=LABEL')})."
            )
        if n_groups < n_parts:
            raise InputError(
                f"{pairs.source}: the label '{name}' occurs in {n_groups} of the {n_parts} groups that splitting "
                "needs, since a group (a patient, or else a premise) is never divided. Label pairs from more groups, "
                "or name another column with `target.columns: {group: NAME}` (on the command line, --column "
                "group=NAME)."
            )
