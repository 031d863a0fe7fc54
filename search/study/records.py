"""The records of a study folder: its manifest, its trials and its prefixes. docs/formats.md describes them."""

import re
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from nlichain.search.config.schema import chain_name
from nlichain.search.config.space import Configuration
from nlichain.trainables.common.metrics import Metric
from nlichain.trainables.hyperparameters import SEARCHABLE
from nlichain.trainables.stage import Encoder, Outcome, mean_outcome

FORMAT = 1
FOLDS_FORMAT = 2  # of the manifest of a study with folds, so that a release without them refuses it
ROWS_FORMAT = 3  # the same, where the target has a list of shards, `where` or a column of annotators
PLACES_FORMAT = 4  # the same, where it has an address, a frame or a `limit`
READER = "the version of nlichain's reader"  # in `identity`, where the study began with `LATER_NAMES` as they are now
UNTOUCHED = "z"
TRIAL_ID = re.compile(r"[tcz]\d{3,}")  # of the search, of the curve, and of a checkpoint as it comes
Status = Literal["running", "finished", "pruned", "failed"]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class Correction(Stored):
    """A change to the test split, after the study had stored its labels."""

    key: str  # a hash of what the split became
    what: str
    accuracy_before: float | None  # the ensemble's

    def describe(self) -> str:
        before = self.accuracy_before
        return f"{self.what} changed after the study had stored them, and the figures follow the new ones" + (
            f"; before, the ensemble's test accuracy was {before:.3f}" if before is not None else ""
        )


class Scoring(Stored):
    """A selection that was scored on the test split."""

    key: str  # a hash of its operator and members
    accuracy: float


class Manifest(Stored):
    format: int = FORMAT
    id: str
    name: str
    metric: Metric
    labels: list[str]  # as the user names them, in the order of the models' outputs
    meanings: list[str]  # of those names
    identity: dict[str, Any]  # what may not change under a trial
    space: dict[str, Any]
    encoders: dict[str, Encoder] = {}
    least_trials: int = 0  # raised when an encoder or a chain is added, so that it gets a trial
    test: str | None = None  # a hash of the test split's ids and text
    test_corrections: tuple[Correction, ...] = ()
    test_scorings: tuple[Scoring, ...] | None = None  # on these test pairs; None where unrecorded
    set_aside: float | None = None  # the share of train that was the test split, until a file took its place
    settings: dict[str, Any]  # the study file as last read, with absolute paths
    study_file: str | None = None  # and `cache`: as last given to `run`, for the commands that the report suggests
    cache: str | None = None
    warnings: tuple[str, ...] = ()  # about the splits, what the encoders have seen, and which were left out

    @property
    def literal(self) -> bool:
        """Whether it began when `LATER_NAMES` were classes like any other. It then keeps them so."""
        return READER not in self.identity

    @property
    def if_misread(self) -> str:
        """To follow a message that the data has changed."""
        return self.literal * (
            " If the file is as it was, the release that began this study misread it (see Upgrading in nlichain's "
            "docs/data.md), and only a new --out will do."
        )

    @property
    def folds(self) -> int | None:
        return self.identity.get("target.folds")


class StageRecord(Stored):
    key: str
    outcome: Outcome = Outcome()


class TrainingRecord(Stored):
    """A trial or a prefix. On disk its params stand beside its other keys, and so does a lone stage."""

    encoder: str
    chain: tuple[str, ...]
    strip_deid: bool = True
    prefix_seed: int = 0
    params: dict[str, bool | int | float | str]
    seed: int
    stages: tuple[StageRecord, ...] = ()  # side by side, from one parent
    parent: str | None = None
    status: Status = "running"
    reason: str | None = None
    retry: bool = False  # the failure was not the settings' fault, so the next run tries again

    @model_validator(mode="before")
    @classmethod
    def _from_json(cls, value: Any) -> Any:
        if not isinstance(value, dict) or "params" in value:
            return value
        trains = not str(value.get("id")).startswith(UNTOUCHED)
        params = {name: value[name] for name, each in SEARCHABLE.items() if name in value or (trains and each.space)}
        stages = value.get("stages") or [{"key": value["stage"], "outcome": value["outcome"]}]
        kind = {"z": "zero_shot", "c": "curve"}.get(str(value.get("id"))[0], "trial")
        return value | {"kind": kind, "params": params, "stages": stages}

    def to_json(self) -> dict[str, Any]:
        value = super().to_json()
        value |= value.pop("params")
        if len(self.stages) == 1:
            (stage,) = value.pop("stages")
            value |= {"stage": stage["key"], "outcome": stage["outcome"]}
        return value

    @property
    def config(self) -> Configuration:
        return Configuration(self.encoder, self.chain, self.strip_deid, self.prefix_seed)

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(stage.key for stage in self.stages)

    @property
    def outcome(self) -> Outcome:
        outcomes = [stage.outcome for stage in self.stages]
        if self.status == "pruned" and (folds := [each for each in outcomes if each.tally and each.done]):
            return replace(mean_outcome(folds), done=False)
        return mean_outcome(outcomes)

    @property
    def folds_done(self) -> int:
        return sum(bool(stage.outcome.tally) and stage.outcome.done for stage in self.stages)

    def outcome_of(self, key: str) -> Outcome:
        return self.stages[self.keys.index(key)].outcome

    def with_outcome(self, key: str, outcome: Outcome) -> Self:
        stages = (stage.replace(outcome=outcome) if stage.key == key else stage for stage in self.stages)
        return self.replace(stages=tuple(stages))

    @property
    def title(self) -> str:
        return f"stage {self._start}"

    def title_of(self, key: str) -> str:
        return self.title + f", fold {self.keys.index(key) + 1}" * (len(self.stages) > 1)

    @property
    def _start(self) -> str:
        return f"{self.encoder.rstrip('/').rsplit('/')[-1]}, {chain_name(self.chain)}"

    @property
    def flags(self) -> list[str]:
        """What is wrong with it, although it finished."""
        collapsed = self.outcome.one_label and self.status == "finished"
        return ["predicts one label for every pair"] * collapsed + list(self.outcome.warnings)


class Trial(TrainingRecord):
    id: str = Field(pattern=f"^{TRIAL_ID.pattern}$")
    kind: Literal["trial", "zero_shot", "curve"] = "trial"
    protected: bool = False  # from pruning
    finished_before: bool = False  # it runs again for its weights or its predictions
    size: int | None = None  # training pairs, in a trial of the curve
    cut_to: int | None = None  # epochs, where a time limit left room for no more

    @property
    def is_zero_shot(self) -> bool:
        """Whether it is a checkpoint as it comes. That is scored and selected as a trial is, outside the search."""
        return self.kind == "zero_shot"

    @property
    def fixes_settings(self) -> bool:
        """Whether it holds the study to its settings. The others cost little, and give way to a change."""
        return not (self.failed_without_result or self.is_zero_shot)

    @property
    def failed_without_result(self) -> bool:
        """Whether it has failed, and never had a result."""
        return self.status == "failed" and not self.finished_before

    @property
    def number(self) -> int:
        return int(self.id[1:])

    @property
    def order(self) -> tuple[bool, int]:
        return not self.is_zero_shot, self.number

    @property
    def flags(self) -> list[str]:
        cut = self.cut_to == len(self.outcome.epochs)
        return super().flags + [f"was cut to {self.cut_to} epochs, to fit the time limit"] * cut

    @property
    def title(self) -> str:
        if self.is_zero_shot:
            return f"{self.id} {self.encoder}, untouched"
        return f"{self.id} {self._start}" + (f", {self.size} pairs" if self.size else "")


class PrefixRecord(TrainingRecord):
    times_trained: int = 0  # by this study; 0 where a shared cache had it

    @property
    def key(self) -> str:
        return self.stages[0].key
