"""Shows searched hyperparameters as columns of a table."""

from collections.abc import Iterable, Mapping

from nlichain.search.report.table import Cell, DisplayName, Number
from nlichain.trainables.hyperparameters import SEARCHABLE

Params = Mapping[str, bool | int | float | str]
_CSV_HEADERS = {"batch_size": "batch", "max_epochs": "most epochs"}  # programs read these, so they never change


def _column_name(name: str) -> DisplayName:
    return DisplayName(_CSV_HEADERS.get(name, SEARCHABLE[name].title), name.replace("_", " ").capitalize())


class ParamColumns:
    """The columns for every hyperparameter that at least one of the given models has."""

    def __init__(self, all_params: Iterable[Params]) -> None:
        present = {name for params in all_params for name in params}
        self._names = [name for name in SEARCHABLE if name in present]
        self.header = [_column_name(name) for name in self._names]

    def cells(self, params: Params) -> list[Cell]:
        """Return one model's cells in these columns. A hyperparameter that it lacks is None."""
        values = {name: params.get(name) for name in self._names}
        return [
            Number(value, SEARCHABLE[name].form) if isinstance(value, float) else value
            for name, value in values.items()
        ]
