"""The search space: what a trial can start from, and the values that it can train with."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, Self

from nlichain.search.config.schema import Range, Study, chain_name
from nlichain.trainables.hyperparameters import SEARCHABLE

Params = dict[str, Any]  # a value for each hyperparameter that is searched
Dimension = Range[Any] | list[Any]
CHOICE_KEYS = {
    "encoder": "encoders",
    "chain": "chains",
    "strip_deid": "target.strip_deid",
    "prefix_seed": "training.intermediate.seeds",
}


class Configuration(NamedTuple):
    """What a trial starts from."""

    encoder: str
    chain: tuple[str, ...]
    strip_deid: bool = True
    prefix_seed: int = 0  # which of `intermediate.seeds`

    def __str__(self) -> str:
        return f"{self.encoder}, {chain_name(self.chain)}"


@dataclass(frozen=True)
class SearchSpace:
    choices: dict[str, list[Any]]  # for each field of Configuration
    dimensions: dict[str, Dimension]
    fixed: Params  # what a trial trained with, if it ran while a hyperparameter was not searched

    @classmethod
    def of(cls, study: Study) -> Self:
        choices: dict[str, list[Any]] = {
            "encoder": [encoder.name for encoder in study.encoders],
            "chain": study.all_chains,
            "strip_deid": study.target.strip_deid,
            "prefix_seed": list(range(study.training.intermediate.seeds)),
        }
        dimensions = {name: given for name in SEARCHABLE if (given := getattr(study.search, name)) is not None}
        return cls(choices, dimensions, study.training.model_dump(include=set(SEARCHABLE)))

    @property
    def configs(self) -> list[Configuration]:
        """Every encoder and chain comes before any of them comes again with other marks or another prefix seed."""
        order = (self.choices[name] for name in ("prefix_seed", "strip_deid", "encoder", "chain"))
        return [
            Configuration(encoder, chain, strip, seed)
            for seed, strip, encoder, chain in product(*order)
            if chain or seed == 0
        ]

    @property
    def grid(self) -> list[Params] | None:
        """Every combination, unless some dimension is a range."""
        lists = [dimension for dimension in self.dimensions.values() if isinstance(dimension, list)]
        if len(lists) < len(self.dimensions):
            return None
        return [dict(zip(self.dimensions, values, strict=True)) for values in product(*lists)]

    @property
    def lowest(self) -> Params:
        """The least of each dimension: the trial that is least likely to diverge or to run out of memory."""
        return {name: _ends(dimension)[0] for name, dimension in self.dimensions.items()}

    @property
    def typical(self) -> Params:
        """For training without a search: the middle of what has a scale, and the least of the rest."""
        params = self.lowest
        for name, dimension in self.dimensions.items():
            if scale := SEARCHABLE[name].scale:
                low, high = _ends(dimension)
                middle = math.sqrt(low * high) if scale == "log" else (low + high) / 2
                params[name] = round(middle) if isinstance(low, int) else float(f"{middle:.3g}")
        return params

    @property
    def first(self) -> Params:
        """The best guess before any result: the middle of a range, and what a list names first."""
        return self.typical | {name: each[0] for name, each in self.dimensions.items() if isinstance(each, list)}

    @property
    def most_epochs(self) -> int:
        return _ends(self.dimensions.get("max_epochs") or [self.fixed["max_epochs"]])[1]

    def spread(self, name: str) -> list[Any]:
        """Values of a dimension of whole numbers that stand for all of it."""
        dimension = self.dimensions[name]
        return dimension if isinstance(dimension, list) else sorted({*_ends(dimension), self.typical[name]})

    def epochs(self, params: Params) -> int:
        return (self.fixed | params)["max_epochs"]

    def completed(self, params: Params) -> Params:
        """A recorded trial's value in each of today's dimensions."""
        return {name: (self.fixed | params)[name] for name in self.dimensions}

    def excludes(self, config: Configuration, params: Params) -> list[str]:
        """The study's keys that leave no room for this trial."""
        keys = [CHOICE_KEYS[name] for name, value in config._asdict().items() if value not in self.choices[name]]
        for name, value in (self.fixed | params).items():
            allowed = self.dimensions.get(name) or [self.fixed[name]]
            if not (allowed.low <= value <= allowed.high if isinstance(allowed, Range) else value in allowed):
                keys.append(f"search.{name}")
        return keys

    def to_json(self) -> dict[str, Any]:
        """By the study's keys."""
        choices = self.choices | {"chain": [chain_name(chain) for chain in self.choices["chain"]]}
        return {CHOICE_KEYS[name]: values for name, values in choices.items()} | {
            f"search.{name}": dimension.model_dump() if isinstance(dimension, Range) else dimension
            for name, dimension in self.dimensions.items()
        }

    def describe(self) -> str:
        def values(dimension: Dimension) -> str:
            if isinstance(dimension, Range):
                return f"{dimension.low:g} to {dimension.high:g}"
            return ", ".join(f"{value:g}" if isinstance(value, float) else str(value) for value in dimension)

        return "; ".join(f"{name.replace('_', ' ')} {values(each)}" for name, each in self.dimensions.items())


def _ends(dimension: Dimension) -> tuple[Any, Any]:
    return (dimension.low, dimension.high) if isinstance(dimension, Range) else (min(dimension), max(dimension))
