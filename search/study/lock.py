"""One driver to a study folder. A dead driver's lock frees itself."""

import _thread
import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nlichain.search.study.claims import Claim
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.disks import is_shared
from nlichain.trainables.common.errors import InputError, StoreError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.store import Store

LEASE = "lease.json"
LEASE_SECONDS = 60


class _InUse(InputError):
    def __init__(self, store: Store, where: str) -> None:
        super().__init__(
            f"{store.url}: another nlichain is already running in it, on {where}. Wait for it, or stop it."
        )


def _if_alive(host: str) -> str:
    return f"{host} (if it has died, this clears within {LEASE_SECONDS} s)"


@contextmanager
def locked(directory: StudyDirectory) -> Iterator[None]:
    """A job that Slurm has requeued waits out what its predecessor left, where any other is refused at once."""
    requeued = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    gives_up = time.monotonic() + 1.5 * LEASE_SECONDS * requeued
    with ExitStack() as stack:
        while True:
            try:
                stack.enter_context(_held(directory))
                break
            except _InUse:
                if time.monotonic() >= gives_up:
                    raise
                time.sleep(LEASE_SECONDS / 60)
        yield


@contextmanager
def _held(directory: StudyDirectory) -> Iterator[None]:
    """Its folder, and on S3 also a lease that other machines can see."""
    store, folder = directory.store, directory.local_folder
    lock, created = folder / ".lock", list[Path]()
    try:
        with ExitStack() as stack:
            try:
                created = [each for each in (lock, *lock.parents) if not each.exists()]
                folder.mkdir(parents=True, exist_ok=True)
                # On a shared file system flock may fail, hold for one node only, or outlive a node that has died.
                if own_disk := not is_shared(folder):
                    stack.enter_context(FileLock(lock, timeout=0))
                stack.enter_context(_claimed(store, folder, own_disk))  # other machines may mount this disk
            except Timeout:
                created = []
                raise _InUse(store, "this machine") from None
            except OSError as error:
                raise InputError(f"{folder}: cannot be written ({error.strerror}). Choose another --out.") from None
            if not store.local:
                stack.enter_context(_lease(store, digest([socket.gethostname(), str(folder)])))
            yield
    except InputError:  # a refused command leaves nothing behind
        with suppress(OSError):
            for each in created:
                each.unlink(missing_ok=True) if each == lock else each.rmdir()
        raise


@contextmanager
def _kept(renew: Callable[[], bool]) -> Iterator[None]:
    def keep() -> None:
        while not released.wait(LEASE_SECONDS / 4):
            if not renew():  # we were away for longer than the lease, and another driver has taken over
                _thread.interrupt_main()
                return

    released = threading.Event()
    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        released.set()
        keeper.join()


@contextmanager
def _claimed(store: Store, folder: Path, own_disk: bool) -> Iterator[None]:
    claim = Claim(folder, locked=own_disk)
    try:
        if host := claim.make(LEASE_SECONDS):
            raise _InUse(store, _if_alive(host))
        with _kept(claim.renew):
            yield
    finally:
        claim.withdraw()


@contextmanager
def _lease(store: Store, holder: str) -> Iterator[None]:
    def write(exclusive: bool = False) -> None:
        lease = {"holder": holder, "host": socket.gethostname(), "until": time.time() + LEASE_SECONDS}
        store.write(LEASE, json.dumps(lease).encode(), exclusive=exclusive)

    def ours() -> bool:
        return (store.read_json(LEASE) or {"holder": holder})["holder"] == holder

    def renew() -> bool:
        with suppress(StoreError):  # the run's own writes report a store that is down
            if not ours():
                return False
            write()
        return True

    try:
        # Our own old lease is dead, or the local folder would not have been free.
        if (old := store.read_json(LEASE)) and old["holder"] != holder and old["until"] > time.time():
            raise _InUse(store, _if_alive(old["host"]))
        if old:
            store.remove(LEASE)
        write(exclusive=True)
    except FileExistsError:
        raise _InUse(store, "another machine") from None
    except StoreError as error:
        raise InputError(f"{error}. Check the bucket's name and your credentials.") from None
    try:
        with _kept(renew):
            yield
    finally:
        with suppress(StoreError):
            if ours():
                store.remove(LEASE)
