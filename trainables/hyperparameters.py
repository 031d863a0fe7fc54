"""Declare the hyperparameters of a stage, and which of them a study can search, without importing torch.

To add a setting, declare it here with a default that leaves training unchanged, and read it in the training loop. If it
is annotated with `Searchable`, it becomes a key under `training:` and `search:`, and is sampled, recorded, tracked and
reported. Never change a default here: a stored stage or study that lacks a setting is assumed to have used its default.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal, get_args, get_type_hints

from nlichain.trainables.common.metrics import Metric

Precision = Literal["auto", "bf16", "fp16", "fp32"]
Step = Literal["tuned", "stock"]  # `tuned` is the study file's name for the padding-free step.
Recipe = Literal["classic", "anneal"]  # the shape of the learning-rate schedule; see `loop.schedule`
ClassWeights = Literal["none", "balanced"]


@dataclass(frozen=True)
class Searchable:
    """An annotation that lets a study search a hyperparameter, and says how its values are checked and shown."""

    title: str  # its name in the report's tables and plots
    limits: Mapping[str, float] = field(default_factory=dict)  # the allowed values, as pydantic's gt, ge, lt and le
    scale: Literal["log", "linear"] | None = None  # how a range {low, high} is sampled; None if only lists are allowed
    form: str = "g"  # the format specification for its value in tables, if that is a float
    space: object = None  # the default search space; None if it is not searched by default


@dataclass(frozen=True)
class Hyperparameters:
    """The settings of one fine-tuning run (a stage), such as its learning rate, batch size and seed."""

    learning_rate: Annotated[float, Searchable("learning rate", {"gt": 0}, "log", ".2e", {"low": 1e-5, "high": 5e-5})]
    batch_size: Annotated[int, Searchable("batch size", {"ge": 1, "le": 100_000}, space=[16])]
    max_epochs: Annotated[int, Searchable("max epochs", {"ge": 1, "le": 100_000}, "linear")]
    patience: int
    max_length: int
    seed: int
    metric: Metric = "accuracy"
    precision: Precision = "auto"
    step: Step = "tuned"
    min_steps: int = 0  # An epoch repeats a small training set until it has at least this many steps.
    weight_decay: Annotated[float, Searchable("weight decay", {"ge": 0, "le": 1}, "linear", ".3g")] = 0.01
    layer_decay: Annotated[float, Searchable("layer decay", {"gt": 0, "le": 1}, "linear", ".3g")] = 1.0
    class_weights: Annotated[ClassWeights, Searchable("class weights")] = "none"
    frozen_layers: Annotated[int, Searchable("frozen layers", {"ge": 0, "le": 1000}, "linear")] = 0
    recipe: Recipe = "classic"
    dropout: float | None = None  # None keeps the checkpoint's own dropout rates.
    tuned_layers: int = 0  # Only this many top layers and the head are trained. 0 sets no limit.

    def n_frozen(self, n_layers: int) -> int:
        """Return how many of an encoder's `n_layers` layers are frozen. If any is, so are the embeddings."""
        return min(n_layers, max(self.frozen_layers, n_layers - (self.tuned_layers or n_layers)))

    @property
    def caches_frozen_output(self) -> bool:
        """Whether the frozen layers need to run only once for each pair, as dropout does not change their output."""
        return self.tuned_layers > 0 and self.dropout == 0


SEARCHABLE: dict[str, Searchable] = {
    name: extra
    for name, annotation in get_type_hints(Hyperparameters, include_extras=True).items()
    for extra in get_args(annotation)
    if isinstance(extra, Searchable)
}
