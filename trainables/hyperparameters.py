"""The one record of what a stage trains with, and which of it a study can search. Imports no torch.

To add a setting, declare it here with the default that trains as before, and read it in the loop. With `Searchable` it
becomes a key under `training:` and `search:`, and is sampled, recorded, tracked and reported. That default never
changes afterwards: stored stages and study folders that lack the setting are taken to have it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal, get_args, get_type_hints

from nlichain.trainables.common.metrics import Metric

Precision = Literal["auto", "bf16", "fp16", "fp32"]
Step = Literal["tuned", "stock"]  # `tuned` is the study file's word for the packed step
Recipe = Literal["classic", "anneal"]  # to a stage, the shape of its learning rate
ClassWeights = Literal["none", "balanced"]


@dataclass(frozen=True)
class Searchable:
    title: str  # in tables
    limits: Mapping[str, float] = field(default_factory=dict)  # gt, ge, lt, le
    scale: Literal["log", "linear"] | None = None  # of a range {low, high}; None where only a list will do
    form: str = "g"  # of a float in tables
    space: object = None  # searched unless the study says otherwise; None where it is fixed unless it says so


@dataclass(frozen=True)
class Hyperparameters:
    learning_rate: Annotated[float, Searchable("learning rate", {"gt": 0}, "log", ".2e", {"low": 1e-5, "high": 5e-5})]
    batch_size: Annotated[int, Searchable("batch", {"ge": 1, "le": 100_000}, space=[16])]
    max_epochs: Annotated[int, Searchable("most epochs", {"ge": 1, "le": 100_000}, "linear")]
    patience: int
    max_length: int
    seed: int
    metric: Metric = "accuracy"
    precision: Precision = "auto"
    step: Step = "tuned"
    min_steps: int = 0  # an epoch repeats a small set until it has this many steps
    weight_decay: Annotated[float, Searchable("weight decay", {"ge": 0, "le": 1}, "linear", ".3g")] = 0.01
    layer_decay: Annotated[float, Searchable("layer decay", {"gt": 0, "le": 1}, "linear", ".3g")] = 1.0
    class_weights: Annotated[ClassWeights, Searchable("class weights")] = "none"
    frozen_layers: Annotated[int, Searchable("frozen layers", {"ge": 0, "le": 1000}, "linear")] = 0
    recipe: Recipe = "classic"
    dropout: float | None = None  # None leaves the checkpoint's own rates


SEARCHABLE: dict[str, Searchable] = {
    name: extra
    for name, annotation in get_type_hints(Hyperparameters, include_extras=True).items()
    for extra in get_args(annotation)
    if isinstance(extra, Searchable)
}
