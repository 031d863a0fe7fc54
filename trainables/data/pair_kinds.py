"""The rules that tag pairs containing numbers, abbreviations or negation, for the report's error analysis."""

import re

from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.words import UNSPACED

# Each kind of pair has a description for the report, and the pattern that detects it.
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
    """Return the rows that contain numbers, abbreviations or negation, by kind. De-identification marks are ignored."""
    # Spaces are put around a script without spaces, so that a word such as COPD is found inside it.
    texts = [UNSPACED.sub(r" \g<0> ", f"{pair.premise}\n{pair.hypothesis}") for pair in pairs.stripped().pairs]
    return {name: [row for row, text in enumerate(texts) if rule.search(text)] for name, (_, rule) in RULES.items()}
