"""The record of the pairs that trained or selected a study's models. It holds no text, group or label."""

from collections.abc import Mapping
from itertools import compress
from typing import Annotated, Any, Self

from pydantic import PlainSerializer, PlainValidator

from nlichain.search.study.records import Stored
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.data.fingerprints import Fingerprints, fingerprints_of
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.migrations.studies import STUDY_FORMAT


def _encoded(fingerprints: Fingerprints) -> dict[str, str]:
    text = fingerprints.encoded()
    return {"checksum": digest(text), "base64": text}


def _decoded(stored: Any) -> Fingerprints:
    if isinstance(stored, Fingerprints):
        return stored
    if digest(stored["base64"]) != stored["checksum"]:
        raise ValueError("the checksum differs")
    return Fingerprints.decoded(stored["base64"])


class SeenPairs(Stored):
    """seen.json: the fingerprints of every pair that has been in a study's train, dev or intermediate sets.

    Attributes:
        sets: A hash of the text of each set that is included, so that a large set is fingerprinted only once.
        test_ids: The ids of the test pairs that are among these pairs. No test score counts them.
        dev_ids: The ids of the dev pairs that trained the model which predicts them.
        is_complete: False if the intermediate sets could not be read when the record was made.
        fingerprints: The pairs.
    """

    format: int = STUDY_FORMAT
    sets: tuple[str, ...]
    test_ids: tuple[str, ...]
    dev_ids: tuple[str, ...] = ()
    is_complete: bool = True
    fingerprints: Annotated[Fingerprints, PlainValidator(_decoded), PlainSerializer(_encoded)]

    @classmethod
    def empty(cls) -> Self:
        return cls(sets=(), test_ids=(), fingerprints=Fingerprints())

    def including(self, sets: Mapping[str, PairSet | Fingerprints], test: PairSet | None) -> Self:
        """Return a copy that also has the pairs of `sets`, which are keyed by a hash of their content.

        Its `test_ids` are those of the test split `test`.
        """
        new = {
            key: pairs.values if isinstance(pairs, Fingerprints) else fingerprints_of(pairs.texts)
            for key, pairs in sets.items()
            if key not in self.sets
        }
        fingerprints = Fingerprints(self.fingerprints.values, *new.values()) if new else self.fingerprints
        test_ids = ids_among(fingerprints, test) if test else ()
        return self.replace(sets=(*self.sets, *new), test_ids=test_ids, fingerprints=fingerprints)


def ids_among(fingerprints: Fingerprints, pairs: PairSet) -> tuple[str, ...]:
    """Return the ids of those of `pairs` that have one of these fingerprints."""
    return tuple(pair.id for pair in compress(pairs.pairs, fingerprints.contains(pairs.texts)))
