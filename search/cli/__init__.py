"""The `nlichain` command. Each command imports what it needs only when it runs."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from nlichain.search.cli.arguments import parser
from nlichain.trainables.common.environment import keep_private
from nlichain.trainables.common.errors import InputError, RunError, printable


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    keep_private()
    # Imports and readers make millions of objects that all stay alive, and the default collects every 700.
    gc.set_threshold(100_000, 20, 100)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    module, function = arguments.handler.split(".")
    try:
        getattr(import_module(f"nlichain.search.cli.{module}"), function)(arguments)
        sys.stdout.flush()
    except (InputError, RunError) as error:
        print(f"nlichain: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("nlichain: interrupted. What was finished is kept; run the same command to go on.", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # spares the interpreter a last walk over them
    return 0
