"""The cache of downloaded models and data: either the user's default cache, or one that `nlichain fetch` filled.

A download of data stays a draft, which only the command that made it sees, until that command has read pairs from it.
So a response that is not the file never reaches the cache.
"""

import json
import os
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from platformdirs import user_cache_path

from nlichain.trainables.common.drafts import atomically, draft_for, publish, remove_abandoned
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.network import Unreachable
from nlichain.trainables.common.permissions import PRIVATE, set_sharing, share_command
from nlichain.trainables.common.store import check_format

FORMAT = 1
FOLDER = "downloads"
FETCHED_MARKER = "fetched.json"
RECORD = "record.json"
DATA = "data"
MODELS = "models"
READ_MARKER = "read"  # in a download from which pairs have been read. It is never requested again
DOUBT_MARKER = "doubted"  # in any other download that a command could not read. It is requested again


class Download(NamedTuple):
    """One downloaded model or data set, with the paths of its files."""

    folder: Path
    files: list[Path]
    commit: str | None  # the hub revision, if it is a model


class _Staged(NamedTuple):
    download: Download
    replaces: bool  # whether the cache held a download of that name when this one began
    remove_draft: Callable[[], object]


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
    _staged: dict[str, _Staged] = field(default_factory=dict, init=False, compare=False)

    def __post_init__(self) -> None:
        """Tidy the cache: remove what killed commands left, and close the user's own downloads to other accounts."""
        for kind in (DATA, MODELS):
            remove_abandoned(self.folder / kind)
        if not self.fetched:
            set_sharing(self.folder / DATA, PRIVATE)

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
        if name in self._staged:
            return self._staged[name].download
        folder = self.folder / name / "files"
        with suppress(OSError, LookupError, AttributeError):
            record = _read_record(folder.parent / RECORD)
            if all((folder / file).stat().st_size == size for file, size in record["files"].items()):
                return Download(folder, [folder / file for file in record["files"]], record["commit"])
        return None

    def stage(self, name: str, fill: Callable[[Path], object], commit: str | None = None) -> Download:
        """Write a download as a draft, which only this object finds, and which ends with it unless `keep` is called.

        Args:
            name: The download's path inside the cache, below `DATA` or `MODELS`.
            fill: A function that writes the files into the empty folder that it is given.
            commit: The hub revision, if the download is a model.
        """
        final = self.folder / name
        existed_before = self.find(name) is not None
        sharing = PRIVATE if name.startswith(DATA) else None
        with self._reporting_write_errors(), ExitStack() as stack:
            draft = stack.enter_context(draft_for(final))
            folder = draft / "files"
            folder.mkdir(parents=True)
            set_sharing(draft, sharing)
            fill(folder)
            files = sorted(path for path in folder.rglob("*") if path.is_file())
            sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}
            (draft / RECORD).write_text(json.dumps({"format": FORMAT, "commit": commit, "files": sizes}))
            for path in draft.rglob("*"):
                set_sharing(path, sharing)
            remove_draft = weakref.finalize(self, stack.pop_all().close)
        self._staged[name] = _Staged(Download(folder, files, commit), existed_before, remove_draft)
        return self._staged[name].download

    def keep(self, name: str, was_read: bool = False) -> None:
        """Move a staged download into the cache atomically, in place of any earlier one. Its files' paths change.

        With `was_read`, record that pairs were read from the download, whether it was staged or already kept.
        """
        final = self.folder / name
        if staged := self._staged.pop(name, None):
            # Another command may add the download at any moment. It then reads those files, so they stay.
            with self._reporting_write_errors():
                if staged.replaces or (final.exists() and not self.find(name)):
                    shutil.rmtree(final, ignore_errors=True)
                try:
                    publish(staged.download.folder.parent, final)
                except OSError:
                    if not self.find(name):
                        raise
            staged.remove_draft()
        if was_read and not self.offline:
            self._mark(name, READ_MARKER)

    def doubt(self, name: str, is_sound: Callable[[], bool] = lambda: False) -> str:
        """Record that a download could not be read, and return the text to add to the error message.

        A kept download is not doubted if it has been read before, or if `is_sound` returns True.
        """
        if name not in self._staged and ((self.folder / name / READ_MARKER).exists() or is_sound()):
            return ""
        self._mark(name, DOUBT_MARKER)
        return f" {'`nlichain fetch`' if self.fetched else 'The next command'} requests the file again."

    def obtain(self, name: str, held: list[Path] | None, fill: Callable[[Path], object], title: str) -> list[Path]:
        """Return a data set's files: those that the cache holds, or else those of a newly staged download.

        Files that are in doubt are requested again, once for each call of `doubt`. They still serve if that fails.

        Args:
            name: The download's path inside the cache.
            held: The usable files that `find` gives, or None.
            fill: As for `stage`.
            title: The data set's name in messages.
        """
        if held is None and self.offline:
            raise Unreachable(f"{title}: this file is not downloaded. `nlichain run` or `nlichain fetch` downloads it.")
        if held is None:
            return self.stage(name, fill).files
        if not self.offline and name not in self._staged and not (self.folder / name / READ_MARKER).exists():
            with suppress(OSError, InputError):
                (self.folder / name / DOUBT_MARKER).unlink()
                return self.stage(name, fill).files
        return held

    def _mark(self, name: str, marker: str) -> None:
        with suppress(OSError):  # the cache may be read-only, or may not hold the download
            (self.folder / name / marker).touch(0o600, exist_ok=False)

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
    try:
        record = json.loads(path.read_bytes())
        check_format(record, FORMAT, str(path))
        return record
    except PermissionError:
        folder = next(parent.parent for parent in path.parents if parent.name == FOLDER)
        raise InputError(
            f"{folder}: this folder is private to another account. "
            f"Its owner can share it with `{share_command(folder)}`."
        ) from None
    except (OSError, ValueError, LookupError, TypeError):
        return {}
