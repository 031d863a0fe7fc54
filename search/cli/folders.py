"""Commands that take a study folder."""

import json
import os
import signal
import socket
import subprocess
import time
import webbrowser
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from nlichain.ensembling.selection import Options
from nlichain.search.cli.display import Display, show_selection
from nlichain.search.commands import select as summary
from nlichain.search.report import ReportOptions
from nlichain.search.storage.directory import StudyDirectory
from nlichain.search.storage.lock import locked
from nlichain.search.tracking.process import ui_command
from nlichain.search.tracking.runs import mirrored
from nlichain.trainables.common.errors import InputError, RunError
from nlichain.trainables.common.store import Store


def report_options(arguments: Namespace) -> ReportOptions:
    return ReportOptions(tuple(arguments.by), arguments.categories, arguments.with_text)


def show_report_path(folder: str | Path) -> None:
    print(f"Report: {Store(folder).url}/report.html")


def select(arguments: Namespace) -> None:
    members = tuple(name.strip() for names in arguments.members for name in names.split(",") if name.strip())
    options = Options(
        arguments.metric or "accuracy", not arguments.no_cv, arguments.max_members, members, arguments.operator
    )
    display = Display()
    found = summary.select(
        arguments.dir, arguments.out, options, bool(arguments.metric), report_options(arguments), display
    )
    for warning in found["warnings"]:
        display.warn(warning)
    if arguments.json:
        print(json.dumps(found, indent=1))
        return
    show_selection(found)
    if arguments.out or found["trials"]:
        show_report_path(arguments.out or arguments.dir)


def report(arguments: Namespace) -> None:
    summary.rebuild(arguments.dir, None, report_options(arguments), Display())
    show_report_path(arguments.dir)


def clean(arguments: Namespace) -> None:
    from nlichain.search.commands.clean import clean

    clean(arguments.dir, arguments.dry_run, lambda line: print(line, flush=True))


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def ui(arguments: Namespace) -> None:
    directory, display = StudyDirectory.existing(arguments.dir), Display()
    port = arguments.port or next(port for port in range(5000, 65536) if not _listening(port))
    if not 0 < port < 65536 or _listening(port):
        raise InputError(f"--port {port}: is taken, or is no port. Choose another.")
    # A running driver keeps MLflow up to date itself.
    with suppress(InputError), locked(directory), mirrored(directory, directory.manifest(), display) as mirror:
        mirror.begin()
        summary.mirror_published(directory, mirror)
    if (server := os.environ.get("MLFLOW_TRACKING_URI", "")).startswith("http"):
        print(f"MLflow UI: {server}")
        return
    command, variables = ui_command(directory.local_folder, port)
    with (directory.local_folder / "mlflow-ui.log").open("w") as log:
        process = subprocess.Popen(command, env=variables | dict(os.environ), stdout=log, stderr=log, process_group=0)
    try:
        while not _listening(port) and process.poll() is None:
            time.sleep(0.2)
        if process.poll() is None:
            address = f"http://127.0.0.1:{port}"
            print(f"MLflow UI: {address} (Ctrl-C stops it)", flush=True)
            if not arguments.no_browser and (os.environ.get("DISPLAY") or os.uname().sysname == "Darwin"):
                webbrowser.open(address)
        process.wait()
        raise RunError(f"The MLflow UI stopped. See {log.name}.")
    except KeyboardInterrupt:
        pass
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
