"""Kinds of pair on which errors are counted, found by stated rules."""

import re

from nlichain.trainables.data.pairs import PairSet

RULES = {
    "numbers": ("a digit", re.compile(r"\d")),
    "abbreviations": (
        "a word of two to six capitals, as in COPD, or single letters around a slash, as in s/p",
        re.compile(r"\b[A-Z][A-Z0-9]{1,5}s?\b|\b[a-zA-Z]/[a-zA-Z]\b"),
    ),
    "negation": (
        "no, not, n't, never, none, nobody, nothing, neither, nor, cannot, without, deny, negative or absent",
        re.compile(
            r"\b(?:no|not|never|none|nobody|nothing|neither|nor|cannot|without|den(?:y|ies|ied)|negative|absent)\b"
            r"|n['’]t\b",
            re.IGNORECASE,
        ),
    ),
}


def features(pairs: PairSet) -> dict[str, list[int]]:
    """For each rule, the rows where either side matches it, once de-identification marks are gone."""
    texts = [f"{pair.premise}\n{pair.hypothesis}" for pair in pairs.stripped().pairs]
    return {name: [row for row, text in enumerate(texts) if rule.search(text)] for name, (_, rule) in RULES.items()}
