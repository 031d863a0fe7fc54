"""Groups candidates, and describes them in the report's tables."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from nlichain.ensembling.candidates.candidate import Candidate, FineTuning
from nlichain.ensembling.candidates.kinds import KINDS
from nlichain.search.config.schema import chain_name
from nlichain.search.report.table import Cell, DisplayName, Number, Row
from nlichain.trainables.hyperparameters import SEARCHABLE

_CSV_HEADERS = {"batch_size": "batch", "max_epochs": "most epochs"}  # programs read these, so they never change
Chain = tuple[str, ...]
Params = Mapping[str, bool | int | float | str]
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Return the items grouped by key, with the keys in order of first appearance."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def rows_by_value(cells: Sequence[str]) -> dict[str, list[int]]:
    """Return the rows that have each value of a column, with the most frequent value first."""
    rows = grouped(range(len(cells)), cells.__getitem__)
    return dict(sorted(rows.items(), key=lambda item: (-len(item[1]), item[0])))


def by_encoder_and_chain(models: Iterable[Candidate]) -> dict[tuple[str, Chain], list[Candidate]]:
    """Return fine-tuned candidates grouped by (encoder, chain)."""
    return grouped(models, lambda model: (model.source, fine_tuning_of(model).chain))


def fine_tuning_of(model: Candidate) -> FineTuning:
    """Return how a candidate was fine-tuned, such as its chain and hyperparameters. It must be a fine-tuned one."""
    assert model.fine_tuning is not None
    return model.fine_tuning


def params_of(model: Candidate) -> Params:
    """Return a candidate's searched hyperparameters, which are empty if it was not fine-tuned."""
    return model.fine_tuning.params if model.fine_tuning else {}


def param_cells(params: Params, names: Collection[str]) -> Row:
    """Return a cell for each hyperparameter in `names`, by column name. One that `params` lacks is None."""
    cells: dict[str, Cell] = {}
    for name, hyperparameter in SEARCHABLE.items():
        if name in names:
            column = DisplayName(_CSV_HEADERS.get(name, hyperparameter.title), name.replace("_", " ").capitalize())
            value = params.get(name)
            cells[column] = Number(value, hyperparameter.form) if isinstance(value, float) else value
    return cells


def strips_marks(model: Candidate) -> bool:
    """Return whether de-identification marks are removed from the text that a candidate reads."""
    return model.preprocessing is not None and model.preprocessing.strip_deid


def describe_chain(chain: Chain, strip_deid: bool) -> str:
    """Return a chain's name, with a remark if the de-identification marks were kept."""
    return chain_name(chain) if strip_deid else f"{chain_name(chain)} (marks kept)"


def describe_training(model: Candidate) -> str:
    """Return the name of a fine-tuned candidate's chain, or for any other candidate its kind, such as zero-shot."""
    if model.fine_tuning is None:
        return KINDS[model.kind].title
    return describe_chain(model.fine_tuning.chain, strips_marks(model))
