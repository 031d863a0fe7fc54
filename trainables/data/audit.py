"""The data check, which finds class imbalance, duplicates, leaks between splits, and shortcuts to the label.

The fields of the records in this module are stored in study folders, so their names must not change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from nlichain.trainables.common.threads import ignoring_warnings
from nlichain.trainables.data.annotations.votes import Agreement, agreement
from nlichain.trainables.data.fingerprints import normalised
from nlichain.trainables.data.labels import project
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.preprocessing import strip_marks
from nlichain.trainables.data.splitting import label_numbers, sample, split_off
from nlichain.trainables.data.words import bag_of_words, count_words

AUDIT_VERSION = 4  # raise it when a check or its stored text changes, so that stored checks are computed again
MAX_ONE_SIDED_PAIRS = 20_000  # in each set that the premise-only and hypothesis-only models are fitted or scored on
# The smallest share of overlapping rows that causes a warning. The report's table shows every overlap.
# Hypotheses recur by chance: 6% of them do in a fifth of SNLI's dev and test sets, split off by premise.
OVERLAP_THRESHOLDS = {"pair": 1e-9, "premise": 0.01, "hypothesis": 0.1, "group": 1e-9}

RowHashes = dict[str, np.ndarray]


@dataclass(frozen=True)
class Profile:
    """The size, label counts, text lengths, duplicates and reading warnings of one set of pairs.

    Attributes:
        name: The set's name in tables and warnings.
        pairs: The number of pairs.
        labels: The number of pairs, by label name.
        skipped: The number of skipped rows, by reason.
        notes: Warnings from reading the set.
        words: The median, 95th percentile and maximum of the number of words in a pair.
        marked: The number of pairs with de-identification marks.
        duplicates: The number of rows that repeat an earlier pair.
        conflicts: The number of distinct pairs that occur with more than one label.
        by_row_order: The accuracy of predicting labels from row order alone, or None if it is not suspiciously high.
        leaks: Warnings from reading the set about possible leaks between splits.
        agreement: The agreement between annotators, if any pair has several annotations.
        unmatched: A warning if the set shares only some of its labels with the first set, and otherwise "".
    """

    name: str
    pairs: int
    labels: dict[str, int]
    skipped: dict[str, int]
    notes: tuple[str, ...]
    words: tuple[int, int, int]
    marked: int
    duplicates: int
    conflicts: int
    by_row_order: float | None
    leaks: tuple[str, ...] = ()
    agreement: Agreement | None = None
    unmatched: str = ""


@dataclass(frozen=True)
class Overlap:
    """The shares of the rows of the set `name` whose pair, premise, hypothesis or group also occurs in `other`."""

    name: str
    other: str
    pairs: float
    premises: float
    groups: float | None = None  # None if either set has no group column or is an intermediate set
    hypotheses: float | None = None  # None if a stored check lacks this figure


@dataclass(frozen=True)
class OneSided:
    """The accuracies on one set of a premise-only model, a hypothesis-only model and the majority label."""

    fitted_on: str
    scored_on: str
    premise: float
    hypothesis: float
    majority: float


@dataclass(frozen=True)
class Audit:
    """The data check's findings: each set's statistics, their overlaps, and premise- or hypothesis-only scores."""

    profiles: tuple[Profile, ...]
    overlaps: tuple[Overlap, ...]
    one_sided: tuple[OneSided, ...]

    def warnings(self) -> list[str]:
        """Return all warnings: first about the quality of each set, and then about leaks and shortcuts."""
        return self.remarks() + self.leaks()

    def remarks(self) -> list[str]:
        """Return the warnings about the quality of each set, such as skipped rows, rare labels and conflicts."""
        messages = []
        for profile in self.profiles:
            notes = [f"{count} rows skipped: {reason}" for reason, count in profile.skipped.items()]
            notes += filter(None, (*profile.notes, profile.unmatched))
            for label, count in profile.labels.items():
                if count < 0.01 * profile.pairs:
                    notes.append(
                        f"only {count} of {profile.pairs} pairs have the label '{label}'. Check whether it is a typo"
                    )
                elif count > 0.8 * profile.pairs:
                    notes.append(
                        f"{count / profile.pairs:.0%} of pairs have the label '{label}', so accuracy can be "
                        "misleading. Consider `metric: macro_f1`"
                    )
            if profile.conflicts:
                notes.append(f"{profile.conflicts} pairs have duplicates with conflicting labels")
            if profile.by_row_order:
                notes.append(f"the labels follow row order, which alone predicts {profile.by_row_order:.0%} of them")
            messages += [f"{profile.name}: {note}" for note in notes]
        return messages

    def leaks(self) -> list[str]:
        """Return the warnings about leaks and shortcuts that can inflate scores. They are shown wherever scores are."""
        messages = [f"{profile.name}: {leak}" for profile in self.profiles for leak in profile.leaks]
        for overlap in self.overlaps:
            if shared := _describe_overlap(
                pair=overlap.pairs, premise=overlap.premises, hypothesis=overlap.hypotheses, group=overlap.groups
            ):
                messages.append(f"{overlap.name} overlaps {overlap.other}: of its rows, {shared} with {overlap.other}")
        for result in self.one_sided:
            for side, accuracy in (("premise", result.premise), ("hypothesis", result.hypothesis)):
                if accuracy > result.majority + 0.1:
                    messages.append(
                        f"{result.scored_on}: the {side} alone predicts {accuracy:.1%} of labels, while always "
                        f"predicting the majority label gets {result.majority:.1%}"
                    )
        return messages


def _describe_overlap(**shares: float | None) -> str:
    """Describe the shares of overlapping rows that reach their warning threshold. Return "" if none does."""
    return ", ".join(
        f"{share:.1%} share their {kind}" for kind, share in shares.items() if (share or 0) >= OVERLAP_THRESHOLDS[kind]
    )


def _row_hashes(pairs: PairSet, with_groups: bool) -> RowHashes:
    """Return the hashes of each row's premise, hypothesis, pair and group, keyed by the field names of `Overlap`.

    Each is an int64 array of the shape [rows]. The groups are left out if the set is grouped by premise. The hashes
    differ between processes, so they cannot be stored.
    """
    by_text = {text: hash(normalised(text)) for text in {pair.premise for pair in pairs.pairs}}  # most premises repeat
    premises = np.fromiter((by_text[pair.premise] for pair in pairs.pairs), np.int64)
    hypotheses = np.fromiter((hash(normalised(pair.hypothesis)) for pair in pairs.pairs), np.int64)
    hashes = {"premises": premises, "hypotheses": hypotheses, "pairs": premises * 31 + hypotheses}
    if with_groups and any(pair.group != pair.premise for pair in pairs.pairs):
        # Spreadsheets and pandas drop the leading zeros of a number, so `007` in one file may be `7` in another.
        hashes["groups"] = np.fromiter((hash(pair.group.lstrip("0")) for pair in pairs.pairs), np.int64)
    return hashes


def fold_overlap_warnings(pairs: PairSet, folds: Sequence[int]) -> list[str]:
    """Return warnings about pairs, premises or hypotheses that occur in several folds. `folds` has each row's fold."""
    hashes = _row_hashes(pairs, with_groups=False)
    row_folds = np.array(folds)

    def share(keys: np.ndarray) -> float:
        return sum(np.isin(keys[row_folds == fold], keys[row_folds != fold]).sum() for fold in set(folds)) / len(keys)

    messages = []
    if shared := _describe_overlap(pair=share(hashes["pairs"]), premise=share(hashes["premises"])):
        messages.append(
            f"the folds overlap, so out-of-fold scores may be optimistically biased: of the pairs, {shared} with "
            "another fold. Remove duplicate pairs, and give train and dev the same group column"
        )
    if shared := _describe_overlap(hypothesis=share(hashes["hypotheses"])):
        messages.append(
            f"of the pairs, {shared} with another fold. If the model will be used on new hypotheses, out-of-fold "
            "scores may be optimistically biased. In that case, set `target.columns.group` to the hypothesis column"
        )
    return messages


def named_sets(splits: Mapping[str, PairSet], intermediates: Mapping[str, PairSet]) -> dict[str, PairSet]:
    """Return the splits and the intermediate sets in one dict, keyed by their names in the data check."""
    return {**splits, **{f"{name} (intermediate)": pairs for name, pairs in intermediates.items()}}


def audit(splits: Mapping[str, PairSet], intermediates: Mapping[str, PairSet], unscored: str = "") -> Audit:
    """Check the data sets for class imbalance, duplicates, leaks between splits, and shortcuts to the label.

    Args:
        splits: The target's splits, by name. The premise-only and hypothesis-only models are fitted on the first.
        intermediates: The intermediate training sets, by name.
        unscored: The name of a split on which those models must not be scored, usually the test split.
    """
    sets = named_sets(splits, intermediates)
    hashes = {name: _row_hashes(pairs, with_groups=name in splits) for name, pairs in sets.items()}
    # Each split is compared with the earlier splits and with the intermediate sets.
    compared = [(later, first) if later in splits else (first, later) for first, later in combinations(sets, 2)]
    overlaps = tuple(_overlap(name, other, hashes) for name, other in compared if name in splits)
    first_name, first_split = next(iter(splits.items()))
    profiles = tuple(
        _profile(name, pairs, hashes[name], _label_mismatch(pairs, first_name, first_split, name not in splits))
        for name, pairs in sets.items()
    )
    labelled = {name: pairs for name, pairs in splits.items() if pairs.labelled and name != unscored}
    return Audit(profiles, overlaps, tuple(_one_sided_baselines(labelled)))


def _overlap(name: str, other: str, hashes: Mapping[str, RowHashes]) -> Overlap:
    kinds = hashes[name].keys() & hashes[other].keys()
    shares = {kind: float(np.isin(hashes[name][kind], hashes[other][kind]).mean()) for kind in kinds}
    return Overlap(name, other, **shares)


def _label_mismatch(pairs: PairSet, reference_name: str, reference: PairSet, is_intermediate: bool) -> str:
    """Return a warning if a set shares only some of its labels with the reference set, and otherwise "".

    There is no warning for a split that only lacks labels, which can happen by chance, or for sets with no label in
    common, which are different tasks.
    """
    shared = set(pairs.labels) & set(reference.labels)
    extra = set(pairs.labels) - shared
    lacking = set(reference.labels) - shared
    if not shared or project(pairs.labels, reference.labels) is not None or not (extra or is_intermediate):
        return ""

    def quoted(labels: set[str], owner: PairSet) -> str:
        return ", ".join(f"'{owner.names[label]}'" for label in sorted(labels))

    differences = [f"has {quoted(extra, pairs)}"] if extra else []
    if lacking:
        differences.append(f"lacks {quoted(lacking, reference)}")
    message = (
        f"this set shares only some of its labels with {reference_name} ({quoted(shared, pairs)}): "
        f"it {' and '.join(differences)}"
    )
    if is_intermediate:
        message += ", so training on it uses its own held-out pairs for early stopping"
    if extra and lacking:
        message += ". If two names mean the same class, map one to the other with `labels:`"
    return message


def _profile(name: str, pairs: PairSet, hashes: RowHashes, unmatched: str) -> Profile:
    words = np.fromiter((count_words(pair.premise) + count_words(pair.hypothesis) for pair in pairs.pairs), np.int64)
    labels = label_numbers(pairs)
    distinct, pair_numbers = np.unique(hashes["pairs"], return_inverse=True)
    labels_per_pair = np.bincount(np.unique(pair_numbers * 64 + labels) // 64)  # a set has fewer than 64 labels
    return Profile(
        name=name,
        pairs=len(pairs),
        labels={pairs.names[label]: count for label, count in pairs.label_counts.items()},
        skipped=pairs.skipped,
        notes=pairs.notes,
        words=(int(np.median(words)), int(np.percentile(words, 95)), int(words.max())),
        marked=sum(texts != (strip_marks(texts[0]), strip_marks(texts[1])) for texts in pairs.texts),
        duplicates=len(pairs) - len(distinct),
        conflicts=int((labels_per_pair > 1).sum()),
        by_row_order=_row_order_accuracy(labels),
        leaks=pairs.leaks,
        agreement=agreement(pairs.tallies),
        unmatched=unmatched,
    )


def _row_order_accuracy(labels: np.ndarray) -> float | None:
    """Return the accuracy of predicting labels from row order alone, or None if it is not suspiciously high.

    The previous row's label predicts sorted labels, and the row number modulo 2 to 6 predicts labels that cycle. The
    accuracy is suspicious if it removes over 60% of the majority label's errors. `labels` has the shape [rows].
    """
    majority = np.bincount(labels).max() / len(labels)
    if len(labels) < 30 or majority == 1:
        return None
    clues = [np.roll(labels, 1), *(np.arange(len(labels)) % period for period in range(2, 7))]
    n_correct = max(np.bincount(clue * 64 + labels, minlength=64 * 64).reshape(64, 64).max(1).sum() for clue in clues)
    accuracy = float(n_correct / len(labels))
    return accuracy if accuracy - majority > 0.6 * (1 - majority) else None


def _one_sided_baselines(splits: dict[str, PairSet]) -> list[OneSided]:
    """Fit premise-only and hypothesis-only bag-of-words models on the first set, and score them on the other sets.

    If there is only one set, about a fifth of it is held out for scoring, with each group kept on one side.
    """
    if len(splits) == 1:
        ((name, pairs),) = splits.items()
        if len(pairs) < 50 or len({pair.group for pair in pairs.pairs[:MAX_ONE_SIDED_PAIRS]}) < 5:
            return []
        pairs = sample(pairs, MAX_ONE_SIDED_PAIRS, 0)
        rest, held_out = split_off(pairs, len(pairs) // 5, 0)
        splits = {f"4/5 of {name}": rest, f"1/5 of {name}": held_out}
    if not splits:
        return []
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    (fitted_on, train), *others = (
        (name, sample(pairs, MAX_ONE_SIDED_PAIRS, 0).stripped()) for name, pairs in splits.items()
    )
    if len(train.labels) < 2:
        return []

    def inputs_and_labels(pairs: PairSet, side: str) -> tuple[list[str], list[str | None]]:
        return [getattr(pair, side) for pair in pairs.pairs], [pair.label for pair in pairs.pairs]

    def accuracies(side: str) -> list[float]:
        model = make_pipeline(
            CountVectorizer(binary=True, tokenizer=bag_of_words, token_pattern=None), LogisticRegression(max_iter=200)
        )
        with ignoring_warnings():
            model.fit(*inputs_and_labels(train, side))
        return [float(model.score(*inputs_and_labels(pairs, side))) for _, pairs in others]

    return [
        OneSided(fitted_on, name, premise, hypothesis, max(pairs.label_counts.values()) / len(pairs))
        for (name, pairs), premise, hypothesis in zip(
            others, accuracies("premise"), accuracies("hypothesis"), strict=True
        )
    ]
