"""Commands that take a study file."""

import shlex
from argparse import Namespace

from nlichain.search.cli.display import Display, show_selection
from nlichain.search.cli.folders import extras_of, show_report_path
from nlichain.trainables.errors import printable


def run(arguments: Namespace) -> None:
    from nlichain.search.run import run

    show_selection(
        run(arguments.study, arguments.out, arguments.cache, arguments.address, Display(), extras_of(arguments))
    )
    show_report_path(arguments.out)


def demo(arguments: Namespace) -> None:
    from nlichain.search.demo import write_demo
    from nlichain.search.run import run

    display = Display()
    display.say("A small study on generated pairs and a generated encoder. Its figures say nothing about real notes.")
    show_selection(run(write_demo(arguments.out), arguments.out, None, None, display))
    show_report_path(arguments.out)
    print(f"MLflow: nlichain ui {shlex.quote(str(arguments.out))}")


def check(arguments: Namespace) -> None:
    from nlichain.search.check import check

    for line in check(arguments.study, arguments.out, arguments.cache, arguments.address):
        print(printable(line))
