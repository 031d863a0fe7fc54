"""What `prompt` and `curve` store: the labels that prompted and fine-tuned models predicted."""

import numpy as np
from pydantic import Field

from nlichain.search.config.schema import Study
from nlichain.search.study.data.corpus import Corpus
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.records import FORMAT, Stored
from nlichain.trainables.common.hashing import derive_seed

PROMPTED, FINE_TUNED = "prompting/results.json", "curve-results.json"
UNPARSED = -1
_STORED_NAME = "guesses"


class Answered(Stored):
    """One way of asking, on one split. Counts are totals over the repeats."""

    # By repeat, then by row of the sample.
    predictions: list[list[int]] = Field(validation_alias=_STORED_NAME, serialization_alias=_STORED_NAME)
    unparsed: dict[str, int]  # by reason
    prompt_tokens: int | None
    completion_tokens: int | None
    cost: float | None
    seconds: float


class Variant(Stored):
    model: str
    shots: int
    chain_of_thought: bool
    aligned_answers: bool
    adapted: list[str] = []
    splits: dict[str, Answered] = {}

    @property
    def style(self) -> str:
        extras = [name for name, on in (("reasoning", self.chain_of_thought), ("aligned", self.aligned_answers)) if on]
        return ", ".join([f"{self.shots}-shot", *extras])


class Results(Stored):
    format: int = FORMAT
    test: str | None  # the manifest's hash when these were made: results on another test split are left out
    split: str  # the one reported
    rows: dict[str, list[int]]  # the sample of each split


class Prompted(Results):
    variants: list[Variant]


class FineTuned(Results):
    # By trial, for every row of the reported split. Those that a fold's dev lacks are UNPARSED.
    predictions: dict[str, list[int]] = Field(validation_alias=_STORED_NAME, serialization_alias=_STORED_NAME)


def sampled_rows(study: Study, corpus: Corpus) -> dict[str, list[int]]:
    """By split, the rows on which both sides are scored."""
    limit, seed = study.prompting.limit if study.prompting else None, derive_seed(study.seed, "limit")
    return {
        split: sorted(np.random.default_rng(seed).permutation(corpus.hold_out_rows(split))[:limit].tolist())
        for split in corpus.scored
    }


def stored_results(directory: StudyDirectory) -> tuple[Prompted | None, FineTuned | None]:
    def remedy(command: str) -> str:
        return f"Delete it: `nlichain {command}` then makes it again from what is stored."

    return directory.read(Prompted, PROMPTED, remedy("prompt")), directory.read(FineTuned, FINE_TUNED, remedy("curve"))
