"""Holding a folder against other machines, with neither file locks nor hard links.

A driver makes an empty file whose name says who it is, and then looks for others. Of two that come at once, at least
one sees the other. It touches its file while it runs, and ages are compared on the file server's clock. An empty file
needs no room, so `clean` works on a full disk.
"""

import os
import re
import socket
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

import psutil

from nlichain.trainables.common.hashing import digest

FORMAT = 1
_NAME = re.compile(r"\.claim(?P<format>\d+)-(?:(?P<scope>\w+)-(?P<pid>\d+)-\w+-(?P<host>.*)|.*)")
LOCKED = "locked"  # the scope of a driver that has the folder on its own disk, and holds the system's lock on it


def _process_table() -> str:
    """The same for two processes only if they know each other by the same ids."""
    facts = [socket.gethostname()]
    with suppress(OSError):
        facts += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return digest(facts)[:12]


class Claim:
    def __init__(self, folder: Path, locked: bool) -> None:
        self._locked, self._table, host = locked, _process_table(), quote(socket.gethostname(), safe="")
        scope = LOCKED if locked else self._table
        self._path = folder / f".claim{FORMAT}-{scope}-{os.getpid()}-{uuid.uuid4().hex[:8]}-{host}"

    def make(self, lifetime: float) -> str | None:
        """Returns the host of a claim that stands in the way. Those of dead drivers are removed."""
        self._path.touch()
        now = self._path.stat().st_mtime
        for path in self._path.parent.iterdir():
            if path != self._path and (other := _NAME.fullmatch(path.name)):
                with suppress(FileNotFoundError), path.open() as stream:  # opening it gets past NFS's cached times
                    if os.fstat(stream.fileno()).st_mtime + lifetime > now and not self._is_dead(other):
                        return unquote(other["host"] or "another machine")
                path.unlink(missing_ok=True)
        return None

    def _is_dead(self, other: re.Match[str]) -> bool:
        if int(other["format"]) != FORMAT:
            return False
        if other["scope"] == LOCKED:
            return self._locked
        return other["scope"] == self._table and not psutil.pid_exists(int(other["pid"]))

    def renew(self) -> bool:
        """False if another driver has found it too old, and removed it."""
        try:
            os.utime(self._path)
        except OSError as error:  # the run's own writes report a file system that is down
            return not isinstance(error, FileNotFoundError)
        return True

    def withdraw(self) -> None:
        with suppress(OSError):
            self._path.unlink()
