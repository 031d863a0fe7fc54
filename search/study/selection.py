"""selection.json: the ensemble that `export` writes, and the options that selected it."""

import shlex
from typing import Self

from nlichain.ensembling.selection.greedy import GreedyPath
from nlichain.ensembling.selection.operators import Ensemble
from nlichain.ensembling.selection.selector import Options, Selection
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.outputs import SELECTION
from nlichain.search.study.records import TRIAL_ID, Stored
from nlichain.trainables.common.errors import InputError


class SelectionRecord(Stored):
    """A selection as it is stored."""

    format: int = 1
    options: Options
    single: str  # the best single model
    ensemble: Ensemble
    temperature: float
    paths: tuple[GreedyPath, ...]
    pool: tuple[str, ...]  # the candidates that it chose from

    @classmethod
    def of(cls, selection: Selection) -> Self:
        return cls(options=selection.options, **vars(selection.choice))

    @property
    def trials(self) -> set[str]:
        """The ids in the pool that belong to trials and zero-shot models."""
        return set(filter(TRIAL_ID.fullmatch, self.pool))


def stored_selection(directory: StudyDirectory) -> SelectionRecord | None:
    remedy = f"`nlichain select {shlex.quote(directory.store.url)}` writes it again."
    return directory.read(SelectionRecord, SELECTION, remedy)


def require_selection(directory: StudyDirectory) -> SelectionRecord:
    selection = stored_selection(directory)
    if selection is None:
        raise InputError(f"{directory.store.url} has no {SELECTION}. Finish `nlichain run`, or run `nlichain select`.")
    return selection
