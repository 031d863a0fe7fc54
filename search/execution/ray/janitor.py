"""Ends what is left of a private Ray, and removes its folder, however the driver ends.

Ray's agents outlive a Ray that is stopped while it starts, or whose driver is killed, by a minute or for good. The
janitor is a process that waits for the driver's pipe to close, and knows Ray's processes by their private HOME.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def janitor(home: str) -> Iterator[None]:
    process = subprocess.Popen(
        [sys.executable, "-P", __file__, home],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of Ctrl-C's reach
    )
    try:
        yield
    finally:
        process.communicate()


def _sweep(home: str) -> None:
    import psutil

    def is_rays(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            if process.name().startswith("ray::"):  # setting that title can wipe the environment, but its log is there
                return any(file.path.startswith(f"{real}/") for file in process.open_files())
            return process.environ().get("HOME") == home
        return False

    real = os.path.realpath(home)
    for _ in range(100):  # again until none is left: a dying Ray may still start one
        if not (left := list(filter(is_rays, psutil.process_iter()))):
            break
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.1)
    shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm sends it to a whole job, and SIGKILL only later
    sys.stdin.read()
    _sweep(sys.argv[1])
