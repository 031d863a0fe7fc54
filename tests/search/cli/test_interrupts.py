"""What a command does with signals, wherever they strike."""

import subprocess
import sys

import pytest

from nlichain.search.cli.interrupts import MESSAGE

SCRIPT = """
import signal, sys, time
from nlichain.search import cli
from nlichain.search.cli import interrupts
from nlichain.search.execution.signals import signals_deferred

def again_while_tidying():
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGTERM)
        print("tidied")

def turned_into_another_error():
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        print("tidied")
        raise ImportError

def in_a_destructor():
    type("Doomed", (), {"__del__": lambda self: signal.raise_signal(signal.SIGINT)})()
    print("tidied")
    for _ in range(6000):
        time.sleep(0.01)

def deferred():
    with signals_deferred():
        signal.raise_signal(signal.SIGTERM)
        print("tidied")

def unheard():
    interrupts.PATIENCE_SECONDS = 0.1
    with signals_deferred():
        print("tidied", flush=True)
        signal.raise_signal(signal.SIGTERM)
        time.sleep(60)
        print("waited")

cli._dispatch = lambda _: globals()[sys.argv[1]]()
sys.exit(cli.main())
"""


@pytest.mark.parametrize(
    "case", ["again_while_tidying", "turned_into_another_error", "in_a_destructor", "deferred", "unheard"]
)
def test_it_ends_with_one_message(case):
    done = subprocess.run([sys.executable, "-c", SCRIPT, case], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (1, "tidied\n", f"{MESSAGE}\n")
