"""The meanings of label names. Labels are matched between sets and models by meaning, never by position.

A label's name is what the file says, such as `supports`. Its meaning is the canonical name, such as `entailment`. A
name that is not a known synonym is its own meaning. In this module, `mapping` is the user's `labels:`, which maps
names to other names or to meanings.
"""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

ENTAILMENT = "entailment"
NEUTRAL = "neutral"
CONTRADICTION = "contradiction"
NOT_ENTAILMENT = "not_entailment"
SYNONYMS = {
    ENTAILMENT: ("entails", "entailed", "supports", "support", "supported"),
    NEUTRAL: ("not_enough_info",),
    CONTRADICTION: ("contradicts", "refutes", "refute", "refuted"),
    NOT_ENTAILMENT: ("non_entailment", "not_entailed", "no_entailment"),
}
MEANINGS = {name: meaning for meaning, names in SYNONYMS.items() for name in (meaning, *names)}
NO_LABEL = frozenset({"", "-", "-1"})
# The spellings below are normally synonyms or missing values. A set or a model may use one of them for a different
# class, so a caller can list any of them in `own_classes` to keep it as a class of its own.
LETTERS = {"e": ENTAILMENT, "n": NEUTRAL, "c": CONTRADICTION}
OVERRIDABLE_SYNONYMS = {
    **LETTERS,
    "entail": ENTAILMENT,
    **dict.fromkeys(
        ("nei", "noinfo", "notenoughinfo", "not_enough_information", "notmentioned", "not_mentioned"), NEUTRAL
    ),
    **dict.fromkeys(("contradictory", "contradict", "contradicted"), CONTRADICTION),
    **dict.fromkeys(("not_entails", "not_entail", "notentailment", "nonentailment"), NOT_ENTAILMENT),
}
MISSING = frozenset(
    {"na", "n/a", "n.a", "<na>", "nan", "null", "(null)", "none", "\\n", "?", "__", "–", "—"}
    | {"#n/a", "#na", "#nv", "#value!", "#ref!", "#name?", "#div/0!", "#num!", "#null!"}
)
OVERRIDABLE_SPELLINGS = frozenset({*OVERRIDABLE_SYNONYMS, *MISSING})
LabelValue = str | bool | float  # a label as the user's table holds it, before it is normalised to a name


def label_name(cell: str) -> str:
    """Normalise a label as it was typed: lower case, single spaces, no final full stop, and `1.0` written as `1`."""
    text = unicodedata.normalize("NFKC", cell).lower().replace("_x000d_", " ").replace("\0", " ")
    return re.sub(
        r"^(-?\d+)\.0+$", r"\1", " ".join(text.split()).rstrip(".")
    )  # spreadsheets and pandas turn 1 into 1.0


def label_value(text: str, is_typed: bool) -> LabelValue:
    """Return a label as its table holds it. `is_typed` says that the table stores it as a boolean or a number."""
    if not is_typed:
        return text.strip()
    return text == "True" if text in ("True", "False") else float(text)


def is_number(name: str) -> bool:
    """Return whether a label name is an integer."""
    return re.fullmatch(r"-?\d+", name) is not None


def is_unnamed(name: str) -> bool:
    """Return whether a class name is only a placeholder, such as `0` or `LABEL_0`."""
    return is_number(re.sub(r"^label[_ ]?", "", name.lower()))


def spelling(name: str) -> str:
    """Return a label name with underscores for its spaces and hyphens, as the tables of synonyms spell it."""
    return re.sub(r"[ -]", "_", name)


def meaning_of(name: str, mapping: Mapping[str, str], own_classes: Collection[str] = ()) -> str:
    """Return a label's standard name, such as `entailment` for `supports`, or the name itself if it has none.

    Args:
        name: A name as `label_name` returns it.
        mapping: The user's `labels:`, which is applied first.
        own_classes: The overridable spellings, such as `n` or `nei`, to keep as classes of their own.
    """
    name = mapping.get(name, name)
    key = spelling(name)
    return MEANINGS.get(key) or (name if key in own_classes else OVERRIDABLE_SYNONYMS.get(key, name))


def is_missing(name: str, mapping: Mapping[str, str], own_classes: Collection[str] = ()) -> bool:
    """Return whether a label name means that the row has no label, as `-` and `na` do.

    A spelling such as `na` is a class instead if it is in `own_classes`, or if `mapping` maps it to itself.
    """
    name = mapping.get(name, name)
    key = spelling(name)
    return name in NO_LABEL or (key in MISSING and key not in own_classes and mapping.get(name) != name)


def infer_own_classes(names: Collection[str], mapping: Mapping[str, str]) -> frozenset[str]:
    """Return the ambiguous label names, such as `n`, that in this set are neither synonyms nor missing values.

    `e`, `n` and `c` are classes of their own if the set has any other single letter: `n` next to `y` is not neutral.
    `none` is a class if the set has other classes and those are not a complete set of NLI labels.
    """
    mapped = {mapping.get(name, name) for name in names}
    letters = {name for name in mapped if len(name) == 1 and name.isalpha()}
    own_classes = set() if letters <= LETTERS.keys() else letters & LETTERS.keys()
    meanings = {meaning_of(name, {}, own_classes) for name in mapped if not is_missing(name, {})}
    is_complete = meanings >= {ENTAILMENT, NEUTRAL, CONTRADICTION} or meanings >= {ENTAILMENT, NOT_ENTAILMENT}
    if "none" in mapped and meanings and not is_complete:
        own_classes.add("none")
    return frozenset(own_classes)


def distinct_meanings(labels: Sequence[str]) -> list[str]:
    """Return the standard name, such as `entailment`, of each of one model's labels.

    If two labels would get the same name, as `neutral` and `nei` would, all ambiguous spellings are kept as
    classes of their own.
    """
    meanings = [meaning_of(label, {}) for label in labels]
    return (
        meanings
        if len(set(meanings)) == len(labels)
        else [meaning_of(label, {}, OVERRIDABLE_SPELLINGS) for label in labels]
    )


def display_names(meaning_by_name: Mapping[str, str], mapping: Mapping[str, str]) -> dict[str, str]:
    """Return the name to show the user, such as `supports`, for each standard label name, such as `entailment`.

    That is the name in the file, or for a number the name that the user's `mapping` gives it. A label with several
    names in the file is shown by its standard name.
    """
    names_by_meaning: dict[str, set[str]] = {}
    for name, meaning in meaning_by_name.items():
        names_by_meaning.setdefault(meaning, set()).add(mapping.get(name, name) if is_number(name) else name)
    return {meaning: min(names) if len(names) == 1 else meaning for meaning, names in sorted(names_by_meaning.items())}


def predicted_values(
    names: Mapping[str, str], values: Mapping[str, LabelValue], mapping: Mapping[str, str]
) -> dict[str, LabelValue]:
    """Return the value that a prediction gives for each label that is not a synonym of a standard label.

    Args:
        names: The result of `display_names`.
        values: The value that the table holds for each name.
        mapping: The user's `labels:` as it was typed. It gives the spelling of a name that the table does not hold.
    """
    written = {label_name(name): name for name in mapping.values()} | dict(values)
    return {
        meaning: written[name]
        for meaning, name in names.items()
        if meaning not in SYNONYMS or meaning_of(name, {}) != meaning
    }


def project(source: Sequence[str], target: Sequence[str]) -> tuple[int, ...] | None:
    """Return the index in `target` of each standard label name in `source`, or None if they do not correspond.

    `neutral` and `contradiction` count as `not_entailment` if the target does not have them.
    """
    merged = [NOT_ENTAILMENT if name in (NEUTRAL, CONTRADICTION) and name not in target else name for name in source]
    return tuple(target.index(name) for name in merged) if set(merged) == set(target) else None


def match_head(head: Sequence[str], labels: Sequence[str]) -> tuple[int | None, ...] | None:
    """Map the outputs of a classification head to a task's labels.

    Args:
        head: The label name of each output.
        labels: The task's standard label names, such as `entailment`.

    Returns:
        The index in `labels` of each output, or None if the head does not fit the task. If the task has only
        entailment and contradiction, the entry for a three-way head's neutral output is None.
    """
    # A name that the task itself uses as a class is not replaced with its synonym.
    head = [name if name in labels else meaning_of(name, {}) for name in head]
    if set(labels) == {ENTAILMENT, CONTRADICTION} and set(head) == {ENTAILMENT, NEUTRAL, CONTRADICTION}:
        return tuple(None if name == NEUTRAL else labels.index(name) for name in head)
    return project(head, labels) or None
