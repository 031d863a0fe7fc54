"""Commands that take a study file, or a file of pairs in its place."""

import json
import shlex
from argparse import Namespace

from nlichain.search.cli.files import layout_of
from nlichain.search.cli.folders import report_options, show_report_path
from nlichain.search.cli.results import show_result, show_selection
from nlichain.search.config.draft import PairsOptions
from nlichain.search.config.schema import chain_name
from nlichain.search.config.values import seconds_in
from nlichain.search.display.terminal import Display
from nlichain.search.report.table import Table
from nlichain.search.study.caches import downloads_for
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError, printable
from nlichain.trainables.data.folds import MOST_FOLDS
from nlichain.trainables.data.formats.sources import DataSource, as_part


def _sets(arguments: Namespace, downloads: Downloads) -> tuple[DataSource | None, tuple[DataSource, ...]]:
    test = None if arguments.test is None else as_part(arguments.test, "--test", downloads)
    return test, tuple(dict.fromkeys(as_part(each, "--intermediate", downloads) for each in arguments.intermediate))


def _plan_flags(arguments: Namespace) -> tuple[PairsOptions, float | None]:
    try:
        limit = None if arguments.time_limit is None else seconds_in(arguments.time_limit.strip())
    except ValueError as error:
        raise InputError(f"--time-limit {arguments.time_limit}: {error}.") from None
    if limit == 0:
        raise InputError(f"--time-limit {arguments.time_limit}: should be more than zero, such as 20m.")
    if arguments.folds and not 2 <= arguments.folds <= MOST_FOLDS:
        raise InputError(f"--folds {arguments.folds}: should be from 2 to {MOST_FOLDS}, or 0 for a hold-out.")
    files = _sets(arguments, downloads_for(arguments.out, arguments.cache))
    return PairsOptions(*files, layout_of(arguments), arguments.metric, arguments.preset, arguments.folds), limit


def run(arguments: Namespace) -> None:
    from nlichain.search.commands.run import run

    places, shown = (arguments.study, arguments.out, arguments.cache, arguments.address), report_options(arguments)
    summary = run(*places, Display(), shown, *_plan_flags(arguments))
    show_selection(summary)
    show_report_path(arguments.out)
    show_result(summary, arguments.out)


def demo(arguments: Namespace) -> None:
    from nlichain.search.commands.demo import write_demo
    from nlichain.search.commands.run import run

    display = Display()
    display.say("A small study on generated pairs and a generated encoder. Its figures say nothing about real notes.")
    show_selection(run(write_demo(arguments.out), arguments.out, None, None, display))
    show_report_path(arguments.out)
    print(f"MLflow: nlichain ui {shlex.quote(str(arguments.out))}")


def check(arguments: Namespace) -> None:
    from nlichain.search.commands.check import check

    found = check(arguments.study, arguments.out, arguments.cache, arguments.address, *_plan_flags(arguments))
    print(json.dumps(found.to_json(), indent=1) if arguments.json else printable("\n".join(found.lines)))


def fetch(arguments: Namespace) -> None:
    from nlichain.search.commands.fetch import downloads_in, fetch

    downloads = downloads_in(arguments.cache)
    size = fetch(
        arguments.study, PairsOptions(*_sets(arguments, downloads), preset=arguments.preset), downloads, Display()
    )
    cache = shlex.quote(arguments.cache)
    print(printable(f"Fetched {size / 1e6:,.1f} MB. Copy {cache} over, and add --cache {cache} to `check` and `run`."))


def prompt(arguments: Namespace) -> None:
    from nlichain.search.commands.prompt import prompt

    rows = prompt(arguments.study, arguments.out, arguments.cache, Display())["prompting"]
    header = ["model", "shots", "chain of thought", "aligned", "accuracy", "SD", "unparsed", "cost"]
    cells = [
        [
            *(
                row["model"],
                row["shots"],
                *("yes" if row[key] else "no" for key in ("chain_of_thought", "aligned_answers")),
            ),
            *(row["accuracy"], row["sd"], row["unparsed"], "unknown" if row["cost"] is None else f"{row['cost']:.4f}"),
        ]
        for row in rows
    ]
    print(printable(Table("", f"On {rows[0]['pairs']:,} {rows[0]['split']} pairs", header, cells).text()))
    show_report_path(arguments.out)


def curve(arguments: Namespace) -> None:
    from nlichain.search.commands.curve import curve

    rows = curve(arguments.study, arguments.out, arguments.cache, arguments.address, Display())["curve"]
    cells = [[row["encoder"], chain_name(row["chain"]), row["size"], row["accuracy"], row["sd"]] for row in rows]
    header = ["encoder", "chain", "labels", "accuracy", "SD"]
    print(printable(Table("", f"On {rows[0]['pairs']:,} {rows[0]['split']} pairs", header, cells).text()))
    show_report_path(arguments.out)
