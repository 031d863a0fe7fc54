"""A study folder: where its records are, and how they are read and written."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, Self, TypeVar

from platformdirs import user_state_path
from pydantic import BaseModel

from nlichain.search.study.records import TRIAL_ID, Manifest, PrefixRecord, Trial
from nlichain.trainables.common.drafts import remove_abandoned, scratch_folder
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.permissions import PRIVATE, STUDY_MANIFEST, set_sharing
from nlichain.trainables.common.store import Store, check_format
from nlichain.trainables.migrations.studies import Changes, apply_changes, study_changes
from nlichain.trainables.stage import forget

MANIFEST = STUDY_MANIFEST
STUDY_FILE = "study.yaml"  # only in a study that was made from a file of pairs
DATA_CHECK = "data-check.json"
SLICES = "slices.json"
SPLITS = "splits.json"
SPLITS_COPY = ".nlichain-splits.json"  # after a revision, the sides cannot be found again from the files alone
SEEN = "seen.json"
SPARE_SEEN = ".nlichain-seen.json"  # in its place, if the user already had a file of that name
REVISIONS = "revisions"
SUSPECTS = "tables/suspect-labels.csv"
SHARED_MARK = "cache.json"  # in a store that some study has named as its --cache
# The names that a study writes at the top of its folder.
_OWN_NAME = re.compile(
    r"(study|data-check|slices|splits|seen|cache|summary|selection|\.nlichain-(files|seen|splits))\.json"
    r"|report\.html|tables|figures|trials|curve|prefixes|candidates|predictions|stages|encoders|revisions|replies|mlartifacts"
    r"|(study|rationales)\.yaml|mlflow\.db.*|\.claim\d+-.*"
)

Location = str | os.PathLike[str]
Record = TypeVar("Record", bound=BaseModel)


class DamagedFile(InputError):
    """A file in the study folder is damaged. The message gives the remedy."""


class StudyDirectory:
    """The records in a study folder, always in the newest format.

    A folder in an older format is upgraded in memory when it is read, and on disk before its first record is written.
    So commands that only read also work in a read-only folder, and need no lock.
    """

    def __init__(self, location: Location) -> None:
        self.store = Store(location, private=True)

    @classmethod
    def existing(cls, location: Location) -> Self:
        """Open a folder that holds a study, or raise InputError."""
        directory = cls(location)
        if directory.is_study:
            return directory
        if directory.has_study_files:
            raise directory.lacks_manifest()
        raise InputError(f"{directory.store.url} is not a study folder. Give the --out folder of `nlichain run`.")

    @property
    def is_study(self) -> bool:
        return self.store.read(MANIFEST) is not None

    @property
    def has_study_files(self) -> bool:
        """Whether a study was written here, even if its manifest is lost."""
        return {DATA_CHECK, SLICES} <= set(self.store.names())

    @property
    def run_again(self) -> str:
        """The sentence that tells the user which command writes a lost file of this study again."""
        return f"`nlichain run STUDY --out {shlex.quote(self.store.url)}` writes it again."

    @property
    def local_folder(self) -> Path:
        """The folder for MLflow's files: the study's own, or for a study on S3 one on this machine."""
        return Path(self.store.root) if self.store.local else user_state_path("nlichain") / digest(self.store.url)

    def damaged(self, name: str, remedy: str | None = None) -> DamagedFile:
        remedy = remedy or f"Restore it from a copy, or delete it: {self.run_again}"
        return DamagedFile(f"{self.store.url}/{name} is damaged. {remedy}")

    def lacks_manifest(self) -> InputError:
        return InputError(f"{self.store.url}/{MANIFEST} is missing. {self.run_again}")

    @cached_property
    def _upgrade(self) -> Changes:
        """The files that an upgrade to the newest format has yet to write or remove."""
        return study_changes(self.store)

    def _write_upgrade(self) -> None:
        if self._upgrade:
            # A damaged record is refused first, so that the copy which restores it is upgraded with the others.
            self.trials()
            self.trials("curve")
            self.prefixes()
            apply_changes(self.store, self._upgrade)
            self._upgrade = {}
            self._make_private()

    def _make_private(self) -> None:
        """Let only the owner read an older study's files, and close its folder too unless that holds other files."""
        own_names = self._own_names()
        if own_names and own_names == self.store.names():
            own_names.append(".")
        elif own_names:  # the user may also use these five names, and of them only one table can hold pairs
            own_names = [*set(own_names) - {"figures", "tables", STUDY_FILE, SEEN, REVISIONS}, SUSPECTS]
        for name in own_names:
            set_sharing(Path(self.store.root, name), PRIVATE)

    def _own_names(self) -> list[str]:
        return list(filter(_OWN_NAME.fullmatch, self.store.names())) if self.store.local else []

    def remove_abandoned_drafts(self) -> None:
        """Remove the unfinished files that killed processes left. The user's other subfolders are not searched."""
        if self.store.local:
            remove_abandoned(Path(self.store.root))
        for name in self._own_names():
            remove_abandoned(Path(self.store.root, name), at_any_depth=True)

    def names(self, folder: str, pattern: str) -> list[str]:
        """Return the paths of the JSON records in a subfolder whose names, without the suffix, match `pattern`."""
        paths = {f"{folder}/{name}" for name in self.store.names(folder)} | self._upgrade.keys()
        return sorted(path for path in paths if re.fullmatch(rf"{folder}/(?:{pattern})\.json", path))

    def read(self, record_type: type[Record], name: str, remedy: str | None = None) -> Record | None:
        """Return the record in the file `name`, or None if there is no such file.

        Raises:
            DamagedFile: The file is not such a record. The message ends with `remedy`.
        """
        data = self._upgrade[name] if name in self._upgrade else self.store.read(name)
        if data is None:
            return None
        try:
            value = json.loads(data)
            if "format" in record_type.model_fields:
                check_format(value, record_type.model_fields["format"].default, f"{self.store.url}/{name}")
            return record_type.model_validate(value)
        except (ValueError, KeyError, TypeError):
            raise self.damaged(name, remedy) from None

    def read_if_intact(self, record_type: type[Record], name: str) -> Record | None:
        """Return the record in the file `name`, or None if it is missing or damaged. Use it for rebuildable records."""
        with suppress(DamagedFile):
            return self.read(record_type, name)
        return None

    def write(self, name: str, record: BaseModel, indent: int | None = 1) -> None:
        self._write_upgrade()
        self.store.write(name, f"{record.model_dump_json(indent=indent)}\n".encode())

    def delete(self, name: str) -> None:
        self._write_upgrade()
        self.store.remove(name)

    def manifest(self) -> Manifest:
        try:
            manifest = self.read(Manifest, MANIFEST)
        except DamagedFile:
            if self.has_study_files:
                raise
            raise InputError(
                f"{self.store.url} is not a study folder: another program wrote its {MANIFEST}. Choose another folder."
            ) from None
        if manifest is None:
            raise self.lacks_manifest()
        return manifest

    def manifest_if_intact(self) -> Manifest | None:
        """Return study.json, or None if it cannot be read. The error is reported when a command opens the study."""
        with suppress(InputError):
            return self.manifest() if self.is_study else None
        return None

    def trials(self, folder: Literal["trials", "curve"] = "trials") -> list[Trial]:
        """Return the records of the search's trials and zero-shot models, or those of the learning curve."""
        remedy = "Restore it from a copy, or delete it and run `nlichain curve` again." if folder == "curve" else None
        trials = [self.read(Trial, name, remedy) for name in self.names(folder, TRIAL_ID.pattern)]
        return sorted(filter(None, trials), key=lambda trial: trial.order)

    def prefixes(self) -> list[PrefixRecord]:
        """Return the records of the intermediate stages."""
        prefixes = [self.read(PrefixRecord, name) for name in self.names("prefixes", "[0-9a-f]+")]
        return sorted(filter(None, prefixes), key=lambda prefix: prefix.config)

    def save(self, record: Manifest | Trial | PrefixRecord) -> None:
        self.write(_file_of(record), record)

    def remove(self, record: Trial | PrefixRecord) -> None:
        """Delete a record. A trial's stages are deleted first, since only the record says which they are."""
        if isinstance(record, Trial):
            for key in record.keys:
                forget(self.store, key)
        self.delete(_file_of(record))

    @contextmanager
    def predictions(self) -> Iterator[Path]:
        """Yield the predictions folder, or for a study on S3 a temporary copy of it."""
        if self.store.local:
            yield Path(self.store.root, "predictions")
            return
        with scratch_folder() as scratch:
            for name in self.store.sizes("predictions"):
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_bytes(self.store.read(name) or b"")
            yield Path(scratch, "predictions")


def _file_of(record: Manifest | Trial | PrefixRecord) -> str:
    if isinstance(record, Trial):
        return f"{'curve' if record.kind == 'curve' else 'trials'}/{record.id}.json"
    return MANIFEST if isinstance(record, Manifest) else f"prefixes/{record.key}.json"
