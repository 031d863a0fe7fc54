"""The record of the pairs that trained or selected a study's models. It holds no text, group or label."""

from collections.abc import Mapping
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
        fingerprints: The pairs.
    """

    format: int = STUDY_FORMAT
    sets: tuple[str, ...]
    test_ids: tuple[str, ...]
    fingerprints: Annotated[Fingerprints, PlainValidator(_decoded), PlainSerializer(_encoded)]

    @classmethod
    def empty(cls) -> Self:
        return cls(sets=(), test_ids=(), fingerprints=Fingerprints())

    def including(self, sets: Mapping[str, PairSet], test: PairSet | None) -> Self:
        """Return a copy that also has the pairs of `sets`, which are keyed by their `text_digest`.

        Its `test_ids` are those of the test split `test`.
        """
        new = {key: fingerprints_of(pairs.texts) for key, pairs in sets.items() if key not in self.sets}
        fingerprints = Fingerprints(self.fingerprints.values, *new.values()) if new else self.fingerprints
        marked = zip(test.pairs, fingerprints.contains(test.texts), strict=True) if test else ()
        test_ids = tuple(pair.id for pair, is_seen in marked if is_seen)
        return self.replace(sets=(*self.sets, *new), test_ids=test_ids, fingerprints=fingerprints)
