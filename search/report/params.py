"""Searched hyperparameters as columns of a table."""

from collections.abc import Iterable

from nlichain.ensembling.candidates.candidate import FineTuning
from nlichain.search.report.table import Cell, Number, Worded
from nlichain.search.study.records import TrainingRecord
from nlichain.trainables.hyperparameters import SEARCHABLE

_HEADINGS = {"max_epochs": "Epoch limit"}


def _plain(name: str) -> str:
    return name.replace("_", " ").capitalize()


class ParamColumns:
    """One for each hyperparameter that any of these records has."""

    def __init__(self, items: Iterable[TrainingRecord | FineTuning]) -> None:
        present = {name for item in items for name in item.params}
        self._names = [name for name in SEARCHABLE if name in present]
        self.header = [Worded(SEARCHABLE[name].title, _HEADINGS.get(name) or _plain(name)) for name in self._names]

    def cells(self, item: TrainingRecord | FineTuning) -> list[Cell]:
        values = {name: item.params.get(name) for name in self._names}
        return [
            Number(value, SEARCHABLE[name].form) if isinstance(value, float) else value
            for name, value in values.items()
        ]
