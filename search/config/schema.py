"""The study file's schema. docs/study.md describes every key."""

from collections.abc import Collection
from typing import Annotated, Any, Generic, Literal, Self, get_type_hints

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from nlichain.search.config.files import Checksums, Data, One, Split, Where, paths_of, where_of, with_checksums
from nlichain.search.config.presets import PresetName
from nlichain.search.config.prompting import Prompting
from nlichain.search.config.values import (
    Count,
    Duration,
    Listed,
    Lower,
    ModelName,
    Rate,
    Section,
    Several,
    Size,
    T,
    as_named,
    distinct,
)
from nlichain.trainables.common.metrics import Metric
from nlichain.trainables.data.folds import MOST_FOLDS
from nlichain.trainables.data.formats.locations import Frame
from nlichain.trainables.data.formats.sources import DataSource
from nlichain.trainables.data.preprocessing import Preprocessing
from nlichain.trainables.data.reading.columns import Layout
from nlichain.trainables.hyperparameters import SEARCHABLE, ClassWeights, Hyperparameters, Precision, Recipe, Step


class Columns(Section):
    premise: str | None = None
    hypothesis: str | None = None
    label: str | None = None
    id: str | None = None
    group: str | None = None
    annotator: str | None = None


class Source(Section):
    train: Data
    where: Where = {}
    columns: Columns = Columns()
    labels: dict[str, str] = {}
    sha256: Checksums = []
    limit: Annotated[Size | None, Field(exclude_if=lambda given: given is None)] = None

    @model_validator(mode="after")
    def _pair_up(self) -> Self:
        with_checksums(paths_of(self.train), self.sha256)
        return self

    @property
    def layout(self) -> Layout:
        """Train's."""
        return Layout(self.columns.model_dump(exclude_none=True), self.labels, where=self.where | where_of(self.train))

    @property
    def train_paths(self) -> list[DataSource]:
        return with_checksums(paths_of(self.train), self.sha256)


class Target(Source):
    dev: Split | None = None
    folds: Annotated[int, Field(ge=2, le=MOST_FOLDS)] | None = None
    test: Split | None = None
    test_labels: One | None = None
    strip_deid: Several[bool] = [True]
    stratify: bool = True

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.dev is None and self.folds is None:
            raise ValueError("`target.dev` is missing. Add it, or `folds: 5` to score every pair out of fold")
        if self.test_labels and not paths_of(self.test):
            raise ValueError("test_labels needs `test:` to name a file")
        if sum(self.fractions.values()) >= 1:
            raise ValueError("dev and test together take all of train; lower the fractions")
        return self

    @property
    def paths(self) -> list[DataSource]:
        """Of all its splits, and of the test labels."""
        return [*self.train_paths, *paths_of(self.dev), *paths_of(self.test), *paths_of(self.test_labels)]

    @property
    def has_frames(self) -> bool:
        """Rows from Python, which only the call that passed them can read."""
        return any(isinstance(part, Frame) for part in self.paths)

    @property
    def fractions(self) -> dict[str, float]:
        """The splits that are cut from train, in that order. With folds, a fraction for dev stays where it is."""
        splits = {"test": self.test, "dev": None if self.folds else self.dev}
        return {name: split for name, split in splits.items() if isinstance(split, float)}


class EncoderChoice(ModelName):
    lowercase: bool | None = None
    keep_head: Annotated[bool | Literal["auto"], Lower] = "auto"
    optional: bool = False  # left out, with a warning, where it cannot be had


class Range(Section, Generic[T]):
    low: T
    high: T

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.low > self.high:  # type: ignore[operator]
            raise ValueError("low is above high; swap them")
        return self


def _class_weights(value: Any) -> Any:
    word = str(value).lower()
    return {"true": "balanced", "yes": "balanced", "false": "none", "no": "none"}.get(word, word)


def _value(name: str) -> Any:
    """The type of one value of a searchable hyperparameter."""
    kind, limits = get_type_hints(Hyperparameters)[name], dict[str, Any](SEARCHABLE[name].limits)
    if kind is ClassWeights:
        return Annotated[kind, BeforeValidator(_class_weights)]
    return Annotated[kind, Field(**limits, allow_inf_nan=False) if kind is float else Field(**limits)]


def _dimension(name: str) -> Any:
    """The type of its key under `search:`."""
    value = _value(name)
    if SEARCHABLE[name].scale is None:
        return Several[value]  # type: ignore[valid-type]
    return Annotated[
        Annotated[Range[value], Tag("range")] | Annotated[Several[value], Tag("list")],  # type: ignore[valid-type]
        Discriminator(lambda given: "range" if isinstance(given, dict | Range) else "list"),
    ]


def _section(keys: dict[str, Any]) -> Any:
    return create_model("Keys", __base__=Section, **keys)


_Searched: Any = _section(
    {name: (_dimension(name) | None, Field(each.space, validate_default=True)) for name, each in SEARCHABLE.items()}
)
_Fixed: Any = _section(
    {name: (_value(name), getattr(Hyperparameters, name)) for name in SEARCHABLE if hasattr(Hyperparameters, name)}
)


class Search(_Searched):
    """Also has a key for each searchable hyperparameter."""

    trials: Count = 24
    prune: bool = True


class IntermediateTraining(Section):
    learning_rate: Rate = 2e-5
    batch_size: Count = 32
    max_epochs: Count | None = None
    patience: Count | None = None
    stop_on: Annotated[Literal["target", "own"], Lower] = "target"
    seeds: Annotated[int, Field(ge=1, le=100)] = 1


class Training(_Fixed):
    """Also has a key for each searchable hyperparameter with a default. A key reaches the one of its name."""

    recipe: Annotated[Recipe, Lower] = "anneal"  # defaults.py has the other recipe's values of the next three keys
    max_epochs: Count = 5
    patience: Count | None = None  # None runs every epoch
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = 0.0  # None keeps the checkpoint's rates
    max_length: Annotated[int, Field(ge=8)] = 256
    precision: Annotated[Precision, Lower] = "auto"
    step: Annotated[Step, Lower] = "tuned"
    intermediate: IntermediateTraining = IntermediateTraining()


class Resources(Section):
    cpus_per_trial: Rate = 1
    gpus_per_trial: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    workers_per_trial: Count = 1
    workers_per_intermediate: Count | None = None
    stall_timeout: Duration = 1800
    capacity_timeout: Duration = 1800


class Curve(Section):
    sizes: Several[Annotated[Size | Literal["all"], Lower]] = [10, 100, 500, 1000, "all"]
    seeds: Count = 3
    learning_rate: Rate | None = None
    batch_size: Count | None = None
    min_steps: Count = 25


class Study(Section):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    preset: Annotated[PresetName | None, Lower] = None
    time_limit: Duration | None = None
    zero_shot: bool = False
    seed: Annotated[int, Field(ge=0)] = 0
    target: Target
    intermediates: dict[
        str, Annotated[Source, BeforeValidator(lambda v: {"train": v} if isinstance(v, str | list) else v)]
    ] = {}
    encoders: Several[Annotated[EncoderChoice, BeforeValidator(as_named)]]
    chains: Several[Annotated[tuple[str, ...], Listed]] | None = None
    metric: Annotated[Metric, Lower] = "accuracy"
    search: Search = Search()
    training: Training = Training()
    resources: Resources = Resources()
    curve: Curve = Curve()
    prompting: Prompting | None = None

    @field_validator("encoders")
    @classmethod
    def _named_once(cls, encoders: list[EncoderChoice]) -> list[EncoderChoice]:
        distinct([encoder.name for encoder in encoders])
        return encoders

    @field_validator("chains", mode="before")
    @classmethod
    def _nested(cls, chains: Any) -> Any:
        if isinstance(chains, list) and len(chains) > 1 and all(isinstance(chain, str) for chain in chains):
            raise ValueError(f"is a list of lists: write [[{', '.join(chains)}]] for one chain, or [[{chains[0]}], …]")
        return chains

    @field_validator("chains")
    @classmethod
    def _known_sets(cls, chains: list[tuple[str, ...]] | None, info: ValidationInfo) -> list[tuple[str, ...]] | None:
        known = info.data.get("intermediates")
        for name in (name for chain in chains or () for name in chain):
            if known is not None and name not in known:
                raise ValueError(
                    f"'{name}' is not under `intermediates:` ({', '.join(known) or 'empty'}); add it there"
                )
        return chains

    @field_validator("training")
    @classmethod
    def _no_leak(cls, training: Training, info: ValidationInfo) -> Training:
        own, target = training.intermediate, info.data.get("target")
        if target and target.folds and "stop_on" in own.model_fields_set and own.stop_on == "target":
            raise ValueError(
                "`intermediate.stop_on: target` would show a prefix the pairs that `target.folds` holds out. "
                "Remove it: with folds, an intermediate stage stops on its own set"
            )
        return training

    @property
    def preprocessing(self) -> Preprocessing:
        """The study's preprocessing. A search over `target.strip_deid` varies that field, from its first value."""
        return Preprocessing(self.target.strip_deid[0], self.training.max_length)

    @property
    def all_chains(self) -> list[tuple[str, ...]]:
        return self.chains or [(), *((name,) for name in self.intermediates)]

    @property
    def used_intermediates(self) -> dict[str, Source]:
        return {name: self.intermediates[name] for chain in self.all_chains for name in chain}

    @property
    def keep_heads(self) -> dict[str, bool | Literal["auto"]]:
        return {encoder.name: encoder.keep_head for encoder in self.encoders}

    def wants_head(self, encoder: str) -> bool:
        """To train on from, or to score untouched."""
        return self.zero_shot or bool(self.keep_heads[encoder])

    def without(self, encoders: Collection[str]) -> Self:
        return self.model_copy(update={"encoders": [each for each in self.encoders if each.name not in encoders]})


def chain_name(chain: tuple[str, ...]) -> str:
    return " → ".join(chain) or "direct"
