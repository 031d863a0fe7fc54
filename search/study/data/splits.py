"""Which pair of a study's target is in which split or fold. The record holds no text and no label."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

from nlichain.search.config.schema import Target
from nlichain.search.study.records import Stored
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.split_names import DEV, TEST, TRAIN, UNUSED
from nlichain.trainables.data.folds import assign_folds
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.splitting import nested_order, split_off, split_stratified
from nlichain.trainables.migrations.studies import STUDY_FORMAT

FEWEST_PAIRS = 15  # for a stratified split
FEWEST_OF_A_LABEL = 3
OVER_LIMIT = "over-limit"  # training pairs that `target.limit` leaves out
_FOLD = "fold-"


class Splits(Stored):
    """splits.json: the split or fold of each pair of the training file, and its group.

    A split that is a file of its own consists of all of that file, so it is not listed.

    Attributes:
        fractions: By name, the shares that are cut from the training file, in the order in which they are cut.
        key: A hash of the pairs and the settings that were split. While it matches, the study reuses `names`.
        names: For each pair in file order: `train`, `dev`, `test`, `fold-1` and so on, `unused` or `over-limit`.
        groups: For each pair, its group as a number.
    """

    format: int = STUDY_FORMAT
    fractions: dict[str, float]
    key: str = ""
    names: list[str] = []
    groups: list[int] = []

    def rows(self, split: str) -> list[int]:
        """Return the rows of the training file that are in a split. Train includes all folds."""
        return [row for row, name in enumerate(self.names) if split == (TRAIN if name.startswith(_FOLD) else name)]

    @property
    def folds(self) -> tuple[int, ...]:
        """The fold of each pair of train, counted from 0. It is empty for a study without folds."""
        return tuple(int(name.removeprefix(_FOLD)) - 1 for name in self.names if name.startswith(_FOLD))

    def renamed(self, old: str, new: str) -> Self:
        """Return these splits with one of them under another name."""
        return self.replace(
            fractions={new if name == old else name: share for name, share in self.fractions.items()},
            names=[new if name == old else name for name in self.names],
        )


def assign_splits(pairs: PairSet, target: Target, seed: int, stored: Splits | None = None) -> Splits:
    """Assign each pair of the training file to a split or a fold, keeping each group together.

    Args:
        pairs: The labelled pairs of the training file. With folds, those of a dev file follow them.
        target: The study's `target:` section.
        seed: The study's seed.
        stored: The splits in the study's folder. They are reused if the pairs and the settings are unchanged, and
            their `unused` share stays out of train.
    """
    fractions = target.fractions
    if stored and UNUSED in stored.fractions:
        if TEST in fractions:
            stored = stored.renamed(UNUSED, TEST)
        else:
            fractions = {UNUSED: stored.fractions[UNUSED]} | fractions
    groups = pairs.group_numbers()
    key = digest([pairs.digest, groups, target.folds, target.limit, target.stratify, seed])
    if stored and (stored.key, stored.fractions, len(stored.names)) == (key, fractions, len(pairs)):
        return stored

    numbered = replace(pairs, pairs=[pair._replace(id=str(row)) for row, pair in enumerate(pairs.pairs)])
    parts = _cut(numbered, target, fractions, seed)
    train = parts[TRAIN] = _limited(parts[TRAIN], target.limit, seed)
    require_two_labels(train)
    name_of = {pair.id: name for name, part in parts.items() for pair in part.pairs}
    if target.folds:
        description = train.source  # for a message that there are too few groups
        if TEST in fractions:
            description += " outside test"
        if target.limit == len(train):
            description += " within `target.limit`"
        folds = assign_folds(replace(train, source=description), target.folds, seed)
        name_of |= {pair.id: f"{_FOLD}{fold + 1}" for pair, fold in zip(train.pairs, folds, strict=True)}
    names = [name_of.get(pair.id, OVER_LIMIT) for pair in numbered.pairs]
    return Splits(fractions=fractions, key=key, names=names, groups=groups)


def _cut(pairs: PairSet, target: Target, fractions: Mapping[str, float], seed: int) -> dict[str, PairSet]:
    """Return each split that is a fraction of the pairs, and the rest as train."""
    parts = {TRAIN: pairs}
    if target.stratify and fractions:
        _require_splittable(pairs, len(fractions) + (2 if target.folds else 1))
    for name, share in fractions.items():
        size = round(share * len(pairs))
        if size == 0:
            raise InputError(f"`target.{name}`: a fraction of {share} selects none of {len(pairs)} pairs. Raise it.")
        if target.stratify:
            is_split_again = name != DEV and (DEV in fractions or target.folds)
            parts[TRAIN], parts[name] = split_stratified(parts[TRAIN], size, seed, 2 if is_split_again else 1)
        else:
            parts[TRAIN], parts[name] = split_off(parts[TRAIN], size, seed)
        if not parts[name].pairs:
            raise InputError(
                f"{pairs.source}: no group can go to {name} without removing a label from train. "
                "Label pairs from more groups, or group by another column."
            )
    return parts


def _limited(train: PairSet, limit: int | None, seed: int) -> PairSet:
    """Return a stratified sample of `limit` pairs. A smaller limit gives a subset of a larger limit's pairs."""
    if limit is None or limit >= len(train):
        return train
    if limit < len(train.labels):
        raise InputError(f"`target.limit`: {limit} pairs cannot include all {len(train.labels)} labels. Raise it.")
    return train.take(sorted(nested_order([pair.label for pair in train.pairs], seed)[:limit]))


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
