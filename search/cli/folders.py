"""Commands that take a study folder."""

import json
import os
import webbrowser
from argparse import Namespace
from pathlib import Path

from nlichain.search.cli.files import layout_of
from nlichain.search.cli.results import comparison_text, show_selection
from nlichain.search.display.terminal import Display
from nlichain.search.report.options import ReportOptions
from nlichain.search.study.directory import StudyDirectory
from nlichain.trainables.common.store import Store


def report_options(arguments: Namespace) -> ReportOptions:
    return ReportOptions(tuple(arguments.by), arguments.categories, arguments.with_text)


def show_report_path(folder: str | Path) -> None:
    print(f"Report: {Store(folder).url}/report.html")


def select(arguments: Namespace) -> None:
    from nlichain.search.commands.select import select

    members = tuple(name.strip() for names in arguments.members for name in names.split(",") if name.strip())
    flags = {"cv": not arguments.no_cv, "max_members": arguments.max_members, "members": members}
    flags |= {"operator": arguments.operator} | ({"metric": arguments.metric} if arguments.metric else {})
    found = select(arguments.dir, arguments.out, flags, report_options(arguments), Display())
    if arguments.json:
        print(json.dumps(found, indent=1))
        return
    show_selection(found)
    if arguments.out or found["trials"] or found["zero_shot"]:
        show_report_path(arguments.out or arguments.dir)


def report(arguments: Namespace) -> None:
    from nlichain.search.commands.report import report

    report(arguments.dir, report_options(arguments), Display())
    show_report_path(arguments.dir)


def compare(arguments: Namespace) -> None:
    from nlichain.search.commands.compare import compare

    display, sides = Display(), (arguments.a, arguments.b)
    found = compare(sides, arguments.study, arguments.labels, layout_of(arguments), arguments.metric, display)
    for warning in found["warnings"]:
        display.warn(warning)
    print(json.dumps(found, indent=1) if arguments.json else comparison_text(found))


def clean(arguments: Namespace) -> None:
    from nlichain.search.commands.clean import clean

    clean(arguments.dir, arguments.dry_run, lambda line: print(line, flush=True))


def ui(arguments: Namespace) -> None:
    from nlichain.search.commands.ui import catch_up, choose_port, serve

    def ready(address: str) -> None:
        print(f"MLflow UI: {address} (Ctrl-C stops it)", flush=True)
        if not arguments.no_browser and (os.environ.get("DISPLAY") or os.uname().sysname == "Darwin"):
            webbrowser.open(address)

    directory, port = StudyDirectory.existing(arguments.dir), choose_port(arguments.port)
    catch_up(directory, Display())
    if (server := os.environ.get("MLFLOW_TRACKING_URI", "")).startswith("http"):
        print(f"MLflow UI: {server}")
    else:
        serve(directory, port, ready)
