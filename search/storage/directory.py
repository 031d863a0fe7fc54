"""A study folder: the files that are the record. docs/formats.md describes them."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from platformdirs import user_state_path
from pydantic import BaseModel, ConfigDict, ValidationError

from nlichain.search.tuning.plan import ChainConfig
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.metrics import Metric
from nlichain.trainables.common.store import Store, check_format
from nlichain.trainables.stage import Encoder, Outcome

FORMAT = 1
MANIFEST = "study.json"
SELECTION = "selection.json"
SHARED_MARK = "cache.json"  # in a store that some study has named as its --cache
Status = Literal["running", "finished", "pruned", "failed"]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


T = TypeVar("T", bound=Stored)


class Manifest(Stored):
    format: int = FORMAT
    id: str
    name: str
    metric: Metric
    labels: list[str]  # as the user names them, in the order of the models' outputs
    meanings: list[str]  # of those names
    identity: dict[str, Any]  # what may never change
    space: dict[str, Any]  # what may only grow
    encoders: dict[str, Encoder] = {}
    least_trials: int = 0  # raised when an encoder or a chain is added, so that it gets a trial
    test: str | None = None  # a hash of the test split's ids and text
    settings: dict[str, Any]  # the study file as last read, with absolute paths


class StageRecord(Stored):
    encoder: str
    chain: tuple[str, ...]
    strip_deid: bool = True
    prefix_seed: int = 0
    learning_rate: float
    batch_size: int
    seed: int
    stage: str = ""
    parent: str | None = None
    status: Status = "running"
    reason: str | None = None
    retry: bool = False  # the failure was not the settings' fault, so the next run tries again
    outcome: Outcome = Outcome()

    @property
    def config(self) -> ChainConfig:
        return ChainConfig(self.encoder, self.chain, self.strip_deid, self.prefix_seed)


class Trial(StageRecord):
    id: str
    protected: bool = False  # from pruning
    size: int | None = None  # training pairs, in a trial of the curve


class Prefix(StageRecord):
    times_trained: int = 0  # by this study; 0 where a shared cache had it


class StudyDirectory:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.store = Store(location)

    @classmethod
    def existing(cls, location: str | os.PathLike[str]) -> "StudyDirectory":
        directory = cls(location)
        if not directory.is_study:
            raise InputError(f"{directory.store.url}: is not a study folder. Give the --out folder of `nlichain run`.")
        return directory

    @property
    def is_study(self) -> bool:
        return self.store.read(MANIFEST) is not None

    @property
    def local_folder(self) -> Path:
        """For what must be on a local disk: the lock and mlflow.db."""
        return Path(self.store.root) if self.store.local else user_state_path("nlichain") / digest(self.store.url)

    def _read(self, kind: type[T], name: str) -> T:
        value = self.store.read_json(name)
        try:
            if name == MANIFEST:
                check_format(value, FORMAT, self.store.url)
            return kind.model_validate(value)
        except (ValidationError, KeyError, TypeError):
            raise InputError(f"{self.store.url}/{name}: is not as nlichain wrote it. Restore it from a copy.") from None

    def manifest(self) -> Manifest:
        return self._read(Manifest, MANIFEST)

    def selection(self) -> dict[str, Any] | None:
        return self.store.read_json(SELECTION)

    def trials(self, folder: Literal["trials", "curve"] = "trials") -> list[Trial]:
        trials = [self._read(Trial, f"{folder}/{name}") for name in self.store.names(folder) if name.endswith(".json")]
        return sorted(trials, key=lambda trial: int(trial.id[1:]))

    def prefixes(self) -> list[Prefix]:
        names = [name for name in self.store.names("prefixes") if name.endswith(".json")]
        return sorted((self._read(Prefix, f"prefixes/{name}") for name in names), key=lambda prefix: prefix.config)

    def save(self, item: Manifest | Trial | Prefix) -> None:
        if isinstance(item, Trial):
            name = f"{'trials' if item.size is None else 'curve'}/{item.id}.json"
        else:
            name = MANIFEST if isinstance(item, Manifest) else f"prefixes/{item.stage}.json"
        self.store.write_json(name, item.model_dump(mode="json"))

    @contextmanager
    def predictions(self) -> Iterator[Path]:
        """The predictions folder, on a local disk."""
        if self.store.local:
            yield Path(self.store.root, "predictions")
            return
        with tempfile.TemporaryDirectory() as scratch:
            for name in self.store.sizes("predictions"):
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_bytes(self.store.read(name) or b"")
            yield Path(scratch, "predictions")
