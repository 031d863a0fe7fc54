"""Runs the commands that work on an existing study folder."""

import json
import os
import webbrowser
from argparse import Namespace

from nlichain.search.cli.files import data_source, layout_from_flags
from nlichain.search.cli.results import comparison_text, print_outcome, print_report_path, print_selection
from nlichain.search.display.terminal import Display
from nlichain.search.report.options import ReportOptions
from nlichain.search.study.directory import StudyDirectory


def report_options(arguments: Namespace) -> ReportOptions:
    """Convert the --by, --categories and --with-text flags into options for the report."""
    return ReportOptions(tuple(arguments.by), arguments.categories, arguments.with_text)


def select(arguments: Namespace) -> None:
    """Run `nlichain select`, and print the scores of the selected ensemble."""
    from nlichain.search.commands.select import select

    members = tuple(name.strip() for names in arguments.members for name in names.split(",") if name.strip())
    flags = {
        "cv": not arguments.no_cv,
        "max_members": arguments.max_members,
        "members": members,
        "operator": arguments.operator,
    }
    if arguments.metric:
        flags["metric"] = arguments.metric
    summary = select(arguments.dir, arguments.out, flags, report_options(arguments), Display())
    if arguments.json:
        print(json.dumps(summary, indent=1))
        return
    print_selection(summary)
    is_study = summary["trials"] or summary["zero_shot"]
    if arguments.out or is_study:
        print_report_path(arguments.out or arguments.dir)
    print_outcome(summary, arguments.dir if is_study and not arguments.out else None)


def report(arguments: Namespace) -> None:
    """Run `nlichain report`, and print the path of the rebuilt report, and whether the model can be used."""
    from nlichain.search.commands.steps.conclusions import rebuild

    summary = rebuild(StudyDirectory.existing(arguments.dir), None, report_options(arguments), Display())
    print_report_path(arguments.dir)
    print_outcome(summary, arguments.dir)


def compare(arguments: Namespace) -> None:
    """Run `nlichain compare`, and print both models' scores and the result of the significance test."""
    from nlichain.search.commands.compare import compare

    display = Display()
    layout = layout_from_flags(arguments)
    labels = None if arguments.labels is None else data_source(arguments.labels)
    result = compare((arguments.a, arguments.b), arguments.study, labels, layout, arguments.metric, display)
    for warning in result["warnings"]:
        display.warn(warning)
    print(json.dumps(result, indent=1) if arguments.json else comparison_text(result))


def clean(arguments: Namespace) -> None:
    """Run `nlichain clean`, which deletes unused weights from a study folder."""
    from nlichain.search.commands.clean import clean

    clean(arguments.dir, arguments.dry_run, lambda line: print(line, flush=True))


def ui(arguments: Namespace) -> None:
    """Run `nlichain ui`: send the study's latest results to MLflow, and serve the UI unless a server is configured."""
    from nlichain.search.commands.ui import catch_up, choose_port, serve

    def announce(address: str) -> None:
        print(f"MLflow UI: {address} (press Ctrl-C to stop the server)", flush=True)
        has_desktop = os.environ.get("DISPLAY") or os.uname().sysname == "Darwin"
        if has_desktop and not arguments.no_browser:
            webbrowser.open(address)

    directory = StudyDirectory.existing(arguments.dir)
    port = choose_port(arguments.port)
    catch_up(directory, Display())
    server = os.environ.get("MLFLOW_TRACKING_URI", "")
    if server.startswith("http"):
        print(f"MLflow UI: {server}")
    else:
        serve(directory, port, announce)
