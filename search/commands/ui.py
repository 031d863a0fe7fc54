"""The `ui` command, which brings MLflow up to date with a study folder and serves the MLflow UI on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from nlichain.search.report.page import SHOWS_DATA
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.disks import is_shared
from nlichain.search.study.lock import current_holder, locked
from nlichain.search.study.outputs import REPORT, SELECTION, SUMMARY, stored_summary
from nlichain.search.tracking.database import database_path
from nlichain.search.tracking.process import tracking_uri, user_tracking_uri
from nlichain.search.tracking.runs import mirrored
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError, RunError, StoreError

REFRESH_SECONDS = 15  # the pause between updates while the study runs on another machine


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def choose_port(asked: int | None) -> int:
    """Return the port that the user asked for or, if they gave none, the first free port from 5000 upwards."""
    port = asked or next(port for port in range(5000, 65536) if not _listening(port))
    if not 0 < port < 65536 or _listening(port):
        raise InputError(f"--port {port}: this port is in use or is not between 1 and 65535. Choose another port.")
    return port


def _has_database_per_machine(directory: StudyDirectory) -> bool:
    """Return whether each machine mirrors this study in a separate database, as on S3 or a shared file system."""
    return not user_tracking_uri() and (not directory.store.local or is_shared(directory.local_folder))


def catch_up(directory: StudyDirectory, progress: Progress) -> None:
    """Send a study's records to MLflow, unless a running nlichain command already writes to the same database."""
    with suppress(InputError):
        if not _has_database_per_machine(directory):
            with locked(directory):
                _send_records(directory, progress, still_running=False)
            return
        # The folder is not locked here, because that could make a job that starts on another machine fail.
        holder = current_holder(directory)
        if holder is None or holder.local_pid is None:
            _send_records(directory, progress, still_running=holder is not None)


def _send_records(directory: StudyDirectory, progress: Progress, still_running: bool) -> None:
    with mirrored(directory, directory.manifest(), progress.warn, "RUNNING" if still_running else "KILLED") as mirror:
        mirror.begin()
        summary = stored_summary(directory)
        if summary and not still_running:
            stored = {name: directory.store.read(name) or b"" for name in (SUMMARY, REPORT, SELECTION)}
            texts = {name: data.decode(errors="replace") for name, data in stored.items()}
            mirror.concluded(summary, {name: text for name, text in texts.items() if text and SHOWS_DATA not in text})


def serve(directory: StudyDirectory, port: int, ready: Callable[[str], None]) -> None:
    """Serve the MLflow UI until the user interrupts it. Call `ready` with the UI's address once it is listening."""
    folder = directory.local_folder
    # With one worker and no job runner, the server uses an eighth of the memory that it would by default.
    command = [sys.executable, "-m", "mlflow", "ui", "--backend-store-uri", tracking_uri(folder), "--workers", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--artifacts-destination", str(folder / "mlartifacts")]
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ}
    folder.mkdir(parents=True, exist_ok=True)
    with database_path(folder).with_name("mlflow-ui.log").open("w") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log, process_group=0)
    try:
        while not _listening(port) and server.poll() is None:
            time.sleep(0.2)
        if server.poll() is None:
            ready(f"http://127.0.0.1:{port}")
        if _has_database_per_machine(directory):
            _follow(directory, server)
        server.wait()
        raise RunError(f"The MLflow UI stopped unexpectedly. Its log is in {log.name}.")
    except KeyboardInterrupt:
        pass
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)


def _follow(directory: StudyDirectory, server: subprocess.Popen[bytes]) -> None:
    """Until the UI's server exits, update this machine's MLflow database while the study runs, and once afterwards."""
    was_running = True  # a driver may have ended since the first update
    while server.poll() is None:
        time.sleep(REFRESH_SECONDS)
        with suppress(StoreError):  # the next pass tries again
            is_running = current_holder(directory) is not None
            if is_running or was_running:
                catch_up(directory, Progress())
            was_running = is_running
