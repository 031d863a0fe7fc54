"""When two texts count as the same. Copies differ in case, spaces and punctuation, but doses and signs matter."""

import re
import string

import numpy as np

from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.preprocessing import strip_marks

_SIGNS = "<>=+%^~"
_NOISE = "".join(mark for mark in string.punctuation + string.whitespace if mark not in _SIGNS).encode()
_MEANINGFUL = re.compile(
    rb"""[-.,/:\d] (?:
        (?<=\d) (?=\s+\d)                   # 1 1/2
      | (?<=\d\D) (?=\d) (?!(?<=,)(?<!\b0,)\d\d\d\b)  # 2.5, 0,125, 120/80 and 1-2, but not 1,000
      | (?<=\d[ ]\D) (?=[ ]\d)              # the same, from a tokenizer
      | (?<=[-.]) (?<![\w.-].) (?=\d)       # -5 and .5
      | (?<=[\w(]-) (?![\w-])               # HER2-, ER-/PR- and (-)
      | (?<=-) (?<!\w.) (?=ve\b)            # -ve
    )""",
    re.VERBOSE,
)
_KEPT = {mark.encode(): bytes([at]) for at, mark in enumerate("-.,/:", 1)}  # as bytes that are not noise


def _kept(mark: re.Match[bytes]) -> bytes:
    return _KEPT.get(mark[0]) or mark[0] + b"\0"


def _key(text: str) -> int:
    return hash(_MEANINGFUL.sub(_kept, strip_marks(text).lower().encode()).translate(None, _NOISE))


class Keys:
    """Hashes of each row's texts and group."""

    def __init__(self, pairs: PairSet) -> None:
        premises = {text: _key(text) for text in {pair.premise for pair in pairs.pairs}}  # most stand several times
        self.premises = np.fromiter((premises[pair.premise] for pair in pairs.pairs), np.int64)
        self.hypotheses = np.fromiter((_key(pair.hypothesis) for pair in pairs.pairs), np.int64)
        self.pairs = self.premises * 31 + self.hypotheses
        grouped = any(pair.group != pair.premise for pair in pairs.pairs)
        self.groups = np.fromiter((hash(pair.group) for pair in pairs.pairs), np.int64) if grouped else None
