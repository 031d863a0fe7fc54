"""Kills the leftover processes of a local Ray and removes its folder, even if the driver is killed.

If Ray is stopped while it starts, or its driver is killed, its agents keep running for a minute or for ever. The
janitor is a process that waits until the driver's pipe closes, and recognises Ray's processes by their private HOME.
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
    """Kill every process whose HOME is `home`, and remove that folder, when the block ends or this process dies."""
    process = subprocess.Popen(
        [sys.executable, "-P", __file__, home],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # so that Ctrl-C does not reach it
    )
    try:
        yield
    finally:
        process.communicate()


def _clean_up(home: str) -> None:
    import psutil

    real_home = os.path.realpath(home)

    def belongs_to_ray(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            # Setting this title can erase a process's environment, so a worker is recognised by its open log file.
            if process.name().startswith("ray::"):
                return any(file.path.startswith(f"{real_home}/") for file in process.open_files())
            return process.environ().get("HOME") == home
        return False

    for _ in range(100):  # repeated, because Ray may start another process while it is being killed
        remaining = [process for process in psutil.process_iter() if belongs_to_ray(process)]
        if not remaining:
            break
        for process in remaining:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.1)
    shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm sends SIGTERM to every process of a job, and SIGKILL later
    sys.stdin.read()
    _clean_up(sys.argv[1])
