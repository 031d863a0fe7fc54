"""The cache of downloaded models and data: either the user's default cache, or one that `nlichain fetch` filled."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from platformdirs import user_cache_path

from nlichain.trainables.common.drafts import atomically, draft_for, publish
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.store import check_format

FORMAT = 1
FOLDER = "downloads"
FETCHED_MARKER = "fetched.json"
RECORD = "record.json"


class Download(NamedTuple):
    """One downloaded model or data set, with the paths of its files."""

    folder: Path
    files: list[Path]
    commit: str | None  # the hub revision, if it is a model


@dataclass(frozen=True)
class Downloads:
    """A cache folder of downloaded models and data sets, which are found and added by name.

    Attributes:
        fetched: Whether `nlichain fetch` filled the folder. Anything that it lacks is then reported as missing, and
            the network is never tried.
        offline: Whether further downloads are forbidden.
    """

    folder: Path
    fetched: bool = False
    offline: bool = False

    @classmethod
    def of(cls, cache: str | os.PathLike[str] | None = None, offline: bool = False) -> Self:
        """Return the downloads in `cache` if `nlichain fetch` filled it, and otherwise the user's default cache."""
        if cache is not None:
            folder = Path(os.path.expanduser(cache), FOLDER).absolute()  # noqa: PTH111 (Path raises on ~name)
            if _read_record(folder / FETCHED_MARKER):
                return cls(folder, fetched=True, offline=True)
        return cls(user_cache_path("nlichain") / FOLDER, offline=offline)

    def mark_fetched(self) -> None:
        """Record that `nlichain fetch` filled this folder, so that commands that use it stay offline."""
        with self._reporting_write_errors():
            self.folder.mkdir(parents=True, exist_ok=True)
            with atomically(self.folder / FETCHED_MARKER) as draft:
                draft.write_text(json.dumps({"format": FORMAT}))

    def find(self, name: str) -> Download | None:
        """Return the download with this name, or None if it is absent or a file is missing or has the wrong size."""
        folder = self.folder / name / "files"
        with suppress(OSError, LookupError, AttributeError):
            record = _read_record(folder.parent / RECORD)
            if all((folder / file).stat().st_size == size for file, size in record["files"].items()):
                return Download(folder, [folder / file for file in record["files"]], record["commit"])
        return None

    def add(self, name: str, fill: Callable[[Path], object], commit: str | None = None) -> Download:
        """Store a download atomically under `name`, replacing any earlier one, and return it.

        Args:
            name: The download's path inside the cache.
            fill: A function that writes the files into the empty folder that it is given.
            commit: The hub revision, if the download is a model.
        """
        final = self.folder / name
        existed_before = self.find(name) is not None
        with self._reporting_write_errors(), draft_for(final) as draft:
            folder = draft / "files"
            folder.mkdir(parents=True)
            fill(folder)
            files = sorted(path for path in folder.rglob("*") if path.is_file())
            sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}
            (draft / RECORD).write_text(json.dumps({"format": FORMAT, "commit": commit, "files": sizes}))
            # If another command has added the download in the meantime, it may be reading the files, so they stay.
            if existed_before or not self.find(name):
                shutil.rmtree(final, ignore_errors=True)
                publish(draft, final)
        return Download(final / "files", [final / "files" / file for file in sizes], commit)

    @contextmanager
    def _reporting_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = "choose another --cache" if self.fetched else "set XDG_CACHE_HOME to another folder"
            raise InputError(
                f"{self.folder}: the download cache cannot be written ({error.strerror}). "
                f"Free some disk space, or {remedy}."
            ) from None


def _read_record(path: Path) -> dict[str, Any]:
    """Return the record in a JSON file, or an empty dict if the file is missing or malformed."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads(path.read_bytes())
        check_format(record, FORMAT, str(path))
        return record
    return {}
