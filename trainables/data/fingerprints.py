"""Fingerprints, which recognise a pair without keeping its text.

Studies and exports store them, so `normalised` and `fingerprints_of` must never change their results.
"""

import base64
import hashlib
import re
import string
from collections.abc import Iterable
from functools import lru_cache
from typing import Self

import numpy as np

from nlichain.trainables.data.preprocessing import clean_text, strip_marks

_IGNORED = "".join(mark for mark in string.punctuation + string.whitespace if mark not in "<>=+%^~").encode()
_MEANINGFUL_PUNCTUATION = re.compile(
    rb"""[-.,/:\d] (?:
        (?<=\d) (?=\s+\d)                   # 1 1/2
      | (?<=\d\D) (?=\d) (?!(?<=,)(?<!\b0,)\d\d\d\b)  # 2.5, 0,125, 120/80 and 1-2, but not 1,000
      | (?<=\d[ ]\D) (?=[ ]\d)              # 2 . 5, as a tokenizer writes it
      | (?<=[-.]) (?<![\w.-].) (?=\d)       # -5 and .5
      | (?<=[\w(]-) (?![\w-])               # HER2-, ER-/PR- and (-)
      | (?<=-) (?<!\w.) (?=ve\b)            # -ve
    )""",
    re.VERBOSE,
)
# Meaningful punctuation is replaced with control bytes, which survive when `_IGNORED` is deleted.
_PLACEHOLDERS = {mark.encode(): bytes([number]) for number, mark in enumerate("-.,/:", 1)}
# Full-width forms and dashes become ASCII. Other spaces, typographic quotes and ideographic punctuation become spaces.
_TO_ASCII = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
    | dict.fromkeys((*range(0x2010, 0x2016), 0x2212), ord("-"))
    | dict.fromkeys((*range(0x2000, 0x200C), *map(ord, "\xa0\u202f\u205f\u3000")), ord(" "))
    | dict.fromkeys(map(ord, "、。｡､・「」『』《》〈〉【】“”„‘’‚«»´…។။་།"), ord(" "))
    | dict.fromkeys(map(ord, "\xad\u2060\ufeff"))  # a soft hyphen and two other invisible characters are deleted
)
_DTYPE = np.dtype(">u8")


def normalised(text: str) -> bytes:
    """Return a text without its case, white space, de-identification marks and most punctuation.

    Signs and punctuation inside numbers are kept, because they change the meaning of a dose or a test result.
    """
    if not text.isascii():
        text = text.translate(_TO_ASCII)
    protected = _MEANINGFUL_PUNCTUATION.sub(
        lambda mark: _PLACEHOLDERS.get(mark[0], mark[0] + b"\0"),
        strip_marks(clean_text(text)).lower().encode(errors="replace"),
    )
    return protected.translate(None, _IGNORED)


def fingerprints_of(texts: Iterable[tuple[str, str]]) -> np.ndarray:
    """Return a 64-bit hash of each (premise, hypothesis), as an array [pairs]. It ignores what `normalised` removes."""
    premise_of = lru_cache(maxsize=4096)(normalised)  # most premises repeat
    hashes = (hashlib.sha256(premise_of(premise) + b"\t" + normalised(hypothesis)) for premise, hypothesis in texts)
    return np.frombuffer(b"".join(state.digest()[:8] for state in hashes), _DTYPE).astype(np.uint64)


class Fingerprints:
    """A set of pairs that is known only by their fingerprints, such as the pairs that trained or selected a model."""

    def __init__(self, *arrays: np.ndarray) -> None:
        """Make the union of arrays that `fingerprints_of` returned."""
        self.values = np.unique(np.concatenate([np.empty(0, np.uint64), *arrays]))

    def __len__(self) -> int:
        return len(self.values)

    def contains(self, texts: Iterable[tuple[str, str]]) -> np.ndarray:
        """Return whether each (premise, hypothesis) is in the set, as an array [pairs]."""
        wanted = fingerprints_of(texts)
        return np.searchsorted(self.values, wanted, "right") > np.searchsorted(self.values, wanted)

    def encoded(self) -> str:
        """Return the sorted fingerprints, of eight bytes each, in Base64."""
        return base64.b64encode(self.values.astype(_DTYPE).tobytes()).decode()

    @classmethod
    def decoded(cls, text: str) -> Self:
        """Return the set that `encoded` wrote. Raise `ValueError` if the text is damaged."""
        return cls(np.frombuffer(base64.b64decode(text, validate=True), _DTYPE).astype(np.uint64))
