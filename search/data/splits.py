"""A study's pairs: its target splits and its intermediate sets."""

import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from nlichain.search.config.schema import Study
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.reader import read_pairs, require_labels, with_unique_ids
from nlichain.trainables.data.splits import sample, split_off, split_stratified

OVERLAP_COLUMN = "rouge1"  # written by convert-qa
FEWEST_PAIRS, FEWEST_OF_A_LABEL = 15, 3  # to split by label


@dataclass(frozen=True)
class Corpus:
    train: PairSet
    dev: PairSet
    test: PairSet | None
    intermediates: dict[str, PairSet]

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

    def cleaned(self, strip: bool) -> "Corpus":
        if not strip:
            return self
        intermediates = {name: pairs.stripped() for name, pairs in self.intermediates.items()}
        return Corpus(self.train.stripped(), self.dev.stripped(), self.test and self.test.stripped(), intermediates)


def read_target(study: Study, keep: tuple[str, ...] = ()) -> Corpus:
    """The target's splits, marks and all. A pair's `extra` holds the columns in `keep`, then its ROUGE-1."""
    target, layout = study.target, replace(study.target.layout, keep=(*keep, OVERLAP_COLUMN))
    train = read_pairs(target.train, layout)
    require_labels(train, "target")
    whole, splits = len(train), {}
    if target.stratify and (cuts := sum(isinstance(source, float) for source in (target.test, target.dev))):
        _require_splittable(train, cuts + 1)
    for name, source in (("test", target.test), ("dev", target.dev)):
        if isinstance(source, Path):
            own = replace(layout, optional=("group",)) if name == "test" else layout  # it may come from elsewhere
            splits[name] = read_pairs(source, own, target.test_labels if name == "test" else None)
        elif source is not None:
            if round(source * whole) == 0:
                raise InputError(f"`target.{name}`: {source} of {whole} pairs is an empty split. Raise the fraction.")
            if target.stratify:
                spare = 2 if name == "test" and isinstance(target.dev, float) else 1
                train, part = split_stratified(train, round(source * whole), study.seed, spare)
            else:
                train, part = split_off(train, round(source * whole), study.seed)
            if not part.pairs:
                raise InputError(
                    f"{train.source}: no group can go to {name} without taking a label away from train. "
                    "Label pairs from more groups, or group by another column."
                )
            splits[name] = replace(part, skipped={}, notes=())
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
    return Corpus(train, with_unique_ids(splits["dev"]), test and with_unique_ids(test), {})


def read_corpus(study: Study, keep: tuple[str, ...] = ()) -> Corpus:
    """The target, and the intermediate sets that some chain uses."""
    corpus, intermediates = read_target(study, keep), {}
    for name in dict.fromkeys(name for chain in study.all_chains for name in chain):
        source = study.intermediates[name]
        pairs = read_pairs(source.train, source.layout)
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
