"""The data check: what could make a study's figures mean less than they seem to."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from nlichain.trainables.data.annotations.votes import Agreement, agreement
from nlichain.trainables.data.duplicates import Keys
from nlichain.trainables.data.labels import project
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.splitting import sample, split_off

AUDIT_VERSION = 2  # raise it when a check changes, so that stored ones are made again
ONE_SIDED_MOST = 20_000  # pairs to fit or score on
# Shares of rows from which an overlap is worth a warning. The table shows every overlap.
# Hypotheses recur by chance: 6% of them in a fifth of SNLI's dev and test sets, split off by premise.
NOTICED = {"pair": 1e-9, "premise": 0.01, "hypothesis": 0.1, "group": 1e-9}


@dataclass(frozen=True)
class Profile:
    name: str
    pairs: int
    labels: dict[str, int]
    skipped: dict[str, int]
    notes: tuple[str, ...]
    words: tuple[int, int, int]  # in a pair: median, 95th percentile, most
    marked: int
    duplicates: int
    conflicts: int  # pairs that stand more than once, with different labels
    by_row_order: float | None  # the share of labels that row order gives away, where that is suspicious
    leaks: tuple[str, ...] = ()
    agreement: Agreement | None = None
    unmatched: str = ""  # says so, where it shares only some of its labels with the first set


@dataclass(frozen=True)
class Overlap:
    """The shares of `name`'s rows whose pair, premise, hypothesis or group also stands in `other`."""

    name: str
    other: str
    pairs: float
    premises: float
    groups: float | None  # None where groups are premises
    hypotheses: float | None = None  # None in a check of version 1


@dataclass(frozen=True)
class OneSided:
    fitted_on: str
    scored_on: str
    premise: float
    hypothesis: float
    majority: float


@dataclass(frozen=True)
class Audit:
    profiles: tuple[Profile, ...]
    overlaps: tuple[Overlap, ...]
    one_sided: tuple[OneSided, ...]

    def warnings(self) -> list[str]:
        return self.remarks() + self.leaks()

    def remarks(self) -> list[str]:
        """What is odd about each set."""
        found = []
        for profile in self.profiles:
            name = profile.name
            found += [f"{name}: {count} rows skipped: {reason}" for reason, count in profile.skipped.items()]
            found += [f"{name}: {note}" for note in (*profile.notes, profile.unmatched) if note]
            for label, count in profile.labels.items():
                if count < 0.01 * profile.pairs:
                    found.append(f"{name}: only {count} of {profile.pairs} pairs have the label '{label}'; a typo?")
                elif count > 0.8 * profile.pairs:
                    found.append(
                        f"{name}: {count / profile.pairs:.0%} of pairs are '{label}'; consider `metric: macro_f1`"
                    )
            if profile.conflicts:
                found.append(f"{name}: {profile.conflicts} pairs stand more than once with conflicting labels")
            if profile.by_row_order:
                found.append(f"{name}: labels follow row order, which alone gives {profile.by_row_order:.0%} of them")
        return found

    def leaks(self) -> list[str]:
        """What may let a model score without inference. These go wherever the figures go."""
        found = [f"{profile.name}: {leak}" for profile in self.profiles for leak in profile.leaks]
        for overlap in self.overlaps:
            shares = {"pair": overlap.pairs, "premise": overlap.premises, "hypothesis": overlap.hypotheses or 0}
            if said := _noticed(**shares, group=overlap.groups or 0):
                found.append(f"{overlap.name} overlaps {overlap.other}: of its rows, {said}")
        for result in self.one_sided:
            for side, accuracy in (("premise", result.premise), ("hypothesis", result.hypothesis)):
                if accuracy > result.majority + 0.1:
                    found.append(
                        f"{result.scored_on}: the {side} alone predicts {accuracy:.1%} of labels "
                        f"(the majority label: {result.majority:.1%})"
                    )
        return found


def _noticed(**shares: float) -> str:
    return ", ".join(f"{share:.1%} share their {what}" for what, share in shares.items() if share >= NOTICED[what])


def across_folds(pairs: PairSet, folds: Sequence[int]) -> list[str]:
    """Warnings of what rows have in common with those of other folds."""
    keys, of_row = Keys(pairs), np.array(folds)

    def share(own: np.ndarray) -> float:
        return sum(np.isin(own[of_row == fold], own[of_row != fold]).sum() for fold in set(folds)) / len(own)

    found = []
    if shared := _noticed(pair=share(keys.pairs), premise=share(keys.premises)):
        found.append(
            f"the folds overlap, so out-of-fold scores can run high: of the pairs, {shared} with another fold. Remove "
            "copies, and give train and dev the same column of groups"
        )
    if shared := _noticed(hypothesis=share(keys.hypotheses)):
        found.append(
            f"of the pairs, {shared} with another fold. If the model will meet new hypotheses, out-of-fold scores can "
            "run high: name their column as `target.columns.group`"
        )
    return found


def named_sets(splits: Mapping[str, PairSet], intermediates: Mapping[str, PairSet]) -> dict[str, PairSet]:
    """Every set, under the name by which a check's tables and warnings know it."""
    return {**splits, **{f"{name} (intermediate)": pairs for name, pairs in intermediates.items()}}


def audit(splits: Mapping[str, PairSet], intermediates: Mapping[str, PairSet], unscored: str = "") -> Audit:
    """The first split is the one to fit on. The labels of the split named `unscored` score nothing."""
    sets = named_sets(splits, intermediates)
    keys = {name: Keys(pairs) for name, pairs in sets.items()}
    overlaps = []
    for first, second in combinations(sets, 2):
        if first in splits:
            name, other = (second, first) if second in splits else (first, second)
            ours, theirs = keys[name], keys[other]
            groups = None
            if second in splits and ours.groups is not None and theirs.groups is not None:
                groups = float(np.isin(ours.groups, theirs.groups).mean())
            pairs, premises = np.isin(ours.pairs, theirs.pairs).mean(), np.isin(ours.premises, theirs.premises).mean()
            hypotheses = float(np.isin(ours.hypotheses, theirs.hypotheses).mean())
            overlaps.append(Overlap(name, other, float(pairs), float(premises), groups, hypotheses))
    labelled = {name: pairs for name, pairs in splits.items() if pairs.labelled and name != unscored}
    lead = next(iter(splits.items()))
    profiles = tuple(
        _profile(name, pairs, keys[name], _unmatched(pairs, *lead, name not in splits)) for name, pairs in sets.items()
    )
    return Audit(profiles, tuple(overlaps), tuple(_one_sided(labelled)))


def _unmatched(pairs: PairSet, name: str, other: PairSet, intermediate: bool) -> str:
    """A split may lack a label by chance. Sets that share none are different tasks."""
    own, theirs = set(pairs.labels), set(other.labels)
    if not own & theirs or project(pairs.labels, other.labels) is not None or (own < theirs and not intermediate):
        return ""

    def listed(labels: set[str], of: PairSet) -> str:
        return ", ".join(f"'{of.names[label]}'" for label in sorted(labels))

    parts = [f"has {listed(own - theirs, pairs)}"] * bool(own - theirs) + [
        f"lacks {listed(theirs - own, other)}"
    ] * bool(theirs - own)
    so = ", so its stages stop on its own pairs" * intermediate
    fix = ". If a name means the same as another, say so with `labels:`" * bool(own - theirs and theirs - own)
    return (
        f"shares only some of its labels with {name} ({listed(own & theirs, pairs)}): it {' and '.join(parts)}{so}{fix}"
    )


def _profile(name: str, pairs: PairSet, keys: Keys, unmatched: str) -> Profile:
    words = np.fromiter((pair.premise.count(" ") + pair.hypothesis.count(" ") + 2 for pair in pairs.pairs), np.int64)
    index = {label: at for at, label in enumerate(pairs.labels)}
    labels = np.fromiter((index.get(pair.label or "", 0) for pair in pairs.pairs), np.int64)
    distinct, which = np.unique(keys.pairs, return_inverse=True)
    labels_per_pair = np.bincount(np.unique(which * 64 + labels) // 64)
    return Profile(
        name=name,
        pairs=len(pairs),
        labels={pairs.names[label]: count for label, count in pairs.label_counts.items()},
        skipped=pairs.skipped,
        notes=pairs.notes,
        words=(int(np.median(words)), int(np.percentile(words, 95)), int(words.max())),
        marked=sum(pair.stripped() is not pair for pair in pairs.pairs),
        duplicates=len(pairs) - len(distinct),
        conflicts=int((labels_per_pair > 1).sum()),
        by_row_order=_by_row_order(labels),
        leaks=pairs.leaks,
        agreement=agreement(pairs.tallies),
        unmatched=unmatched,
    )


def _by_row_order(labels: np.ndarray) -> float | None:
    """Labels in blocks follow from the row before; labels in a cycle follow from the row's number."""
    majority = np.bincount(labels).max() / len(labels)
    if len(labels) < 30 or majority == 1:
        return None
    clues = [np.roll(labels, 1), *(np.arange(len(labels)) % period for period in range(2, 7))]
    best = max(np.bincount(clue * 64 + labels, minlength=64 * 64).reshape(64, 64).max(1).sum() for clue in clues)
    share = float(best / len(labels))
    return share if share - majority > 0.6 * (1 - majority) else None


def _one_sided(splits: dict[str, PairSet]) -> list[OneSided]:
    """Logistic regression on the words of one side. A lone set is scored on a fifth of its groups."""
    if len(splits) == 1:
        ((name, whole),) = splits.items()
        if len(whole) < 50 or len({pair.group for pair in whole.pairs[:ONE_SIDED_MOST]}) < 5:
            return []
        whole = sample(whole, ONE_SIDED_MOST, 0)
        splits = dict(zip((f"4/5 of {name}", f"1/5 of {name}"), split_off(whole, len(whole) // 5, 0), strict=True))
    if not splits:
        return []
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    (fitted_on, train), *others = (
        (name, sample(pairs, ONE_SIDED_MOST, 0).stripped()) for name, pairs in splits.items()
    )
    if len(train.labels) < 2:
        return []
    scores: dict[str, list[float]] = {name: [] for name, _ in others}
    for side in ("premise", "hypothesis"):
        model = make_pipeline(
            CountVectorizer(binary=True, token_pattern=r"\w+|\S|^$"), LogisticRegression(max_iter=200)
        )
        with warnings.catch_warnings(action="ignore"):
            model.fit([getattr(pair, side) for pair in train.pairs], [pair.label for pair in train.pairs])
        for name, pairs in others:
            texts, labels = [getattr(pair, side) for pair in pairs.pairs], [pair.label for pair in pairs.pairs]
            scores[name].append(float(model.score(texts, labels)))
    return [
        OneSided(fitted_on, name, scores[name][0], scores[name][1], max(pairs.label_counts.values()) / len(pairs))
        for name, pairs in others
    ]
