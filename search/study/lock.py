"""The lease (a lock that expires unless renewed) that lets one driver (an nlichain command) write to a study folder.

The lease works in the same way on a local disk, a shared file system and S3, and needs no file locks. A driver creates
an empty claim file whose name identifies its process, and then looks for other drivers' claims. If two drivers start
at the same time, at least one sees the other's claim. The holder renews its claim by touching the file. An empty file
needs no disk space, so `nlichain clean` can take the lease on a full disk.
"""

import _thread
import ctypes
import os
import random
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import psutil

from nlichain.search.study.directory import StudyDirectory
from nlichain.trainables.common.drafts import process_scope, remove_abandoned
from nlichain.trainables.common.errors import InputError, RunError, StoreError
from nlichain.trainables.common.store import Store
from nlichain.trainables.migrations.drafts import remove_old_drafts

LEASE_SECONDS = 60
MIN_ATTEMPTS = 4  # drivers that start together may see each other's claims, so each steps back and tries again
_ANY_CLAIM = re.compile(r"\.claim\d+-.*")
# The scope is the hash from `process_scope`. Any other word in its place means that the claim has no scope.
_CLAIM = re.compile(r"\.claim1-(?:(?P<scope>[0-9a-f]{12})|\w+)-(?P<pid>\d+)-\w+-(?P<host>.*)")


class Holder(NamedTuple):
    """The nlichain process that holds the lock on a study folder."""

    host: str
    local_pid: int | None = None  # its process id, if it runs on this machine


@contextmanager
def locked(directory: StudyDirectory) -> Iterator[None]:
    """Lock a study folder against other nlichain commands while the block runs. Create the folder if it is missing.

    If the lock is lost, because this process could not renew it and another command took over, the calling thread is
    interrupted as if by Ctrl-C. If the block raises an `InputError`, the folders that this created are removed again.

    Raises:
        InputError: Another command holds the lock, or the folder cannot be written. A job that Slurm has requeued
            first waits long enough for its predecessor's lock to expire.
    """
    store = directory.store
    claim = f".claim1-{process_scope()}-{os.getpid()}-{uuid.uuid4().hex[:8]}-{quote(socket.gethostname(), safe='')}"
    folders = [Path(store.root), *Path(store.root).parents] if store.local else []
    new_folders = [folder for folder in folders if not os.path.lexists(folder)]
    try:
        with _acquired(store, claim), _renewed(store, claim):
            directory.remove_abandoned_drafts()
            for folder in folders[:2]:  # exports are usually written inside the study folder or beside it
                remove_abandoned(folder)
                remove_old_drafts(folder)
            yield
    except InputError:
        with suppress(OSError):
            for folder in new_folders:
                folder.rmdir()
        raise


def current_holder(directory: StudyDirectory) -> Holder | None:
    """Return the process that has locked a study folder, or None. This writes nothing, and uses the local clock."""
    holders = (_live_holder(directory.store, claim, time.time()) for claim in _claims(directory.store))
    return next(filter(None, holders), None)


@contextmanager
def _acquired(store: Store, claim: str) -> Iterator[None]:
    """Lock the folder `store` during the block, or raise an `InputError` that names the process that has locked it.

    `claim` is the name of the empty file that marks the lock as this process's. It is deleted when the block ends.
    """
    requeued = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    deadline = time.monotonic() + (1.5 * LEASE_SECONDS if requeued else 0)
    attempt = 0
    try:
        while holder := _try_claim(store, claim):
            attempt += 1
            if attempt >= MIN_ATTEMPTS and time.monotonic() >= deadline:
                raise _in_use_error(store, holder)
            time.sleep(random.SystemRandom().uniform(0, min(0.1 * attempt, 1)))
        yield
    finally:
        with suppress(StoreError):
            store.remove(claim)


def _try_claim(store: Store, claim: str) -> Holder | None:
    """Try once to lock the folder, by creating the empty file `claim`. Return None on success.

    If a live process has such a file too, delete ours and return that process. Dead processes' files are deleted.
    """
    try:
        store.touch(claim, create=True)
        now = store.modified(claim) or time.time()  # ages are measured on the server's clock, which all drivers share
        for other_claim in _claims(store) - {claim}:
            if holder := _live_holder(store, other_claim, now):
                store.remove(claim)
                return holder
            store.remove(other_claim)
    except StoreError as error:
        cause = getattr(error.__cause__, "strerror", None) or error.__cause__
        remedy = "Choose another --out." if store.local else "Check the bucket's name and your credentials."
        raise InputError(f"{store.url}: the study folder cannot be written ({cause}). {remedy}") from None
    return None


def _claims(store: Store) -> set[str]:
    return set(filter(_ANY_CLAIM.fullmatch, store.names()))


def _live_holder(store: Store, claim: str, now: float) -> Holder | None:
    """Return the process that created the lock file `claim`, or None if it has ended or the file has expired.

    A driver on this machine keeps its lease for as long as its process exists, even while it is suspended. A claim is
    from this machine if it has this host's name and either this process's scope or none. The scope tells apart
    containers that share a host name but cannot see each other's processes.
    """
    renewed = store.modified(claim)
    if renewed is None:
        return None
    age = now - renewed
    host = "another machine"
    if match := _CLAIM.fullmatch(claim):
        host = unquote(match["host"])
        if host == socket.gethostname() and match["scope"] in (None, process_scope()):
            pid = int(match["pid"])
            with suppress(psutil.AccessDenied):
                return Holder(host, pid) if _process_holds_claim(pid, age) else None
    return Holder(host) if age < LEASE_SECONDS else None


def _process_holds_claim(pid: int, claim_age: float) -> bool:
    """Return whether the local process `pid` is alive, and wrote the lock file last touched `claim_age` seconds ago."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        # A process that started after an expired claim's last renewal has only reused the dead driver's id.
        id_was_reused = claim_age >= LEASE_SECONDS and time.time() - process.create_time() <= claim_age
        return process.status() != psutil.STATUS_ZOMBIE and not id_was_reused
    return False


def _in_use_error(store: Store, holder: Holder) -> InputError:
    message = f"{store.url}: another nlichain command is already running in this folder"
    if holder.local_pid:
        return InputError(f"{message}, as process {holder.local_pid}. Wait for it to finish, or stop it.")
    return InputError(
        f"{message}, on {holder.host}. Wait for it to finish, or stop it. "
        f"If it has crashed, its lock clears within {LEASE_SECONDS} s."
    )


@contextmanager
def _renewed(store: Store, claim: str) -> Iterator[None]:
    """Keep touching the lock file `claim` during the block. Interrupt this thread if the file is deleted."""
    released = threading.Event()
    holder = threading.current_thread()

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 4):
            with suppress(StoreError):  # if the store is down, the command's own writes will report that
                if not store.touch(claim, create=False):
                    if holder is threading.main_thread():
                        _thread.interrupt_main()
                    else:  # signals reach only the main thread, which belongs to the user's program
                        holder_id = ctypes.c_ulong(holder.ident or 0)
                        ctypes.pythonapi.PyThreadState_SetAsyncExc(holder_id, ctypes.py_object(KeyboardInterrupt))
                    return

    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    except KeyboardInterrupt:
        if holder is threading.main_thread():
            raise
        raise RunError(
            f"{store.url}: the study lost its lock on this folder, which was deleted or taken by another command. "
            "Run it again when no other command uses the folder."
        ) from None
    finally:
        released.set()
        thread.join()
