"""This machine's speed, which is remembered for as long as new timings agree with it.

Timings vary, so `check` and the `run` after it would otherwise often choose different plans. A timing that was made
while the machine was busy can be several times too slow, and must not decide the plans of later studies.
"""

import socket
import time
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from nlichain.trainables.common.drafts import atomically
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.hyperparameters import Precision

RECENT_SECONDS = 120  # A process does not time a speed again so soon, because one command asks for it many times.
MAX_NOISE = 1.25  # Two timings agree unless one is this many times the other.
_recent: dict[Path, tuple[float, float]] = {}  # the moment and the result of this process's latest timing, by its file


def seconds_per_weight(threads: int, precision: Precision) -> float:
    """Return the seconds that a large linear layer takes on this many threads, for one weight and one token."""
    from nlichain.trainables.models.precision import choose_precision  # imports torch
    from nlichain.trainables.training import speed

    chosen = choose_precision(precision, False, speed.PROBE_WIDTH)
    path = user_cache_path("nlichain") / "speeds" / digest(f"{socket.gethostname()} {threads} {chosen}")
    if path not in _recent or time.monotonic() >= _recent[path][0] + RECENT_SECONDS:
        seconds = _steadied(speed.seconds_per_weight(threads, precision), path)
        _recent[path] = time.monotonic(), seconds
    return _recent[path][1]


def _steadied(seconds: float, path: Path) -> float:
    """Return the timing in the file at `path` if the new one agrees with it. Otherwise store and return the new one."""
    with suppress(OSError, ValueError):
        if 1 / MAX_NOISE < (remembered := float(path.read_text())) / seconds < MAX_NOISE:
            return remembered
    with suppress(OSError):  # The home folder may be read-only.
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomically(path) as draft:
            draft.write_text(str(seconds))
    return seconds
