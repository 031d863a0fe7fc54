"""The pairs that a study folder knows by their fingerprints, so that a changed file is split as the earlier one was."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from nlichain.search.study.data.seen_pairs import SeenPairs
from nlichain.search.study.records import Stored
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.split_names import DEV, OVER_LIMIT, TEST, UNUSED
from nlichain.trainables.data.fingerprints import Fingerprints, fingerprints_of
from nlichain.trainables.data.pairs import PairSet

LEAST_SHARED = 0.1  # of the smaller of two versions of a file. With less in common, they are different data
# Joined groups take the side with the highest rank. Train and the folds rank above all of these.
_RANKS = {TEST: 0, UNUSED: 0, DEV: 1, OVER_LIMIT: 2}
Labelled = list[tuple[str, str | None]]  # each pair's fingerprint and the standard name of its label, in file order


def split_settings(target: Mapping[str, Any], seed: int) -> str:
    """Return a hash of the settings that decide the splits, apart from the fractions, given a study's `target:`."""
    return digest([seed, *(target.get(key) for key in ("folds", "limit", "stratify")), target["columns"].get("group")])


def labelled(pairs: PairSet) -> Labelled:
    """Return each pair's fingerprint, as 16 hexadecimal digits, and its label."""
    values = fingerprints_of(pairs.texts).tolist()
    return [(f"{value:016x}", pair.label) for value, pair in zip(values, pairs.pairs, strict=True)]


def has_group_column(pairs: PairSet) -> bool:
    """Return whether a column, such as a patient id, gave the pairs their groups."""
    return any(pair.group != pair.premise for pair in pairs.pairs)


class Change(NamedTuple):
    """How many labelled pairs differ between two versions of a study's files. The first three may be unknown."""

    added: int | None
    removed: int | None
    relabelled: int | None
    moved_out_of_test: int

    def describe(self) -> str:
        """Return the change as one or two sentences."""
        if self.added is None:
            text = "The earlier pairs were not recorded, so the changes cannot be counted, and all new groups train."
        elif self.added or self.removed or self.relabelled:
            pairs = "pair" if self.added == 1 else "pairs"
            text = f"{self.added:,} {pairs} added, {self.removed:,} removed, {self.relabelled:,} relabelled."
        else:
            text = "No pair was added, removed or relabelled, but their order, ids, groups or spelling changed."
        if self.moved_out_of_test:
            pairs = "pair" if self.moved_out_of_test == 1 else "pairs"
            text += (
                f" {self.moved_out_of_test:,} {pairs} left the test split, for sharing a group or a pair with training."
            )
        return text


class KnownPairs(Stored):
    """The side (a split or a fold), fingerprint and label of each pair of a study's target.

    Attributes:
        settings: The hash from `split_settings`. Under other settings, the sides do not apply.
        sides: The pairs of the training file, by the name of their side.
        files: The pairs of dev and test, if those are files of their own.
        test_ids: The id of each test pair.
        removed: By fingerprint, the side of each pair that was once in the training file.
        is_guessed: Whether train is a guess, which holds every pair that is not known to be on another side.
        has_group_column: Whether a column grouped the pairs, and not their premises.
    """

    settings: str
    sides: dict[str, Labelled]
    files: dict[str, Labelled] = {}
    test_ids: list[str] = []
    removed: dict[str, str] = {}
    is_guessed: bool = False
    has_group_column: bool = False

    @property
    def test(self) -> dict[str, str]:
        """The fingerprint of each test pair, by its id."""
        pairs = self.files.get(TEST) or self.sides.get(TEST, [])
        return {pair_id: fingerprint for pair_id, (fingerprint, _) in zip(self.test_ids, pairs, strict=False)}

    def _sides_by_fingerprint(self) -> dict[str, set[str]]:
        """Return the sides of each pair, including removed ones. A pair that is in several groups may have several."""
        sides = defaultdict(set, {fingerprint: {side} for fingerprint, side in self.removed.items()})
        for side, pairs in (*self.sides.items(), (DEV, self.files.get(DEV, []))):
            for fingerprint, _ in pairs:
                sides[fingerprint].add(side)
        return dict(sides)

    def renamed(self, old: str, new: str) -> Self:
        """Return these pairs with one side under another name."""
        sides = {new if side == old else side: pairs for side, pairs in self.sides.items()}
        removed = {fingerprint: new if side == old else side for fingerprint, side in self.removed.items()}
        return self.replace(sides=sides, removed=removed)

    def resembles(self, pairs: PairSet) -> bool:
        """Return whether `pairs` is a version of the training file, and not different data."""
        known = self._sides_by_fingerprint().keys()
        given = {fingerprint for fingerprint, _ in labelled(pairs)}
        return len(known & given) >= LEAST_SHARED * min(len(known) - len(self.removed), len(given))

    def sides_of(self, pairs: PairSet) -> list[str]:
        """Return the side that each of `pairs` must keep, which is that of its group, or "" if its group is new.

        Groups that have a pair in common count as one, unless that pair was on several sides already. A group whose
        pairs were on different sides takes the side that is furthest from test.
        """
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        fingerprints = [fingerprint for fingerprint, _ in labelled(pairs)]
        known = self._sides_by_fingerprint()
        earlier = [known.get(fingerprint, set()) for fingerprint in fingerprints]
        groups = np.array(pairs.group_numbers())
        _, first_rows, numbers = np.unique(fingerprints, return_index=True, return_inverse=True)
        twins = np.where([len(sides) > 1 for sides in earlier], groups, groups[first_rows[numbers]])
        links = coo_array((np.ones(len(groups)), (groups, twins)), shape=(len(groups), len(groups)))
        joined = connected_components(links, directed=False)[1][groups].tolist()
        certain: defaultdict[int, Counter[str]] = defaultdict(Counter)
        possible: defaultdict[int, Counter[str]] = defaultdict(Counter)
        for group, sides in zip(joined, earlier, strict=True):
            (certain if len(sides) == 1 else possible)[group].update(sides)
        side_of = {group: _furthest_from_test(counts) for group, counts in (possible | certain).items()}
        return [side_of[group] for group in joined]

    def has_trained(self, pairs: PairSet) -> list[bool]:
        """Return whether each of `pairs` was in train or in a fold."""
        trained = {pair for side, of_side in self.sides.items() if side not in _RANKS for pair, _ in of_side}
        return [fingerprint in trained for fingerprint, _ in labelled(pairs)]

    def as_seen(self) -> SeenPairs:
        """Return the pairs outside test, as the record that a folder of version 0.1.0 lacks."""
        outside = [pairs for side, pairs in self.sides.items() if side not in (TEST, UNUSED)]
        used = {fingerprint for pairs in (*outside, self.files.get(DEV, [])) for fingerprint, _ in pairs}
        fingerprints = Fingerprints(np.array([int(fingerprint, 16) for fingerprint in used], np.uint64))
        test_ids = tuple(pair_id for pair_id, fingerprint in self.test.items() if fingerprint in used)
        return SeenPairs(sets=(), test_ids=test_ids, is_complete=False, fingerprints=fingerprints)

    def after(self, earlier: "KnownPairs") -> Self:
        """Return these pairs, remembering the side of each pair that `earlier` knows and that is now gone."""
        sides = earlier._sides_by_fingerprint()
        gone = sorted(sides.keys() - self._sides_by_fingerprint().keys())
        return self.replace(removed={pair: _furthest_from_test(Counter(sides[pair])) for pair in gone})

    def change_since(self, earlier: "KnownPairs") -> Change:
        """Count the differences in the training file, and in dev if that is a file."""
        old, new = (
            Counter(pair for pairs in (*known.sides.values(), known.files.get(DEV, [])) for pair in pairs)
            for known in (earlier, self)
        )
        gone, arrived = (Counter(pair for pair, _ in pairs.elements()) for pairs in (old - new, new - old))
        still_test = {pair for side in (TEST, UNUSED) for pair, _ in self.sides.get(side, [])}
        elsewhere = {pair for pair, _ in new} - still_test
        n_moved = sum(pair in elsewhere for pair, _ in earlier.sides.get(TEST, []))
        if earlier.is_guessed:
            return Change(None, None, None, n_moved)
        return Change((arrived - gone).total(), (gone - arrived).total(), (gone & arrived).total(), n_moved)


def _furthest_from_test(counts: Counter[str]) -> str:
    """Return the side with the highest rank, of several folds the one with the most pairs, or "" if there is none."""
    return max(counts, key=lambda side: (_RANKS.get(side, len(_RANKS)), counts[side], side), default="")
