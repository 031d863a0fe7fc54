"""Checks that find out within seconds whether the Hugging Face Hub can be reached."""

import time
from queue import Empty, SimpleQueue
from threading import Thread

from nlichain.trainables.common.errors import InputError

PATIENCE = 10.0  # seconds to wait for a host's first response
_silent_until = 0.0  # the hub is not tried before this time, so a study with many encoders waits only once


class Unreachable(InputError):
    """A model or data file is not on this machine and cannot be downloaded now. `nlichain fetch` is the remedy."""


def ask_hub(repository: str, revision: str | None, kind: str = "model") -> Exception | None:
    """Ask the hub about a repository, and return the error that the request gave, or None if it succeeded.

    This waits at most `PATIENCE` seconds and then returns a `TimeoutError`. Call it before a download, which would
    wait forever for a hub that does not respond. `kind` is the repository's type: "model" or "dataset".
    """
    from huggingface_hub import repo_info

    global _silent_until
    answers: SimpleQueue[Exception | None] = SimpleQueue()

    # This runs in a thread, because the client's timeout applies to each IP address and does not cover DNS lookups.
    def ask() -> None:
        try:
            repo_info(repository, revision=revision, repo_type=kind, timeout=2 * PATIENCE)
            answers.put(None)
        except Exception as error:
            answers.put(error)

    if time.monotonic() >= _silent_until:
        Thread(target=ask, daemon=True).start()
        try:
            return answers.get(timeout=PATIENCE)
        except Empty:
            _silent_until = time.monotonic() + 6 * PATIENCE
    return TimeoutError(f"it did not answer in {PATIENCE:g} seconds")


def is_outage(refusal: Exception | None) -> bool:
    """Return whether an error from `ask_hub` means that the hub was not reached, so the repository may still exist."""
    from httpx2 import TransportError

    return isinstance(refusal, TransportError | ConnectionError | TimeoutError)
