"""The study file's schema. docs/study.md describes every key."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, Self, TypeVar, get_type_hints
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from nlichain.search.config.presets import RECIPES, PresetName, with_fold_epochs, with_preset
from nlichain.trainables.common.metrics import Metric
from nlichain.trainables.data.columns import Layout
from nlichain.trainables.data.folds import MOST_FOLDS
from nlichain.trainables.hyperparameters import SEARCHABLE, ClassWeights, Hyperparameters, Precision, Recipe, Step

T = TypeVar("T")


def _beside_study(path: str | Path, info: ValidationInfo) -> Path:
    return (info.context or {}).get("folder", Path()) / os.path.expanduser(path)  # noqa: PTH111 (Path raises on ~name)


def _file_or_fraction(value: Any, info: ValidationInfo) -> Path | float:
    if not isinstance(value, str | float | Path):
        raise ValueError("should be a file, or a fraction of train such as 0.2")
    text = str(value).replace(",", ".")
    try:
        share = float(text.rstrip("% ")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return _beside_study(str(value), info)
    if not 0 < share < 1:
        raise ValueError("a fraction of train should lie between 0 and 1, such as 0.2")
    return share


def seconds_in(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    part = r"(\d+(?:\.\d+)?) *(d|h|m|s)(?:ays?|ours?|rs?|in(?:ute)?s?|ec(?:ond)?s?)? *"
    if not re.fullmatch(f"(?:{part})+", value.lower()):
        raise ValueError("should be a duration with its unit, such as 90s, 45m or 1h30m")
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    return sum(float(amount) * units[unit] for amount, unit in re.findall(part, value.lower()))


def _distinct(values: list[T]) -> list[T]:
    if any(value in values[:at] for at, value in enumerate(values)):
        raise ValueError("lists a value twice; remove one")
    return values


def _class_weights(value: Any) -> Any:
    word = str(value).lower()
    return {"true": "balanced", "yes": "balanced", "false": "none", "no": "none"}.get(word, word)


def _named(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


_listed = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Several = Annotated[list[T], _listed, Field(min_length=1), AfterValidator(_distinct)]
Count = Annotated[int, Field(ge=1, le=100_000)]
Size = Annotated[int, Field(ge=1)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Duration = Annotated[Rate, BeforeValidator(seconds_in)]
File = Annotated[Path, AfterValidator(_beside_study)]
Split = Annotated[Path | float, BeforeValidator(_file_or_fraction)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)


class Columns(Section):
    premise: str | None = None
    hypothesis: str | None = None
    label: str | None = None
    id: str | None = None
    group: str | None = None


class Source(Section):
    train: File
    columns: Columns = Columns()
    labels: dict[str, str] = {}

    @property
    def layout(self) -> Layout:
        return Layout(self.columns.model_dump(exclude_none=True), self.labels)


class Target(Source):
    dev: Split | None = None
    folds: Annotated[int, Field(ge=2, le=MOST_FOLDS)] | None = None
    test: Split | None = None
    test_labels: File | None = None
    strip_deid: Several[bool] = [True]
    stratify: bool = False

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.dev is None and self.folds is None:
            raise ValueError("`target.dev` is missing. Add it, or `folds: 5` to score every pair out of fold")
        if self.test_labels and not isinstance(self.test, Path):
            raise ValueError("test_labels needs `test:` to name a file")
        if sum(self.fractions.values()) >= 1:
            raise ValueError("dev and test together take all of train; lower the fractions")
        return self

    @property
    def fractions(self) -> dict[str, float]:
        """The splits that are cut from train, in that order. With folds, a fraction for dev stays where it is."""
        splits = {"test": self.test, "dev": None if self.folds else self.dev}
        return {name: split for name, split in splits.items() if isinstance(split, float)}


class Intermediate(Source):
    limit: Size | None = None


class ModelName(Section):
    name: Annotated[str, Field(min_length=1)]


class EncoderChoice(ModelName):
    lowercase: bool | None = None
    keep_head: Annotated[bool | Literal["auto"] | None, _lower] = None  # `auto` under a preset, and else false
    optional: bool = False  # left out, with a warning, where it cannot be had


class Range(Section, Generic[T]):
    low: T
    high: T

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.low > self.high:  # type: ignore[operator]
            raise ValueError("low is above high; swap them")
        return self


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
    time_limit: Duration | None = None


class IntermediateTraining(Section):
    learning_rate: Rate = 2e-5
    batch_size: Count = 32
    max_epochs: Count | None = None
    patience: Count | None = None
    stop_on: Annotated[Literal["target", "own"], _lower] = "target"
    seeds: Annotated[int, Field(ge=1, le=100)] = 1


class Training(_Fixed):
    """Also has a key for each searchable hyperparameter with a default. A key reaches the one of its name."""

    recipe: Annotated[Recipe, _lower] = "classic"
    max_epochs: Count = 80
    patience: Count | None = 4  # None where a recipe runs every schedule to its end
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    max_length: Annotated[int, Field(ge=8)] = 256
    precision: Annotated[Precision, _lower] = "auto"
    step: Annotated[Step, _lower] = "tuned"
    intermediate: IntermediateTraining = IntermediateTraining()

    @model_validator(mode="before")
    @classmethod
    def _with_recipe(cls, given: Any) -> Any:
        return RECIPES.get(str(given.get("recipe")).strip().lower(), {}) | given if isinstance(given, dict) else given


class Resources(Section):
    cpus_per_trial: Rate = 1
    gpus_per_trial: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    workers_per_trial: Count = 1
    workers_per_intermediate: Count | None = None
    stall_timeout: Duration = 1800
    capacity_timeout: Duration = 1800


class Curve(Section):
    sizes: Several[Annotated[Size | Literal["all"], _lower]] = [10, 100, 500, 1000, "all"]
    seeds: Count = 3
    learning_rate: Rate | None = None
    batch_size: Count | None = None
    min_steps: Count = 25


class TokenPrices(Section):
    prompt: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    completion: Annotated[float, Field(ge=0, allow_inf_nan=False)]


class PromptedModel(ModelName):
    endpoint: str | None = None
    api_key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] = "OPENAI_API_KEY"
    price_per_million: TokenPrices | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = 0
    max_tokens: Count | None = None
    window: Size | None = None
    concurrency: Annotated[int, Field(ge=1, le=256)] = 4
    batch_size: Count = 8

    @field_validator("endpoint")
    @classmethod
    def _is_url(cls, value: str | None) -> str | None:
        url = urlsplit(value or "")
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or url.username or url.query:
            raise ValueError("should be a URL such as http://127.0.0.1:8000/v1, with no key or password in it")
        return value and value.rstrip("/")


class Prompting(Section):
    models: Several[Annotated[PromptedModel, BeforeValidator(_named)]]
    shots: Several[Annotated[int, Field(ge=0)]] = [0, 10]
    chain_of_thought: Several[bool] = [False, True]
    aligned_answers: Several[bool] = [False, True]
    repeats: Count = 3
    limit: Size | None = None
    rationale_model: Annotated[PromptedModel, BeforeValidator(_named)] | None = None
    max_cost: Rate | None = None
    template: File | None = None
    answers: dict[str, str] = {}

    @model_validator(mode="after")
    def _named_once(self) -> Self:
        _distinct([model.name for model in self.models])
        return self

    @property
    def reasoner(self) -> PromptedModel:
        """The model that writes the examples' rationales: one of `models` by name, another one, or the first."""
        wanted = self.rationale_model or self.models[0]
        by_name = wanted.model_fields_set == {"name"}
        return next((model for model in self.models if by_name and model.name == wanted.name), wanted)


class Study(Section):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    preset: Annotated[PresetName | None, _lower] = None
    time_limit: Duration | None = None
    zero_shot: bool = False
    seed: Annotated[int, Field(ge=0)] = 0
    target: Target
    intermediates: dict[
        str, Annotated[Intermediate, BeforeValidator(lambda v: {"train": v} if isinstance(v, str) else v)]
    ] = {}
    encoders: Several[Annotated[EncoderChoice, BeforeValidator(_named)]]
    chains: Several[Annotated[tuple[str, ...], _listed]] | None = None
    metric: Annotated[Metric, _lower] = "accuracy"
    search: Search = Search()
    training: Training = Training()
    resources: Resources = Resources()
    curve: Curve = Curve()
    prompting: Prompting | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, given: Any) -> Any:
        return with_fold_epochs(with_preset(given)) if isinstance(given, dict) else given

    @field_validator("encoders")
    @classmethod
    def _named_once(cls, encoders: list[EncoderChoice]) -> list[EncoderChoice]:
        _distinct([encoder.name for encoder in encoders])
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
    def all_chains(self) -> list[tuple[str, ...]]:
        return self.chains or [(), *((name,) for name in self.intermediates)]

    @property
    def keep_heads(self) -> dict[str, bool | Literal["auto"]]:
        unsaid: Literal["auto", False] = "auto" if self.preset else False
        return {each.name: unsaid if each.keep_head is None else each.keep_head for each in self.encoders}

    def wants_head(self, encoder: str) -> bool:
        """To train on from, or to score untouched."""
        return self.zero_shot or bool(self.keep_heads[encoder])

    def without(self, encoders: Collection[str]) -> Self:
        return self.model_copy(update={"encoders": [each for each in self.encoders if each.name not in encoders]})


def chain_name(chain: tuple[str, ...]) -> str:
    return " → ".join(chain) or "direct"
