"""One driver to a study folder. A dead driver's lock frees itself."""

import _thread
import json
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from nlichain.search.storage.directory import StudyDirectory
from nlichain.trainables.common.errors import InputError, StoreError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.store import Store

LEASE = "lease.json"
LEASE_SECONDS = 60


@contextmanager
def locked(directory: StudyDirectory) -> Iterator[None]:
    """The operating system's lock on this machine, and on S3 also a lease that other machines can see."""
    path = directory.local_folder / ".lock"
    try:
        created = [each for each in (path, *path.parents) if not each.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path)
        lock.acquire(timeout=0)
    except Timeout:
        raise _in_use(directory.store, "this machine") from None
    except OSError as error:
        raise InputError(f"{path.parent}: cannot be written ({error.strerror}). Choose another --out.") from None
    try:
        if directory.store.local:
            yield
        else:
            with _lease(directory.store, digest([socket.gethostname(), str(directory.local_folder)])):
                yield
    except InputError:  # a refused command leaves nothing behind
        with suppress(OSError):
            for each in created:
                each.unlink() if each == path else each.rmdir()
        raise
    finally:
        lock.release()


def _in_use(store: Store, where: str) -> InputError:
    return InputError(f"{store.url}: another nlichain is already running in it, on {where}. Wait for it, or stop it.")


@contextmanager
def _lease(store: Store, holder: str) -> Iterator[None]:
    def renew(exclusive: bool = False) -> None:
        lease = {"holder": holder, "host": socket.gethostname(), "until": time.time() + LEASE_SECONDS}
        store.write(LEASE, json.dumps(lease).encode(), exclusive=exclusive)

    def ours() -> bool:
        return (store.read_json(LEASE) or {"holder": holder})["holder"] == holder

    def keep() -> None:
        while not released.wait(LEASE_SECONDS / 4):
            with suppress(StoreError):  # the run's own writes report a store that is down
                if not ours():  # we were away for longer than the lease, and another driver has taken over
                    _thread.interrupt_main()
                    return
                renew()

    try:
        # Our own old lease is dead, or the local lock would not have been free.
        if (old := store.read_json(LEASE)) and old["holder"] != holder and old["until"] > time.time():
            raise _in_use(store, f"{old['host']} (if it has died, this clears within {LEASE_SECONDS} s)")
        if old:
            store.remove(LEASE)
        renew(exclusive=True)
    except FileExistsError:
        raise _in_use(store, "another machine") from None
    except StoreError as error:
        raise InputError(f"{error}. Check the bucket's name and your credentials.") from None
    released = threading.Event()
    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        released.set()
        keeper.join()
        with suppress(StoreError):
            if ours():
                store.remove(LEASE)
