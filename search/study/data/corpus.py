"""A study's pairs: its target splits and its intermediate sets."""

import shlex
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from nlichain.search.config.files import Split, paths_of, where_of
from nlichain.search.config.schema import Study, Target
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.data.audit import across_folds
from nlichain.trainables.data.folds import assign_folds
from nlichain.trainables.data.formats.sources import DataSource
from nlichain.trainables.data.labels import LATER_NAMES, LETTERS, spelling
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.preprocessing import Preprocessing
from nlichain.trainables.data.reading.reader import read_pairs, require_labels, with_unique_ids
from nlichain.trainables.data.splitting import nested_order, sample, split_off, split_stratified

OVERLAP_COLUMN = "rouge1"  # written by convert-qa
FEWEST_PAIRS, FEWEST_OF_A_LABEL = 15, 3  # to split by label
UNEVEN = 1.5  # times too large or too small, from which a split or a fold is worth a warning


@dataclass(frozen=True)
class Corpus:
    """With folds, dev is all of train: each pair is scored by the model that did not train on it."""

    train: PairSet
    dev: PairSet
    test: PairSet | None
    intermediates: dict[str, PairSet]
    folds: tuple[int, ...] = ()  # of each row
    warnings: tuple[str, ...] = ()  # about how it was split
    set_aside: float | None = None  # the share that was once its test split, and is no longer used

    @property
    def labels(self) -> tuple[str, ...]:
        return self.train.labels

    @property
    def label_names(self) -> list[str]:
        return [self.train.names[label] for label in self.labels]

    @property
    def splits(self) -> dict[str, PairSet]:
        return {"train": self.train, "dev": self.dev} | ({"test": self.test} if self.test else {})

    @property
    def distinct_splits(self) -> dict[str, PairSet]:
        return {name: pairs for name, pairs in self.splits.items() if not (self.folds and name == "dev")}

    @property
    def scored(self) -> dict[str, PairSet]:
        return {name: pairs for name, pairs in self.splits.items() if name != "train"}

    @cached_property
    def dev_key(self) -> str:
        return digest([self.dev.digest, [pair.id for pair in self.dev.pairs], self.dev.group_numbers()])

    @cached_property
    def test_key(self) -> str | None:
        """Of its ids and text, and not of its labels."""
        return digest([self.test.text_digest, [pair.id for pair in self.test.pairs]]) if self.test else None

    @property
    def reported(self) -> str:
        """The split on which prompted and fine-tuned models are compared."""
        return "test" if self.test and self.test.labelled else "dev"

    def rows_in(self, fold: int) -> list[int]:
        return [row for row, own in enumerate(self.folds) if own == fold]

    @cached_property
    def by_fold(self) -> tuple["Corpus", ...]:
        """For each fold, the corpus that holds it out as dev."""

        def without(fold: int) -> Corpus:
            train = self.train.take(row for row, own in enumerate(self.folds) if own != fold)
            return replace(self, train=train, dev=self.dev.take(self.rows_in(fold)), folds=())

        return tuple(map(without, sorted(set(self.folds))))

    @property
    def hold_out(self) -> "Corpus":
        """For `curve` and `prompt`, which need a dev that train lacks: with folds, the first."""
        return self.by_fold[0] if self.folds else self

    def hold_out_rows(self, split: str) -> list[int]:
        """The rows of a split that `hold_out` has in it."""
        return self.rows_in(0) if self.folds and split == "dev" else list(range(len(self.splits[split])))

    def preprocessed(self, preprocessing: Preprocessing) -> "Corpus":
        intermediates = {name: pairs.preprocessed(preprocessing) for name, pairs in self.intermediates.items()}
        train, dev = self.train.preprocessed(preprocessing), self.dev.preprocessed(preprocessing)
        test = self.test and self.test.preprocessed(preprocessing)
        return replace(self, train=train, dev=dev, test=test, intermediates=intermediates)


def read_target(
    study: Study, keep: tuple[str, ...] = (), set_aside: float | None = None, literal: bool = False
) -> Corpus:
    """The target's splits, marks and all. A pair's `extra` holds the columns in `keep`, then its ROUGE-1.

    `set_aside` is cut from train as a test split would be, and dropped. `literal` is for a study folder from before
    `LATER_NAMES` had meanings.
    """
    target = study.target
    layout = replace(target.layout, keep=(*keep, OVERLAP_COLUMN), literal=LATER_NAMES if literal else None)
    whole = read_pairs(target.train_paths, layout)
    require_labels(whole, "target")

    def read_split(
        split: Split | None, optional: tuple[str, ...] = (), label_file: DataSource | None = None
    ) -> PairSet | None:
        """Its labels are read as train's were, and its rows are picked by its own `where`."""
        names = layout.literal or frozenset(map(spelling, whole.labels))
        own = replace(layout, optional=optional, where=where_of(split), watch=tuple(layout.where), literal=names)
        return read_pairs(paths, own, label_file) if (paths := paths_of(split)) else None

    dev = read_split(target.dev)
    if dev and target.folds:  # before test is cut, which takes its groups from both
        whole = _joined(whole, dev)
    splits = _cut(whole, target, ({"test": set_aside} if set_aside else {}) | target.fractions, study.seed)
    train, warnings = _limited(splits.pop("train"), target.limit, study.seed), _kept_literal(whole) if literal else []
    if set_aside:
        warnings.append(
            f"the {len(splits.pop('test')):,} pairs that `target.test: {set_aside:g}` held out stay unused, since the "
            "trials trained without them. A new --out would train on them"
        )
    warnings += [
        f"whole groups give {name} {len(splits[name]) / len(whole):.1%} of the pairs ({len(splits[name]):,}), where "
        f"`target.{name}` asks for {share:.0%}. Give it as a file, or group by a column with smaller groups"
        for name, share in target.fractions.items()
        if _is_off(len(splits[name]), share * len(whole))
    ]
    if test := read_split(target.test, ("group",), target.test_labels):  # it may come from elsewhere, and lack groups
        splits["test"] = test
    if target.folds:
        splits["dev"] = train = with_unique_ids(train)
    elif dev:
        splits["dev"] = dev
    _require_two_labels(train)
    for name, pairs in splits.items():
        if name == "dev" or pairs.labelled:
            require_labels(pairs, "target")
        if unknown := [pairs.names[label] for label in pairs.labels if label not in train.labels]:
            raise InputError(
                f"{pairs.source}: the {name} split has the label '{unknown[0]}', which train lacks (train has "
                f"{', '.join(train.names[label] for label in train.labels)}). Add such pairs to train, or say what it "
                "means with `target.labels:`."
            )
    test = splits.get("test")
    corpus = Corpus(train, with_unique_ids(splits["dev"]), test and with_unique_ids(test), {})
    corpus = replace(corpus, warnings=tuple(warnings), set_aside=set_aside)
    return _with_folds(corpus, target.folds, target.limit, study.seed) if target.folds else corpus


def _cut(pairs: PairSet, target: Target, fractions: dict[str, float], seed: int) -> dict[str, PairSet]:
    """Train, and the splits that are fractions of it."""
    splits = {"train": pairs}
    if target.stratify and fractions:
        _require_splittable(pairs, len(fractions) + 1 + bool(target.folds))
    for name, share in fractions.items():
        if (size := round(share * len(pairs))) == 0:
            raise InputError(f"`target.{name}`: {share} of {len(pairs)} pairs is an empty split. Raise the fraction.")
        if target.stratify:
            spare = 2 if name == "test" and ("dev" in fractions or target.folds) else 1
            splits["train"], part = split_stratified(splits["train"], size, seed, spare)
        else:
            splits["train"], part = split_off(splits["train"], size, seed)
        if not part.pairs:
            raise InputError(
                f"{pairs.source}: no group can go to {name} without taking a label away from train. "
                "Label pairs from more groups, or group by another column."
            )
        splits[name] = replace(part, skipped={}, notes=(), leaks=(), tallies={})
    return splits


def _limited(train: PairSet, limit: int | None, seed: int) -> PairSet:
    """Stratified, since dev may hold no label that train lacks. A smaller limit's pairs are among a larger one's."""
    if limit is None or limit >= len(train):
        return train
    if limit < len(train.labels):
        raise InputError(f"`target.limit`: {limit} pairs cannot hold all {len(train.labels)} labels. Raise it.")
    return train.take(sorted(nested_order([pair.label for pair in train.pairs], seed)[:limit]))


def _joined(train: PairSet, dev: PairSet) -> PairSet:
    """Dev keeps its ids, as it would without folds."""
    require_labels(dev, "target")
    if not {pair.id for pair in dev.pairs}.isdisjoint(pair.id for pair in train.pairs):
        train = replace(train, pairs=[pair._replace(id=f"train-{pair.id}") for pair in train.pairs])
    return PairSet(
        train.source,
        train.pairs + dev.pairs,
        dev.names | train.names,
        dict(Counter(train.skipped) + Counter(dev.skipped)),
        train.notes + dev.notes,
        train.leaks + dev.leaks,
        Counter(train.tallies) + Counter(dev.tallies),
    )


def _kept_literal(pairs: PairSet) -> list[str]:
    """Names that may rightly be classes of their own are left out."""
    return [
        f"the label '{label}' stays a class of its own, as when this study began. A new --out would read it as "
        "nlichain's docs/data.md says"
        for label in pairs.labels
        if spelling(label) in LATER_NAMES - {*LETTERS, "none"}
    ]


def _is_off(size: float, wanted: float) -> bool:
    return not wanted / UNEVEN - 1 <= size <= wanted * UNEVEN + 1


def _with_folds(corpus: Corpus, count: int, limit: int | None, seed: int) -> Corpus:
    outside = " outside test" * (corpus.test is not None and corpus.test.source == corpus.train.source)
    within = " within `target.limit`" * (limit == len(corpus.train))
    folds = assign_folds(replace(corpus.train, source=corpus.train.source + outside + within), count, seed)
    sizes, warnings = sorted(Counter(folds).values()), corpus.warnings
    if any(_is_off(size, len(folds) / count) for size in sizes):
        warnings += (f"whole groups make the folds uneven: they hold from {sizes[0]:,} to {sizes[-1]:,} pairs",)
    return replace(corpus, folds=folds, warnings=(*warnings, *across_folds(corpus.train, folds)))


def read_corpus(study: Study, keep: tuple[str, ...] = (), literal: bool = False) -> Corpus:
    """The target, and the intermediate sets that some chain uses."""
    corpus, intermediates = read_target(study, keep, literal=literal), {}
    for name, source in study.used_intermediates.items():
        pairs = read_pairs(source.train_paths, replace(source.layout, literal=LATER_NAMES if literal else None))
        require_labels(pairs, f"intermediates.{name}")
        intermediates[name] = sample(pairs, source.limit, study.seed)
        _require_two_labels(intermediates[name])
    return replace(corpus, intermediates=intermediates)


def overlaps(pairs: PairSet) -> list[float] | None:
    """Each pair's ROUGE-1, where `convert-qa` wrote it."""
    try:
        return [float(pair.extra[-1]) for pair in pairs.pairs]
    except (ValueError, IndexError):
        return None


def _require_two_labels(pairs: PairSet) -> None:
    if len(pairs.labels) < 2:
        raise InputError(f"{pairs.source}: every training pair has the same label. Training needs at least two.")


def _require_splittable(pairs: PairSet, parts: int) -> None:
    _require_two_labels(pairs)
    if len(pairs) < FEWEST_PAIRS:
        raise InputError(
            f"{pairs.source}: its {len(pairs)} labelled pairs are too few to split. That takes at least "
            f"{FEWEST_PAIRS}, with {FEWEST_OF_A_LABEL} of each label, and scores mean little below a few hundred. "
            "Label more."
        )
    for label, count in pairs.label_counts.items():
        name, groups = pairs.names[label], len({pair.group for pair in pairs.pairs if pair.label == label})
        if count < FEWEST_OF_A_LABEL:
            raise InputError(
                f"{pairs.source}: the label '{name}' has only {count} of the {FEWEST_OF_A_LABEL} pairs that a split "
                "needs of each. Label more, remove those rows, or if it is a slip, say what it means with "
                f"`target.labels:` (on the command line, --label {shlex.quote(f'{name}=LABEL')})."
            )
        if groups < parts:
            raise InputError(
                f"{pairs.source}: the label '{name}' occurs in {groups} of the {parts} groups that a split needs, "
                "since a group (a patient, or else a premise) stays whole. Label pairs from more groups, or name "
                "another column with `target.columns: {group: NAME}` (on the command line, --column group=NAME)."
            )
