"""The store: named files and atomic entries, in a folder or under an s3:// prefix.

An entry is a set of files that is stored completely or not at all. Each attempt to store one writes the files into a
subfolder of its own, and then writes a marker that names the subfolder and lists the files' checksums. The first marker
wins, and an entry without a marker does not exist. No folder is ever renamed, because S3 cannot do that.
"""

import errno
import hashlib
import io
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import fsspec

from nlichain.trainables.common import drafts, permissions, transfers
from nlichain.trainables.common.errors import InputError, RunError, StoreError, first_line

FORMAT = 1
MARKER = "entry.json"
Content = bytes | Iterable[memoryview]  # a file's bytes, or its chunks, which need not all be in memory at once


class Damaged(RunError):
    """A set of stored files (an entry) is missing, or its files do not match their recorded checksums."""

    def __init__(self, entry: str) -> None:
        super().__init__(entry)
        self.entry = entry

    def __str__(self) -> str:
        return f"{self.entry} is missing or damaged"


def check_format(value: Mapping[str, Any], known: int, place: str) -> None:
    """Raise an `InputError` that names the file `place` if the record's `format` number is higher than `known`."""
    if value["format"] > known:
        raise InputError(
            f"{place}: a newer nlichain wrote this, in format {value['format']}. Upgrade nlichain to open it."
        )


class Store:
    """Reads and writes files, and atomic sets of files (entries), in a folder or under an s3:// prefix.

    A name is a path relative to the store, with `/` as its separator. A failed read or write raises `StoreError`.

    In a study folder, new files get the permissions of its study.json.

    Args:
        location: A folder, or an s3:// prefix.
        private: Whether new files are private while the folder holds no study. If not, the umask decides.

    Attributes:
        local: Whether the store is a folder, and not on S3.
        url: The folder's absolute path, or the s3:// address.
        root: The same as `url`, without the `s3://`.
    """

    def __init__(self, location: str | os.PathLike[str], private: bool = False) -> None:
        self._private = private
        url = os.fspath(location)
        self.local = "://" not in url
        if self.local:
            self.url = os.path.abspath(os.path.expanduser(url))  # noqa: PTH100, PTH111 (links must not be resolved)
            self.fs = fsspec.filesystem("file")
        elif url.startswith("s3://") and url.removeprefix("s3://").strip("/"):
            self.url = url.rstrip("/")
            # With a higher max_concurrency, s3fs reads files above 50 MiB through code that never retries.
            self.fs = fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True, max_concurrency=1)
        else:
            raise InputError(
                f"{url}: nlichain cannot store files at this address. Give a folder or s3://BUCKET/PREFIX."
            )
        self.root = self.url.removeprefix("s3://")

    @property
    def nearest_folder(self) -> Path:
        """Return a local store's folder or, if that does not exist yet, its nearest ancestor that does."""
        root = Path(self.root)
        return next(path for path in (root, *root.parents) if path.exists())

    @property
    def is_read_only(self) -> bool:
        """Return whether the store is a local path at which this process cannot write."""
        return self.local and not (self.nearest_folder.is_dir() and os.access(self.nearest_folder, os.W_OK))

    def require_writable(self, flag: str) -> None:
        """Raise an `InputError` that names the option `flag` if the store cannot be written. Leave no file behind."""
        try:
            if not self.local:
                probe = f"probe-{uuid.uuid4().hex}"
                self.write(probe, b"")
                self.remove(probe)
            elif self.is_read_only:
                raise StoreError(f"Cannot write {self.url}: {self.nearest_folder} is not a writable folder")
        except StoreError as error:
            raise InputError(f"{error}. Check the path and your credentials, or choose another {flag}.") from None

    # Single files

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if the file does not exist."""
        with self._reporting("read", name), suppress(FileNotFoundError, NotADirectoryError):
            return self.fs.cat_file(f"{self.root}/{name}")
        return None

    def write(self, name: str, data: bytes, *, exclusive: bool = False) -> None:
        """Write a file atomically. With `exclusive`, raise `FileExistsError` instead of replacing an existing file."""
        with self._reporting("write", name):
            self._put(f"{self.root}/{name}", data, exclusive)

    def read_json(self, name: str) -> Any:
        """Return the value in a JSON file, or None if the file does not exist."""
        data = self.read(name)
        try:
            return None if data is None else json.loads(data)
        except ValueError:
            raise InputError(
                f"{self.url}/{name}: the file is not valid JSON. Restore it from a copy, or delete it."
            ) from None

    def write_json(self, name: str, value: object) -> None:
        """Write a value to a JSON file atomically."""
        self.write(name, (json.dumps(value, indent=1, allow_nan=False) + "\n").encode())

    def touch(self, name: str, *, create: bool) -> bool:
        """Set an empty file's modification time to the present. This works on a full disk.

        Returns:
            False if the file does not exist and `create` is not set, and otherwise True.
        """
        path = f"{self.root}/{name}"
        with self._reporting("write", name):
            if not self.local:
                if not create and self.modified(name) is None:
                    return False
                self._put(path, b"", False)
            elif create:
                self._create(self._with_parent(path))
            else:
                try:
                    os.utime(path)
                except FileNotFoundError:
                    return False
        return True

    def modified(self, name: str) -> float | None:
        """Return a file's modification time as a Unix time on the server's clock, or None if it does not exist."""
        with self._reporting("read", name), suppress(FileNotFoundError):
            if not self.local:
                return self.fs.info(f"{self.root}/{name}")["LastModified"].timestamp()
            with Path(self.root, name).open("rb") as file:  # opening the file makes NFS refresh its cached times
                return os.fstat(file.fileno()).st_mtime
        return None

    def names(self, folder: str = "") -> list[str]:
        """Return the sorted names of the files and folders directly inside `folder`, leaving out unfinished drafts."""
        with self._reporting("list", folder), suppress(FileNotFoundError):
            paths = self.fs.ls(f"{self.root}/{folder}".rstrip("/"), detail=False)
            names = (path.rstrip("/").rsplit("/")[-1] for path in paths)
            return sorted(name for name in names if not name.endswith(drafts.SUFFIX))
        return []

    def sizes(self, folder: str) -> dict[str, int]:
        """Return the size in bytes of every file at any depth below `folder`, by the file's name in the store."""
        with self._reporting("list", folder):
            files = self.fs.find(f"{self.root}/{folder}", detail=True)
        return {path[len(self.root) + 1 :]: info["size"] for path, info in files.items()}

    def remove(self, name: str) -> None:
        """Delete a file or a folder. Do nothing if it does not exist."""
        with self._reporting("delete", name), suppress(FileNotFoundError):
            if not self.local:
                for path in self.fs.find(f"{self.root}/{name}"):
                    self.fs.rm_file(path)
            elif Path(self.root, name).is_dir():
                shutil.rmtree(Path(self.root, name), ignore_errors=True)
            else:
                Path(self.root, name).unlink()

    def copy(self, name: str, to: str) -> None:
        """Copy a file, or a folder with all its files, within the store. Do nothing if it does not exist.

        On a disk, the files inside an entry become hard links where that is possible, since they never change.
        """
        for source in self.sizes(name):
            target = f"{self.root}/{to}{source.removeprefix(name)}"
            with self._reporting("copy", source):
                if not self.local:
                    self.fs.cp_file(f"{self.root}/{source}", target)
                    continue
                path = Path(self.root, source)
                self._with_parent(target).unlink(missing_ok=True)
                with suppress(OSError):
                    if (path.parent.parent / MARKER).exists():
                        os.link(path, target)
                        continue
                with drafts.atomically(Path(target)) as draft:
                    shutil.copyfile(path, self._create(draft))

    # Entries

    def commit(self, entry: str, files: Mapping[str, Content]) -> bool:
        """Store `files` atomically under the name `entry`. Return False, and store nothing, if that name exists."""
        return self.prepare(entry, files)()

    def replace(self, entry: str, files: Mapping[str, Content]) -> None:
        """Store `files` atomically under the name `entry`, after deleting any complete set of files of that name.

        An incomplete set is not deleted beforehand, because another writer may be storing it.
        """
        self.prepare(entry, files, replace=True)()

    def prepare(self, entry: str, files: Mapping[str, Content], *, replace: bool = False) -> Callable[[], bool]:
        """Start to store a set of files atomically, and return a function that hashes, syncs and uploads them.

        Content that is given in chunks is copied to disk before this returns, so the memory behind it may then change.

        Args:
            entry: The name under which the set of files is stored.
            files: The content of each file, by name.
            replace: Whether to first delete any complete set of files of that name.

        Returns:
            A function that any thread may call. It returns False if another writer stored the entry first.
        """
        if replace and self.read(f"{entry}/{MARKER}") is not None:
            self.discard(entry)
        attempt = uuid.uuid4().hex[:12]
        try:
            with ExitStack() as cleanup:
                spooled = {
                    name: data if isinstance(data, bytes) else self._spool(f"{entry}/{attempt}/{name}", data, cleanup)
                    for name, data in files.items()
                }
                return partial(self._finish, entry, attempt, spooled, cleanup.pop_all())
        except Exception as error:
            self.remove(f"{entry}/{attempt}")
            if self._folder_was_removed(error):
                return lambda: False
            raise

    def has(self, entry: str) -> bool:
        """Return whether the set of files `entry` is stored with the right sizes. `intact` also compares checksums."""
        marker = self._marker(entry)
        if marker is None:
            return False
        sizes = self.sizes(entry)
        folder = f"{entry}/{marker['attempt']}"
        return all(sizes.get(f"{folder}/{name}") == file["bytes"] for name, file in marker["files"].items())

    def intact(self, entry: str) -> bool:
        """Return whether the set of files `entry` is stored and matches its checksums. This reads every file."""
        try:
            for _, _, chunks in self._entry_files(entry):
                _exhaust(chunks)
        except Damaged:
            return False
        return True

    def load(self, entry: str) -> dict[str, bytes]:
        """Read the set of files `entry` into memory, by name. Raise `Damaged` if one is missing or corrupt."""
        files = {}
        for name, _, chunks in self._entry_files(entry):
            buffer = io.BytesIO()
            buffer.writelines(chunks)
            files[name] = buffer.getvalue()  # unlike joining the chunks, this makes no second copy in memory
        return files

    @contextmanager
    def opened(self, entry: str) -> Iterator[dict[str, IO[bytes]]]:
        """Open the set of files `entry`, and yield them by name. Raise `Damaged` if one is missing or corrupt.

        Unlike `load`, this does not hold the content in memory. Files on S3 are downloaded to the temporary folder.
        """
        with ExitStack() as cleanup:
            files: dict[str, IO[bytes]] = {}
            for name, stored_name, chunks in self._entry_files(entry):
                if self.local:
                    _exhaust(chunks)
                    with self._reporting("read", stored_name), suppress(FileNotFoundError):
                        files[name] = cleanup.enter_context(Path(self.root, stored_name).open("rb"))
                    if name not in files:
                        raise Damaged(entry)
                else:
                    files[name] = self._spool(stored_name, chunks, cleanup)
                    files[name].seek(0)
            yield files

    def discard(self, entry: str) -> None:
        """Delete the set of files `entry`. Its completion marker goes first, so that no reader sees a partial set."""
        self.remove(f"{entry}/{MARKER}")
        self.remove(entry)

    @contextmanager
    def _reporting(self, action: str, name: str) -> Iterator[None]:
        """Turn any error in the block, except `FileExistsError`, into a `StoreError` that names the file."""
        try:
            yield
        except (FileExistsError, StoreError):
            raise
        except Exception as error:  # botocore's errors share no base class with the operating system's
            raise StoreError(f"Cannot {action} {self.url}/{name}: {first_line(error)}") from error

    @property
    def _sharing(self) -> int | None:
        sharing = permissions.study_sharing(Path(self.root))
        return permissions.PRIVATE if sharing is None and self._private else sharing

    def _with_parent(self, path: str) -> Path:
        """Create the parent folders of a path in a local store, and return the path."""
        sharing = self._sharing
        try:
            for folder in reversed(Path(path).relative_to(self.root).parents):
                permissions.make_folder(self.root / folder, sharing)
        except FileExistsError as error:  # callers would take that error to mean that another writer was first
            raise NotADirectoryError(f"{error.filename} is a file, not a folder") from None
        return Path(path)

    def _create(self, path: Path) -> Path:
        """Create an empty file with the store's permissions, and return its path."""
        sharing = self._sharing
        path.touch(0o666 if sharing is None else 0o600)
        permissions.set_sharing(path, sharing)
        return path

    def _put(self, path: str, data: bytes, exclusive: bool) -> None:
        if self.local:
            with drafts.atomically(self._with_parent(path), exclusive=exclusive) as draft:
                self._create(draft).write_bytes(data)
        else:
            transfers.upload(self.fs, data, path, exclusive)

    def _spool(self, name: str, chunks: Iterable[bytes | memoryview], cleanup: ExitStack) -> IO[bytes]:
        """Write chunks to a file on this machine, and return that file, open. Closing `cleanup` deletes it.

        In a folder, the file is the draft of `name`. For S3 it is a nameless temporary file, which is not left behind
        even if the process is killed.
        """
        file: IO[bytes]
        try:
            if self.local:
                draft = cleanup.enter_context(drafts.draft_for(self._with_parent(f"{self.root}/{name}")))
                file = self._create(draft).open("w+b")
            else:
                file = tempfile.TemporaryFile()  # noqa: SIM115 (`cleanup` closes it)
            cleanup.callback(_close_quietly, file)
            file.writelines(chunks)
            file.flush()
        except OSError as error:
            if self.local:
                raise StoreError(f"Cannot write {self.url}/{name}: {first_line(error)}") from error
            raise StoreError(
                f"Cannot write a temporary copy of {self.url}/{name} in {tempfile.gettempdir()}: {first_line(error)}. "
                "Set TMPDIR to a folder with free space, on every node."
            ) from error
        return file

    def _publish(self, name: str, data: bytes | IO[bytes]) -> dict[str, object]:
        """Store bytes, or a file that `_spool` returned, under `name`. Return the size and checksum for the marker."""
        if isinstance(data, bytes):
            self.write(name, data)
            return {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        with self._reporting("write", name):
            data.seek(0)
            checksum = hashlib.file_digest(cast(io.BufferedReader, data), "sha256")
            size = data.tell()
            if self.local:
                data.close()  # SMB cannot rename an open file
                drafts.publish(Path(data.name), Path(self.root, name))
            else:
                transfers.upload(self.fs, data, f"{self.root}/{name}")
        return {"bytes": size, "sha256": checksum.hexdigest()}

    def _finish(self, entry: str, attempt: str, files: Mapping[str, bytes | IO[bytes]], cleanup: ExitStack) -> bool:
        """Write an entry's files, then the marker file that completes it. Return False if another writer was first."""
        marker: dict[str, Any] = {"format": FORMAT, "attempt": attempt, "files": {}}
        try:
            with cleanup:
                for name, data in files.items():
                    marker["files"][name] = self._publish(f"{entry}/{attempt}/{name}", data)
            self.write(f"{entry}/{MARKER}", json.dumps(marker).encode(), exclusive=True)
        except (FileExistsError, StoreError) as error:
            # The marker may have been written although the server's reply was lost. The error may also come from
            # a winning attempt, which deletes the other attempts' folders.
            winner = self._marker(entry)
            if winner != marker:
                self.remove(f"{entry}/{attempt}")
                if winner is None and isinstance(error, StoreError) and not self._folder_was_removed(error):
                    raise
                return False
        for other_attempt in set(self.names(entry)) - {attempt, MARKER}:
            self.remove(f"{entry}/{other_attempt}")
        return True

    def _folder_was_removed(self, error: Exception) -> bool:
        """Return whether an attempt failed because another study that shares this store deleted its folder."""
        cause = error.__cause__
        return self.local and isinstance(cause, OSError) and cause.errno in (errno.ENOENT, errno.ESTALE)

    def _marker(self, entry: str) -> dict[str, Any] | None:
        """Return the record that lists an entry's files and checksums, or None if it is missing or malformed."""
        data = self.read(f"{entry}/{MARKER}") or b""
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            marker = json.loads(data)
            check_format(marker, FORMAT, f"{self.url}/{entry}")
            files = {name: {key: file[key] for key in ("bytes", "sha256")} for name, file in marker["files"].items()}
            return {"format": marker["format"], "attempt": marker["attempt"], "files": files} if files else None
        return None

    def _entry_files(self, entry: str) -> Iterator[tuple[str, str, Iterator[bytes]]]:
        """Yield each file of an entry as its name in the entry, its name in the store, and its verified chunks."""
        marker = self._marker(entry)
        if marker is None:
            raise Damaged(entry)
        for name, file in marker["files"].items():
            stored_name = f"{entry}/{marker['attempt']}/{name}"
            yield name, stored_name, self._verified_chunks(entry, stored_name, file["sha256"])

    def _verified_chunks(self, entry: str, name: str, sha256: str) -> Iterator[bytes]:
        """Yield a file's content in chunks, and then raise `Damaged` if the file is missing or fails its checksum."""
        checksum = hashlib.sha256()
        with self._reporting("read", name), suppress(FileNotFoundError, NotADirectoryError):
            for chunk in self._chunks(name):
                checksum.update(chunk)
                yield chunk
            if checksum.hexdigest() == sha256:
                return
        raise Damaged(entry)

    def _chunks(self, name: str) -> Iterator[bytes]:
        if self.local:
            with Path(self.root, name).open("rb") as file:
                yield from iter(partial(file.read, 2**20), b"")
        else:
            yield from transfers.download(self.fs, f"{self.root}/{name}")


def _exhaust(chunks: Iterator[bytes]) -> None:
    for _ in chunks:
        pass


def _close_quietly(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing a file repeats a write that failed on a full disk
        file.close()
