"""What a stage is, what names it, and what it leaves behind. Imports no torch."""

import io
import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.metrics import Metric
from nlichain.trainables.common.store import Store

# Raise this when a change to training gives other results from the same settings.
TRAINING_VERSION = 1
PACKED_FAMILIES = ("bert", "roberta", "distilbert", "electra")
Precision = Literal["auto", "bf16", "fp16", "fp32"]


@dataclass(frozen=True)
class Encoder:
    """A checkpoint at one revision, as the store holds it."""

    name: str
    key: str  # a hash of its files and its casing
    commit: str | None  # on the hub
    tokenizer: str  # a hash; encoders that share it share tokens
    family: str
    tunable: bool  # whether the tuned step covers it
    lowercase: bool
    parameters: int
    positions: int  # the most tokens that it takes
    licence: str | None


@dataclass(frozen=True)
class Settings:
    learning_rate: float
    batch_size: int
    max_epochs: int
    patience: int
    max_length: int
    seed: int
    metric: Metric = "accuracy"
    precision: Precision = "auto"
    step: Literal["tuned", "stock"] = "tuned"
    min_steps: int = 0  # an epoch repeats a small set until it has this many steps


@dataclass(frozen=True)
class Stage:
    """Everything that determines one fine-tuning. Every field is in the key, so a new field changes stored keys."""

    encoder: str
    parent: str | None
    train: str  # hashes of the cleaned pairs
    validation: str
    labels: tuple[str, ...]
    validation_labels: tuple[str, ...]
    settings: Settings

    @cached_property
    def key(self) -> str:
        hashed = {name.replace("validation", "stop"): value for name, value in asdict(self).items()}
        return digest({"version": TRAINING_VERSION, **hashed})


@dataclass(frozen=True)
class Job:
    """A stage, and where and how it runs. Holds no text."""

    stage: Stage
    store: str  # for this stage
    cache: str  # for its parent and its encoder
    tokenizer: str = ""
    test: str | None = None  # a hash of the test text to predict
    cpus: float = 1
    gpus: float = 0
    workers: int = 1


@dataclass(frozen=True)
class Epoch:
    loss: float
    score: float  # the study's metric on the pairs that stop the stage
    accuracy: float
    seconds: float  # training alone, without scoring and saving
    pairs: int


@dataclass(frozen=True)
class Outcome:
    """A stage so far."""

    epochs: tuple[Epoch, ...] = ()
    done: bool = False
    precision: str = ""
    step: str = ""
    workers: int = 1
    one_label: bool = False  # the best epoch predicts the same label for every pair
    seconds_per_pair: float = 0.0  # at inference
    warnings: tuple[str, ...] = ()

    @property
    def best_index(self) -> int:
        return max(range(len(self.epochs)), key=lambda index: self.epochs[index].score)

    @property
    def best(self) -> Epoch:
        return self.epochs[self.best_index]

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Outcome":
        epochs = tuple(Epoch(**epoch) for epoch in value["epochs"])
        return replace(cls(**value), epochs=epochs, warnings=tuple(value["warnings"]))


@dataclass(frozen=True)
class Failure:
    """Why a stage stopped short.

    `result` is the settings' fault, and `error` is not known to be. `lost` and `preempted` are retried. `damaged`
    gives the entry to make again as its reason. `store` stops the run.
    """

    kind: Literal["result", "error", "lost", "preempted", "damaged", "store"]
    reason: str


def stage_entry(key: str, part: str) -> str:
    """`part` is `result`, `weights`, `test-<hash>` or `snapshots/<epoch>`."""
    return f"stages/{key}/{part}"


def encoder_entry(key: str, part: Literal["weights", "tokenizer"]) -> str:
    return f"encoders/{key}/{part}"


def array_bytes(array: np.ndarray) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def load_outcome(store: Store, key: str) -> Outcome:
    return Outcome.from_json(json.loads(store.load(stage_entry(key, "result"))["outcome.json"]))


def load_probabilities(store: Store, key: str, part: str) -> np.ndarray:
    return np.load(io.BytesIO(store.load(stage_entry(key, part))["probabilities.npy"]))


def is_trained(store: Store, key: str) -> bool:
    return store.intact(stage_entry(key, "result")) and store.has(stage_entry(key, "weights"))


def forget(store: Store, key: str) -> None:
    """Remove a stage, its result first, so that it no longer counts as trained."""
    store.discard(stage_entry(key, "result"))
    store.discard(stage_entry(key, "weights"))
    store.remove(f"stages/{key}")
