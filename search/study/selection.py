"""selection.json: the choice that `export` ships, and the flags that made it."""

import shlex
from typing import Self

from nlichain.ensembling.selection.greedy import GreedyPath
from nlichain.ensembling.selection.operators import Ensemble
from nlichain.ensembling.selection.selector import Options, Selection
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.records import FORMAT, TRIAL_ID, Stored

SELECTION = "selection.json"


class SelectionRecord(Stored):
    format: int = FORMAT
    options: Options
    single: str
    ensemble: Ensemble
    temperature: float
    paths: tuple[GreedyPath, ...]
    pool: tuple[str, ...]  # the models that it chose from

    @classmethod
    def of(cls, selection: Selection) -> Self:
        return cls(options=selection.options, **vars(selection.choice))

    @property
    def trials(self) -> set[str]:
        """The pool, without other tools' models."""
        return set(filter(TRIAL_ID.fullmatch, self.pool))


def stored_selection(directory: StudyDirectory) -> SelectionRecord | None:
    remedy = f"`nlichain select {shlex.quote(directory.store.url)}` makes it again."
    return directory.read(SelectionRecord, SELECTION, remedy)
