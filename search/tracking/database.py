"""A study's own mlflow.db.

SQLite is not safe over a shared file system. There it opens a copy on this machine's disk, and the folder's file is
only read or replaced whole. Where two machines change it at once, one's change is lost, and the record makes that good.
"""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from nlichain.search.study.disks import is_shared, own_scratch
from nlichain.trainables.common.errors import StoreError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.store import Store

NAME = "mlflow.db"
JOURNAL = f"{NAME}-journal"  # undoes a write that a crash cut short


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


def _stamp(path: Path) -> str:
    """Changes when a database does: its header counts the commits. Empty where there is none."""
    with suppress(FileNotFoundError), path.open("rb") as stream:
        found = os.fstat(stream.fileno())
        return f"{found.st_mtime_ns} {found.st_size} {stream.read(100).hex()}"
    return ""


def _copy(source: Path, target: Path) -> None:
    """Whole or not at all, and while other processes have either open."""
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def _require_sound(connection: sqlite3.Connection) -> None:
    if connection.execute("PRAGMA quick_check").fetchone() != ("ok",):
        raise sqlite3.DatabaseError("damaged")


class Database:
    def __init__(self, folder: Path) -> None:
        self._stored, self.artifacts = folder / NAME, (folder / "mlartifacts").as_uri()
        self.path = self._stored  # what SQLite opens. This machine's processes share a copy, as they would the file
        if is_shared(folder):
            self.path = own_scratch() / digest(os.path.realpath(folder)) / NAME
            self.path.parent.mkdir(exist_ok=True)
        # The stamps of both files when they last agreed.
        self._theirs, self._ours = self.path.with_name("stored.stamp"), self.path.with_name("copy.stamp")

    def prepare(self, create_schema: Callable[[Path], None]) -> None:
        """Make sure of it, and that it points at the folder's artifacts even if the folder has moved."""
        self.pull()
        try:
            with closing(sqlite3.connect(f"{self.path.as_uri()}?mode=rw", uri=True)) as connection, connection:
                _require_sound(connection)
                for (old,) in connection.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall():
                    if old.endswith("/mlartifacts") and old != self.artifacts:
                        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                            change = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                            connection.execute(change, (old, self.artifacts))
            return
        except sqlite3.DatabaseError as error:
            if "locked" in str(error):
                raise
            if self.path.exists():
                self.path.replace(self.path.with_name(f"{NAME}.damaged"))
        # Creating the schema takes seconds, and a database that was killed half-way through never opens again.
        with tempfile.TemporaryDirectory(dir=own_scratch() if is_shared(Path(tempfile.gettempdir())) else None) as new:
            create_schema(Path(new, NAME))
            _copy(Path(new, NAME), self.path)

    def pull(self) -> bool:
        """Take the folder's file, if it has changed. Returns whether it had."""
        if self.path == self._stored:
            return False
        with FileLock(self.path.with_name("lock")):
            stamp, before = _stamp(self._stored), self._recalled(self._theirs)
            if stamp == before and (self.path.exists() or not stamp):
                return False
            if not (stamp and self._take()):
                self.path.unlink(missing_ok=True)
            self._theirs.write_text(_stamp(self._stored) and stamp)
            self._ours.write_text(_stamp(self.path))
        return True

    def _take(self) -> bool:
        with tempfile.TemporaryDirectory(dir=self.path.parent) as scratch:
            shutil.copyfile(self._stored, arrived := Path(scratch, NAME))
            with suppress(FileNotFoundError):
                shutil.copyfile(self._stored.with_name(JOURNAL), arrived.with_name(JOURNAL))
            try:
                with closing(sqlite3.connect(arrived)) as connection:
                    _require_sound(connection)
            except sqlite3.DatabaseError:
                self._stored.replace(self._stored.with_name(f"{NAME}.damaged"))
                return False
            _copy(arrived, self.path)
        return True

    def push(self) -> None:
        """Replace the folder's file, if the copy has changed."""
        if self.path == self._stored:
            return
        with FileLock(self.path.with_name("lock")), tempfile.TemporaryDirectory(dir=self.path.parent) as scratch:
            if (stamp := _stamp(self.path)) in ("", self._recalled(self._ours)):
                return
            _copy(self.path, leaving := Path(scratch, NAME))
            folder = Store(self._stored.parent)
            folder.remove(JOURNAL)  # it would undo pages of the new file
            folder.write(NAME, leaving.read_bytes())
            self._theirs.write_text(_stamp(self._stored))
            self._ours.write_text(stamp)

    def exchange(self) -> None:
        """For a viewer: show what other machines wrote, or else keep the user's edits. It may fail until later."""
        with suppress(OSError, StoreError, sqlite3.Error):
            if not self.pull() and self._stored.exists():
                self.push()

    @staticmethod
    def _recalled(path: Path) -> str:
        return path.read_text() if path.exists() else ""
