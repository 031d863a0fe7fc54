"""This machine's speed, remembered for an hour.

Two timings differ by a fifth or more, so `check` and the `run` after it would otherwise often choose different plans.
"""

import socket
import time
from contextlib import suppress

from platformdirs import user_cache_path

from nlichain.trainables.common.drafts import atomically
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.hyperparameters import Precision

REMEMBERED_SECONDS = 3600


def seconds_per_weight(threads: int, precision: Precision) -> float:
    """Return the seconds that a large linear layer takes on this many threads, for one weight and one token."""
    from nlichain.trainables.models.precision import choose_precision  # imports torch
    from nlichain.trainables.training import speed

    chosen = choose_precision(precision, False, speed.PROBE_WIDTH)
    path = user_cache_path("nlichain") / "speeds" / digest(f"{socket.gethostname()} {threads} {chosen}")
    with suppress(OSError, ValueError):
        if time.time() - path.stat().st_mtime < REMEMBERED_SECONDS:
            return float(path.read_text())
    seconds = speed.seconds_per_weight(threads, precision)
    with suppress(OSError):  # The home folder may be read-only.
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomically(path) as draft:
            draft.write_text(str(seconds))
    return seconds
