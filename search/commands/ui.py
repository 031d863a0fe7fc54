"""`ui`: bring MLflow up to date with a study folder, and serve its UI on loopback."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress

from nlichain.search.report.page import SHOWS_DATA
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.lock import locked
from nlichain.search.study.outputs import REPORT, SUMMARY, stored_summary
from nlichain.search.study.selection import SELECTION
from nlichain.search.tracking.process import own_database, ui_command
from nlichain.search.tracking.runs import mirrored
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError, RunError

REFRESH_SECONDS = 2  # how far the UI may be behind a study that runs on another node


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def choose_port(asked: int | None) -> int:
    port = asked or next(port for port in range(5000, 65536) if not _listening(port))
    if not 0 < port < 65536 or _listening(port):
        raise InputError(f"--port {port}: is taken, or is no port. Choose another.")
    return port


def catch_up(directory: StudyDirectory, progress: Progress) -> None:
    """Give MLflow what the folder holds, and leave that as it is. A running driver does this itself."""
    with suppress(InputError), locked(directory), mirrored(directory, directory.manifest(), progress.warn) as mirror:
        mirror.begin()
        if summary := stored_summary(directory):
            stored = {name: directory.store.read(name) or b"" for name in (SUMMARY, REPORT, SELECTION)}
            texts = {name: data.decode(errors="replace") for name, data in stored.items()}
            mirror.concluded(summary, {name: text for name, text in texts.items() if text and SHOWS_DATA not in text})


def serve(directory: StudyDirectory, port: int, ready: Callable[[str], None]) -> None:
    """Until it is interrupted. `ready` gets the address."""
    command, variables = ui_command(directory.local_folder, port)
    directory.local_folder.mkdir(parents=True, exist_ok=True)
    database = own_database(directory.local_folder)
    if database:
        database.pull()
    with ((database.path.parent if database else directory.local_folder) / "mlflow-ui.log").open("w") as log:
        process = subprocess.Popen(command, env=variables | dict(os.environ), stdout=log, stderr=log, process_group=0)
    try:
        while not _listening(port) and process.poll() is None:
            time.sleep(0.2)
        if process.poll() is None:
            ready(f"http://127.0.0.1:{port}")
        while process.poll() is None:
            time.sleep(REFRESH_SECONDS)
            if database:
                database.exchange()
        raise RunError(f"The MLflow UI stopped. See {log.name}.")
    except KeyboardInterrupt:
        pass
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        if database:
            database.exchange()
