"""Files and atomic entries, in a folder or under an s3:// prefix.

An entry is a set of files. Each attempt writes them under a path of its own; then a marker names that path with
checksums. The first marker wins, and an entry without a marker does not exist. No folder is ever renamed.
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec

from nlichain.trainables.common.errors import InputError, RunError, StoreError, first_line

FORMAT = 1
MARKER = "entry.json"


class Damaged(RunError):
    """An entry is missing, or its files are not the ones that its marker names."""

    def __init__(self, entry: str) -> None:
        super().__init__(entry)
        self.entry = entry

    def __str__(self) -> str:
        return f"{self.entry} is missing or damaged"


def check_format(value: Mapping[str, Any], known: int, place: str) -> None:
    if value["format"] > known:
        raise InputError(f"{place}: is in format {value['format']}, from a newer nlichain. Upgrade to open it.")


class Store:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        url = os.fspath(location)
        self.local = "://" not in url
        if self.local:
            self.url = self.root = os.path.abspath(os.path.expanduser(url))  # noqa: PTH100, PTH111 (links stay links)
            self.fs = fsspec.filesystem("file")
        elif url.startswith("s3://") and url[5:].strip("/"):
            self.url, self.root = url.rstrip("/"), url[5:].rstrip("/")
            self.fs = fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True)
        else:
            raise InputError(f"{url}: not a store. Give a folder or s3://BUCKET/PREFIX.")

    @contextmanager
    def _trying(self, action: str, name: str) -> Iterator[None]:
        try:
            yield
        except FileExistsError:
            raise
        except Exception as error:  # botocore's errors share no base class with the operating system's
            raise StoreError(f"Cannot {action} {self.url}/{name}: {first_line(error)}") from error

    def read(self, name: str) -> bytes | None:
        with self._trying("read", name), suppress(FileNotFoundError, NotADirectoryError):
            return self.fs.cat_file(f"{self.root}/{name}")
        return None

    def write(self, name: str, data: bytes, *, exclusive: bool = False) -> None:
        """Write a whole file or nothing. With `exclusive`, raise FileExistsError rather than replace one."""
        with self._trying("write", name):
            self._put(f"{self.root}/{name}", data, exclusive)

    def _put(self, path: str, data: bytes, exclusive: bool) -> None:
        if not self.local:
            self.fs.pipe_file(path, data, mode="create" if exclusive else "overwrite")
            return
        final = Path(path)
        try:
            final.parent.mkdir(parents=True, exist_ok=True)
        except FileExistsError as error:
            raise NotADirectoryError(f"{error.filename} is a file") from None
        draft = final.with_name(f".{uuid.uuid4().hex}.part")
        try:
            with draft.open("wb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            if exclusive:
                final.hardlink_to(draft)
            else:
                draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)

    @property
    def nearest_folder(self) -> Path:
        """Of a local store: itself if it exists, else what exists of its path."""
        return next(path for path in (Path(self.root), *Path(self.root).parents) if path.exists())

    def require_writable(self, flag: str) -> None:
        """Refuse a store that cannot be written, and leave nothing in it."""
        try:
            if not self.local:
                self.write(probe := f"probe-{uuid.uuid4().hex}", b"")
                self.remove(probe)
            elif not (nearest := self.nearest_folder).is_dir() or not os.access(nearest, os.W_OK):
                raise StoreError(f"Cannot write {self.url}: {nearest} is not a folder that you may write to")
        except StoreError as error:
            raise InputError(f"{error}. Check the path and your credentials, or choose another {flag}.") from None

    def read_json(self, name: str) -> Any:
        data = self.read(name)
        try:
            return None if data is None else json.loads(data)
        except ValueError:
            raise InputError(f"{self.url}/{name}: is not valid JSON. Restore it from a copy, or delete it.") from None

    def write_json(self, name: str, value: object) -> None:
        self.write(name, (json.dumps(value, indent=1, allow_nan=False) + "\n").encode())

    def names(self, folder: str = "") -> list[str]:
        """What stands directly in a folder."""
        with self._trying("list", folder), suppress(FileNotFoundError):
            paths = self.fs.ls(f"{self.root}/{folder}".rstrip("/"), detail=False)
            return sorted(name for path in paths if not (name := path.rstrip("/").rsplit("/")[-1]).endswith(".part"))
        return []

    def sizes(self, folder: str) -> dict[str, int]:
        """Every file below a folder, and its bytes."""
        with self._trying("list", folder):
            found = self.fs.find(f"{self.root}/{folder}", detail=True)
        return {path[len(self.root) + 1 :]: info["size"] for path, info in found.items()}

    def remove(self, name: str) -> None:
        """Delete a file or a folder, if it is there."""
        with self._trying("delete", name), suppress(FileNotFoundError):
            if not self.local:
                for path in self.fs.find(f"{self.root}/{name}"):
                    self.fs.rm_file(path)
            elif Path(self.root, name).is_dir():
                shutil.rmtree(Path(self.root, name), ignore_errors=True)
            else:
                Path(self.root, name).unlink()

    def commit(self, entry: str, files: Mapping[str, bytes]) -> bool:
        """Store an entry. False if another attempt was first."""
        attempt = uuid.uuid4().hex[:12]
        listed = {
            name: {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()} for name, data in files.items()
        }
        marker = {"format": FORMAT, "attempt": attempt, "files": listed}
        try:
            for name, data in files.items():
                self.write(f"{entry}/{attempt}/{name}", data)
            self.write(f"{entry}/{MARKER}", json.dumps(marker).encode(), exclusive=True)
        except (FileExistsError, StoreError) as error:
            # A marker can have arrived although its reply did not, and a winner removes the losers' folders.
            winner = self._marker(entry)
            if winner != marker:
                self.remove(f"{entry}/{attempt}")
                swept_away = self.local and isinstance(
                    error.__cause__, FileNotFoundError
                )  # by a study on the same cache
                if winner is None and isinstance(error, StoreError) and not swept_away:
                    raise
                return False
        for other in set(self.names(entry)) - {attempt, MARKER}:
            self.remove(f"{entry}/{other}")
        return True

    def _marker(self, entry: str) -> dict[str, Any] | None:
        data = self.read(f"{entry}/{MARKER}")
        if data is None:
            return None
        try:
            marker = json.loads(data)
            check_format(marker, FORMAT, f"{self.url}/{entry}")
            files = {name: {key: file[key] for key in ("bytes", "sha256")} for name, file in marker["files"].items()}
            return {"format": marker["format"], "attempt": marker["attempt"], "files": files} if files else None
        except (ValueError, KeyError, TypeError, AttributeError):
            return None

    def has(self, entry: str) -> bool:
        """Whether an entry is there with files of the right size. `load` also compares checksums."""
        if (marker := self._marker(entry)) is None:
            return False
        sizes, folder = self.sizes(entry), f"{entry}/{marker['attempt']}"
        return all(sizes.get(f"{folder}/{name}") == file["bytes"] for name, file in marker["files"].items())

    def load(self, entry: str) -> dict[str, bytes]:
        if (marker := self._marker(entry)) is None:
            raise Damaged(entry)
        files = {}
        for name, file in marker["files"].items():
            data = self.read(f"{entry}/{marker['attempt']}/{name}")
            if data is None or hashlib.sha256(data).hexdigest() != file["sha256"]:
                raise Damaged(entry)
            files[name] = data
        return files

    def intact(self, entry: str) -> bool:
        try:
            self.load(entry)
        except Damaged:
            return False
        return True

    def replace(self, entry: str, files: Mapping[str, bytes]) -> None:
        """Commit over what an interrupted or damaged attempt left. Another writer's unfinished attempt is spared."""
        if self.read(f"{entry}/{MARKER}") is not None:
            self.discard(entry)
        self.commit(entry, files)

    def discard(self, entry: str) -> None:
        """Remove an entry, its marker first, so that it never stands in part."""
        self.remove(f"{entry}/{MARKER}")
        self.remove(entry)
