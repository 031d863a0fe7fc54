"""Groups candidates, and describes them in the report's tables."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from nlichain.ensembling.candidates.candidate import Candidate, FineTuning
from nlichain.ensembling.candidates.kinds import KINDS
from nlichain.search.config.schema import chain_name
from nlichain.search.report.params import Params

Chain = tuple[str, ...]
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Return the items grouped by key, with the keys in order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def by_encoder_and_chain(models: Iterable[Candidate]) -> dict[tuple[str, Chain], list[Candidate]]:
    """Return fine-tuned candidates grouped by (encoder, chain)."""
    return grouped(models, lambda model: (model.source, fine_tuning_of(model).chain))


def fine_tuning_of(model: Candidate) -> FineTuning:
    """Return how a candidate was fine-tuned. The caller must know that it was."""
    assert model.fine_tuning is not None
    return model.fine_tuning


def params_of(model: Candidate) -> Params:
    """Return a candidate's searched hyperparameters, which are empty if it was not fine-tuned."""
    return model.fine_tuning.params if model.fine_tuning else {}


def strips_marks(model: Candidate) -> bool:
    """Return whether de-identification marks are removed from the text that a candidate reads."""
    return model.preprocessing is not None and model.preprocessing.strip_deid


def describe_chain(chain: Chain, strip_deid: bool) -> str:
    """Return a chain's name, with a remark if the de-identification marks were kept."""
    return chain_name(chain) if strip_deid else f"{chain_name(chain)} (marks kept)"


def describe_training(model: Candidate) -> str:
    """Return a fine-tuned candidate's chain, and for any other candidate the title of its kind."""
    if model.fine_tuning is None:
        return KINDS[model.kind].title
    return describe_chain(model.fine_tuning.chain, strips_marks(model))
