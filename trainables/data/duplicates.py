"""Hashes under which near-identical texts are equal, for finding duplicates and overlaps.

Case, white space, de-identification marks and most punctuation are ignored. Signs and punctuation inside numbers are
kept, because they change the meaning of a dose or a test result.
"""

import re
import string

import numpy as np

from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.preprocessing import strip_marks

_SIGNS = "<>=+%^~"
_IGNORED = "".join(mark for mark in string.punctuation + string.whitespace if mark not in _SIGNS).encode()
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


def _placeholder(mark: re.Match[bytes]) -> bytes:
    return _PLACEHOLDERS.get(mark[0]) or mark[0] + b"\0"


def _text_hash(text: str) -> int:
    protected = _MEANINGFUL_PUNCTUATION.sub(_placeholder, strip_marks(text).lower().encode())
    return hash(protected.translate(None, _IGNORED))


class RowHashes:
    """The hashes of each row's premise, hypothesis, pair and group, as int64 arrays of the shape [rows].

    `groups` is None if the set is grouped by premise. The hashes differ between processes, so they cannot be stored.
    """

    def __init__(self, pairs: PairSet) -> None:
        premises = {text: _text_hash(text) for text in {pair.premise for pair in pairs.pairs}}  # most premises repeat
        self.premises = np.fromiter((premises[pair.premise] for pair in pairs.pairs), np.int64)
        self.hypotheses = np.fromiter((_text_hash(pair.hypothesis) for pair in pairs.pairs), np.int64)
        self.pairs = self.premises * 31 + self.hypotheses
        has_groups = any(pair.group != pair.premise for pair in pairs.pairs)
        self.groups = np.fromiter((hash(pair.group) for pair in pairs.pairs), np.int64) if has_groups else None
