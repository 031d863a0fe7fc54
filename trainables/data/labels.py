"""What label names mean. Labels match across sets by meaning, never by position."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

ENTAILMENT, NEUTRAL, CONTRADICTION, NOT_ENTAILMENT = "entailment", "neutral", "contradiction", "not_entailment"
SYNONYMS = {
    ENTAILMENT: ("entails", "entailed", "supports", "support", "supported"),
    NEUTRAL: ("not_enough_info",),
    CONTRADICTION: ("contradicts", "refutes", "refute", "refuted"),
    NOT_ENTAILMENT: ("non_entailment", "not_entailed", "no_entailment"),
}
MEANINGS = {name: meaning for meaning, names in SYNONYMS.items() for name in (meaning, *names)}
NO_LABEL = frozenset({"", "-", "-1"})


def label_name(cell: str) -> str:
    """A label as typed, in lower case. Spreadsheets and pandas turn 1 into 1.0."""
    name = " ".join(unicodedata.normalize("NFKC", cell).lower().split()).rstrip(".")
    return re.sub(r"^(-?\d+)\.0+$", r"\1", name)


def is_number(name: str) -> bool:
    return re.fullmatch(r"-?\d+", name) is not None


def meaning_of(name: str, mapping: Mapping[str, str]) -> str:
    name = mapping.get(name, name)
    return MEANINGS.get(re.sub(r"[ -]", "_", name), name)


def display_names(seen: Mapping[str, str], mapping: Mapping[str, str]) -> dict[str, str]:
    """Meaning -> the name to show: the user's own, unless that is a number or one of several."""
    names: dict[str, set[str]] = {}
    for name, meaning in seen.items():
        names.setdefault(meaning, set()).add(mapping.get(name, name) if is_number(name) else name)
    return {meaning: min(own) if len(own) == 1 else meaning for meaning, own in sorted(names.items())}


def project(source: Sequence[str], target: Sequence[str]) -> tuple[int, ...] | None:
    """For each source label the target label that it counts as, or None where the two sets do not correspond."""
    merged = [NOT_ENTAILMENT if name in (NEUTRAL, CONTRADICTION) and name not in target else name for name in source]
    return tuple(target.index(name) for name in merged) if set(merged) == set(target) else None


def match_head(head: Sequence[str], labels: Sequence[str]) -> tuple[int | None, ...] | None:
    """For each output of a head the label that it counts as, None for one left out; or None where it does not fit."""
    if set(labels) == {ENTAILMENT, CONTRADICTION} and set(head) == {ENTAILMENT, NEUTRAL, CONTRADICTION}:
        return tuple(None if name == NEUTRAL else labels.index(name) for name in head)
    return project(head, labels) or None
