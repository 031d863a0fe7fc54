"""A study folder: where its records are, and how they are read and written."""

import json
import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self, TypeVar

from platformdirs import user_state_path
from pydantic import BaseModel

from nlichain.search.study.records import FORMAT, PLACES_FORMAT, TRIAL_ID, Manifest, PrefixRecord, Trial
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.store import Store, check_format
from nlichain.trainables.stage import forget

MANIFEST = "study.json"
STUDY_FILE = "study.yaml"  # where the study was made from a file of pairs
DATA_CHECK = "data-check.json"
SLICES = "slices.json"
SHARED_MARK = "cache.json"  # in a store that some study has named as its --cache
Location = str | os.PathLike[str]
T = TypeVar("T", bound=BaseModel)


class DamagedFile(InputError):
    """A file of the folder is not as nlichain wrote it. The message gives the remedy."""


class StudyDirectory:
    def __init__(self, location: Location) -> None:
        self.store = Store(location)

    @classmethod
    def existing(cls, location: Location) -> Self:
        directory = cls(location)
        if directory.is_study:
            return directory
        if directory.has_study_files:
            raise directory.lacks_manifest()
        raise InputError(f"{directory.store.url}: is not a study folder. Give the --out folder of `nlichain run`.")

    @property
    def is_study(self) -> bool:
        return self.store.read(MANIFEST) is not None

    @property
    def has_study_files(self) -> bool:
        """Whether a study was written here, even if its manifest is lost."""
        return {DATA_CHECK, SLICES} <= set(self.store.names())

    @property
    def run_again(self) -> str:
        return f"`nlichain run STUDY --out {shlex.quote(self.store.url)}` makes it again."

    @property
    def local_folder(self) -> Path:
        """For what must be on a local disk: the lock and mlflow.db."""
        return Path(self.store.root) if self.store.local else user_state_path("nlichain") / digest(self.store.url)

    def damaged(self, name: str, remedy: str | None = None) -> DamagedFile:
        remedy = remedy or f"Restore it from a copy, or delete it: {self.run_again}"
        return DamagedFile(f"{self.store.url}/{name}: is not as nlichain wrote it. {remedy}")

    def lacks_manifest(self) -> InputError:
        return InputError(f"{self.store.url}/{MANIFEST}: is missing. {self.run_again}")

    def read(self, kind: type[T], name: str, remedy: str | None = None) -> T | None:
        """None where the file is not there."""
        if (data := self.store.read(name)) is None:
            return None
        try:
            value = json.loads(data)
            if "format" in kind.model_fields:
                check_format(value, PLACES_FORMAT if kind is Manifest else FORMAT, f"{self.store.url}/{name}")
            return kind.model_validate(value)
        except (ValueError, KeyError, TypeError):
            raise self.damaged(name, remedy) from None

    def manifest(self) -> Manifest:
        try:
            manifest = self.read(Manifest, MANIFEST)
        except DamagedFile:
            if self.has_study_files:
                raise
            raise InputError(
                f"{self.store.url}: is not a study folder, and its {MANIFEST} is not nlichain's. Choose another folder."
            ) from None
        if manifest is None:
            raise self.lacks_manifest()
        return manifest

    def trials(self, folder: Literal["trials", "curve"] = "trials") -> list[Trial]:
        names = [name for name in self.store.names(folder) if TRIAL_ID.fullmatch(name.removesuffix(".json"))]
        remedy = "Restore it from a copy, or delete it and run `nlichain curve` again." if folder == "curve" else None
        trials = [self.read(Trial, f"{folder}/{name}", remedy) for name in names]
        return sorted(filter(None, trials), key=lambda trial: trial.order)

    def prefixes(self) -> list[PrefixRecord]:
        names = [name for name in self.store.names("prefixes") if re.fullmatch(r"[0-9a-f]+\.json", name)]
        prefixes = [self.read(PrefixRecord, f"prefixes/{name}") for name in names]
        return sorted(filter(None, prefixes), key=lambda prefix: prefix.config)

    def save(self, item: Manifest | Trial | PrefixRecord) -> None:
        self.store.write_json(_name(item), item.to_json())

    def remove(self, item: Trial | PrefixRecord) -> None:
        """Its record. A trial's stages go too, and first: without the record nothing would find them."""
        for key in item.keys if isinstance(item, Trial) else ():
            forget(self.store, key)
        self.store.remove(_name(item))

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


def _name(item: Manifest | Trial | PrefixRecord) -> str:
    if isinstance(item, Trial):
        return f"{'trials' if item.size is None else 'curve'}/{item.id}.json"
    return MANIFEST if isinstance(item, Manifest) else f"prefixes/{item.key}.json"
