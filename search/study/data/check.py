"""A study's data check. It is stored, so that the report can show it without the pairs."""

from dataclasses import replace

from pydantic import BaseModel

from nlichain.search.study.data.corpus import Corpus
from nlichain.trainables.common.hashing import digest, digest_rows
from nlichain.trainables.data.audit import AUDIT_VERSION, Audit, audit, named_sets
from nlichain.trainables.data.pairs import PairSet


class DataCheck(BaseModel):
    key: str  # a hash of all that the audit was made from
    audit: Audit
    target_key: str = ""  # the same, of the target's splits alone
    cuts: dict[str, dict[str, int]] = {}  # encoder -> set -> pairs
    cuts_key: str = ""

    def warnings(self, leaks: bool = True) -> list[str]:
        found = self.audit.warnings() if leaks else self.audit.remarks()
        for encoder, cuts in self.cuts.items():
            if said := [f"{count} in {name}" for name, count in cuts.items() if count]:
                found.append(f"{encoder}: pairs cut to training.max_length: {', '.join(said)}")
        return found


def _key(sets: dict[str, PairSet]) -> str:
    def of(pairs: PairSet) -> object:
        groups = digest_rows((pair.group,) for pair in pairs.pairs)  # as written: they are compared between sets
        return pairs.digest, groups, pairs.names, pairs.skipped, pairs.notes, pairs.leaks, sorted(pairs.tallies.items())

    return digest([AUDIT_VERSION, [(name, of(pairs)) for name, pairs in sets.items()]])


def check_data(corpus: Corpus, known: DataCheck | None = None) -> DataCheck:
    """The cuts of `known` are carried over as they are: they have a key of their own."""
    splits = corpus.distinct_splits
    target_key = _key(splits)
    key = digest([target_key, _key(named_sets({}, corpus.intermediates))])
    if known is not None and known.key == key:
        return known
    new = DataCheck(key=key, audit=audit(splits, corpus.intermediates, unscored="test"), target_key=target_key)
    return new.model_copy(update={"cuts": known.cuts, "cuts_key": known.cuts_key}) if known else new


def check_target_again(target: Corpus, known: DataCheck) -> DataCheck:
    """For a target whose text is as it was, and whose labels or groups may not be. The intermediates' rows stay."""
    if known.target_key == _key(target.distinct_splits):
        return known
    new, splits = check_data(target), target.distinct_splits
    both = replace(
        new.audit,
        profiles=(*new.audit.profiles, *(each for each in known.audit.profiles if each.name not in splits)),
        overlaps=(*new.audit.overlaps, *(each for each in known.audit.overlaps if each.other not in splits)),
    )
    return known.model_copy(update={"key": "", "audit": both, "target_key": new.target_key})
