"""What a stage is, what names it, and what it leaves behind. Imports no torch."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, Literal

import numpy as np

from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.metrics import Metric, from_counts
from nlichain.trainables.common.store import Store
from nlichain.trainables.hyperparameters import Hyperparameters, Step

# Raise this when a change to training gives other results from the same settings.
TRAINING_VERSION = 1
# Format 1's fields. Nothing is ever added here.
_ALWAYS_HASHED = {
    *("encoder", "parent", "train", "validation", "labels", "validation_labels", "settings"),
    *("learning_rate", "batch_size", "max_epochs", "patience", "max_length", "seed"),
    *("metric", "precision", "step", "min_steps"),
}
_HASHED_AS = {"validation": "stop", "validation_labels": "stop_labels"}


@dataclass(frozen=True)
class Encoder:
    """A checkpoint at one revision, as the store holds it."""

    name: str
    key: str  # a hash of its files, its casing and its version
    commit: str | None  # on the hub
    tokenizer: str  # a hash; encoders that share it share tokens
    family: str
    tunable: bool  # whether the padding-free step covers it on every device. If not, its stages' keys say `stock`
    lowercase: bool
    parameters: int
    positions: int  # the most tokens that it takes
    licence: str | None
    head: tuple[str, ...] | None = None  # what its classifier's outputs mean, if it names them; None if unrecorded
    version: int = 1  # of the stored layout: 1 is the body alone, and 2 adds the pooler and a named head
    trained_on: tuple[str, ...] = ()  # the labelled sets that it is known to have seen
    packed_on_cpu: bool = False  # whether the padding-free step covers it on a CPU, even if not on a GPU
    seed_name: str = ""  # what trials' seeds hash for it: its name on the hub, or for a folder its `key`


@dataclass(frozen=True)
class Stage:
    """Everything that determines one fine-tuning. A field added later needs the default that trains as before."""

    encoder: str
    parent: str | None
    train: str  # hashes of the cleaned pairs
    validation: str
    labels: tuple[str, ...]
    validation_labels: tuple[str, ...]
    settings: Hyperparameters
    keep_head: bool = False  # start from the encoder's or the parent's head, where its labels fit
    keep_last: bool = False  # run every epoch and keep the last, so that the validation pairs choose nothing

    @property
    def is_zero_shot(self) -> bool:
        """Whether it trains nothing, and only scores the head that it finds."""
        return self.keep_head and self.settings.max_epochs == 0

    @cached_property
    def key(self) -> str:
        return digest({"version": TRAINING_VERSION, **_hashed(self)})


def _hashed(record: Any) -> dict[str, Any]:
    """A field that came after format 1 is left out while it has its default, so that stored stages keep their keys."""
    values = {each: getattr(record, each.name) for each in fields(record)}
    return {
        _HASHED_AS.get(each.name, each.name): _hashed(value) if is_dataclass(value) else value
        for each, value in values.items()
        if each.name in _ALWAYS_HASHED or value != each.default
    }


@dataclass(frozen=True)
class Job:
    """A stage, and where and how it runs. Holds no text."""

    stage: Stage
    store: str  # for this stage
    cache: str  # for its parent and its encoder
    tokenizer: str = ""
    predict: Mapping[str, str] = field(default_factory=dict)  # a set's name -> the hash of its text
    cpus: float = 1
    gpus: float = 0
    workers: int = 1
    threads: int = 1  # of each worker, fixed when the stage starts
    step: Step | None = None  # the one to run, where that is not the one in the stage's key


@dataclass(frozen=True)
class Epoch:
    loss: float
    score: float  # the study's metric on the validation pairs
    accuracy: float
    seconds: float  # training alone, without scoring and saving
    pairs: int


@dataclass(frozen=True)
class Speed:
    """Seconds on one worker, for each of these."""

    training: float = 0  # a token
    scoring: float = 0  # a token
    untouched: float = 0  # a token that is scored in fp32, where that differs
    step: float = 0  # whatever its tokens
    epoch: float = 0  # to write its snapshot
    stage: float = 0  # to load and to save
    warm_up: float = 0  # once: a worker's first step also allocates


@dataclass(frozen=True)
class Tally:
    """A fold's score as counts. Folds add up to the score on all their pairs, which the mean of their F1s is not."""

    metric: Metric
    counts: tuple[tuple[int, ...], ...]  # [(correct, predicted, actual), labels]

    @property
    def pairs(self) -> int:
        return sum(self.counts[2])

    def score(self, metric: Metric | None = None) -> float:
        return float(from_counts(metric or self.metric, *np.array(self.counts)))

    @classmethod
    def of(cls, metric: Metric, counts: np.ndarray) -> "Tally":
        return cls(metric, tuple(map(tuple, counts.tolist())))

    @classmethod
    def total(cls, tallies: Sequence["Tally"]) -> "Tally":
        return cls.of(tallies[0].metric, np.sum([tally.counts for tally in tallies], axis=0))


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
    tally: Tally | None = None  # of the last epoch, in a stage that keeps that one

    @property
    def best_index(self) -> int:
        """Of the epoch that is kept."""
        return len(self.epochs) - 1 if self.tally else self.peak_index

    @property
    def peak_index(self) -> int:
        return max(range(len(self.epochs)), key=lambda index: self.epochs[index].score)

    @property
    def best(self) -> Epoch:
        return self.epochs[self.best_index]

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Outcome":
        epochs = tuple(Epoch(**epoch) for epoch in value["epochs"])
        tally = (own := value.get("tally")) and Tally.of(own["metric"], np.array(own["counts"]))
        return replace(cls(**value), epochs=epochs, warnings=tuple(value["warnings"]), tally=tally)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def mean_outcome(outcomes: Sequence[Outcome]) -> Outcome:
    """Stages that train side by side, as one: mean scores and summed costs, over the epochs that all have reached.

    Once they are done, folds are scored on their held-out pairs together.
    """
    if len(outcomes) <= 1:
        return outcomes[0] if outcomes else Outcome()
    epochs = [
        Epoch(
            loss=fmean(epoch.loss for epoch in alike),
            score=fmean(epoch.score for epoch in alike),
            accuracy=fmean(epoch.accuracy for epoch in alike),
            seconds=sum(epoch.seconds for epoch in alike),
            pairs=sum(epoch.pairs for epoch in alike),
        )
        for alike in zip(*(outcome.epochs for outcome in outcomes), strict=False)
    ]
    done, tallies = all(outcome.done for outcome in outcomes), [each.tally for each in outcomes if each.tally]
    tally = Tally.total(tallies) if tallies else None
    if tally and done:
        epochs[-1] = replace(epochs[-1], score=tally.score(), accuracy=tally.score("accuracy"))
    return replace(
        outcomes[0],
        epochs=tuple(epochs),
        done=done,
        tally=tally,
        one_label=(all if tally else any)(outcome.one_label for outcome in outcomes),
        seconds_per_pair=sum(outcome.seconds_per_pair for outcome in outcomes),
        warnings=tuple(dict.fromkeys(warning for outcome in outcomes for warning in outcome.warnings)),
    )


@dataclass(frozen=True)
class Failure:
    """Why a stage stopped short.

    `diverged` and `memory` are the settings' fault, and `error` is not known to be. `lost` and `preempted` are
    retried, and so is `damaged` once its entry is made again. `store` stops the run.
    """

    kind: Literal["diverged", "memory", "error", "lost", "preempted", "damaged", "store"]
    reason: str
    entry: str | None = None  # of the store, where that is damaged


def stage_entry(key: str, part: str) -> str:
    """`part` is `result`, `weights`, `snapshots/<epoch>` or a `predictions_part`."""
    return f"stages/{key}/{part}"


def predictions_part(name: str, text: str) -> str:
    """Where a stage keeps its probabilities on the set with this name and this hash of its text."""
    return f"{name}-{text}"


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
