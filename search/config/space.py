"""Defines the search space: the configurations and hyperparameter values that a trial can have."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, Self

from nlichain.search.config.schema import Range, Study, chain_name
from nlichain.trainables.hyperparameters import SEARCHABLE

Params = dict[str, Any]  # the value of each searched hyperparameter
Dimension = Range[Any] | list[Any]  # the values that one hyperparameter can take
# The study file's key for each field of Configuration.
CHOICE_KEYS = {
    "encoder": "encoders",
    "chain": "chains",
    "strip_deid": "target.strip_deid",
    "prefix_seed": "training.intermediate.seeds",
}


class Configuration(NamedTuple):
    """A trial's categorical choices: its encoder, chain of intermediate sets, text cleaning and intermediate seed."""

    encoder: str
    chain: tuple[str, ...]
    strip_deid: bool = True
    prefix_seed: int = 0  # from 0 to `training.intermediate.seeds` - 1

    def __str__(self) -> str:
        return f"{self.encoder}, {chain_name(self.chain)}"


@dataclass(frozen=True)
class SearchSpace:
    """The configurations and hyperparameter values that a study allows.

    Attributes:
        choices: The allowed values of each field of `Configuration`.
        dimensions: The range or list of values of each searched hyperparameter.
        fixed: The values under `training`. A trial uses them for each hyperparameter that it has no value for.
    """

    choices: dict[str, list[Any]]
    dimensions: dict[str, Dimension]
    fixed: Params

    @classmethod
    def of(cls, study: Study) -> Self:
        """Build the search space that a study describes."""
        choices: dict[str, list[Any]] = {
            "encoder": [encoder.name for encoder in study.encoders],
            "chain": study.all_chains,
            "strip_deid": study.target.strip_deid,
            "prefix_seed": list(range(study.training.intermediate.seeds)),
        }
        dimensions = {name: values for name in SEARCHABLE if (values := getattr(study.search, name)) is not None}
        return cls(choices, dimensions, study.training.model_dump(include=set(SEARCHABLE)))

    @property
    def configs(self) -> list[Configuration]:
        """List every configuration, ordered so that each encoder and chain appears once before any is repeated.

        The repeats differ in `strip_deid` or in the seed of the intermediate stages.
        """
        order = (self.choices[name] for name in ("prefix_seed", "strip_deid", "encoder", "chain"))
        return [
            Configuration(encoder, chain, strip, seed)
            for seed, strip, encoder, chain in product(*order)
            if chain or seed == 0
        ]

    @property
    def grid(self) -> list[Params] | None:
        """List every combination of hyperparameter values, or return None if any hyperparameter is a range."""
        lists = [dimension for dimension in self.dimensions.values() if isinstance(dimension, list)]
        if len(lists) < len(self.dimensions):
            return None
        return [dict(zip(self.dimensions, values, strict=True)) for values in product(*lists)]

    @property
    def lowest(self) -> Params:
        """Return the lowest value of each hyperparameter, which is least likely to diverge or run out of memory."""
        return {name: _bounds(dimension)[0] for name, dimension in self.dimensions.items()}

    @property
    def typical(self) -> Params:
        """Return representative hyperparameter values, for training without a search.

        A hyperparameter with a linear or log scale gets the middle of its values, and any other gets its lowest value.
        """
        params = self.lowest
        for name, dimension in self.dimensions.items():
            if scale := SEARCHABLE[name].scale:
                low, high = _bounds(dimension)
                middle = math.sqrt(low * high) if scale == "log" else (low + high) / 2
                params[name] = round(middle) if isinstance(low, int) else float(f"{middle:.3g}")
        return params

    @property
    def first(self) -> Params:
        """Return the hyperparameter values to try first: the middle of each range, and the first value of each list."""
        return self.typical | {name: values[0] for name, values in self.dimensions.items() if isinstance(values, list)}

    @property
    def most_epochs(self) -> int:
        """Return the largest `max_epochs` that a trial can have."""
        return _bounds(self.dimensions.get("max_epochs") or [self.fixed["max_epochs"]])[1]

    def epochs(self, params: Params) -> int:
        """Return the `max_epochs` of a trial with these hyperparameter values."""
        return (self.fixed | params)["max_epochs"]

    def completed(self, params: Params) -> Params:
        """Return a stored trial's value for each hyperparameter that the study now searches.

        A hyperparameter that was not searched when the trial ran gets its fixed value.
        """
        return {name: (self.fixed | params)[name] for name in self.dimensions}

    def excludes(self, config: Configuration, params: Params) -> list[str]:
        """Return the study keys whose current values do not allow a trial with this configuration and these values."""
        keys = [CHOICE_KEYS[name] for name, value in config._asdict().items() if value not in self.choices[name]]
        for name, value in (self.fixed | params).items():
            allowed = self.dimensions.get(name) or [self.fixed[name]]
            is_allowed = allowed.low <= value <= allowed.high if isinstance(allowed, Range) else value in allowed
            if not is_allowed:
                keys.append(f"search.{name}")
        return keys

    def to_json(self) -> dict[str, Any]:
        """Return the allowed values as a JSON object whose keys are those of the study file."""
        choices = self.choices | {"chain": [chain_name(chain) for chain in self.choices["chain"]]}
        return {CHOICE_KEYS[name]: values for name, values in choices.items()} | {
            f"search.{name}": dimension.model_dump() if isinstance(dimension, Range) else dimension
            for name, dimension in self.dimensions.items()
        }

    def describe(self) -> str:
        """Describe the searched values in one line, such as `learning rate 1e-05 to 5e-05; batch size 16`."""

        def text(dimension: Dimension) -> str:
            if isinstance(dimension, Range):
                return f"{dimension.low:g} to {dimension.high:g}"
            return ", ".join(f"{value:g}" if isinstance(value, float) else str(value) for value in dimension)

        return "; ".join(f"{name.replace('_', ' ')} {text(values)}" for name, values in self.dimensions.items())


def _bounds(dimension: Dimension) -> tuple[Any, Any]:
    return (dimension.low, dimension.high) if isinstance(dimension, Range) else (min(dimension), max(dimension))
