"""The `nlichain` command: arguments and display. Each command imports what it needs only when it runs."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from nlichain.search.cli.arguments import parser
from nlichain.search.cli.interrupts import MESSAGE, Interrupts
from nlichain.trainables.common.environment import keep_private
from nlichain.trainables.common.errors import InputError, RunError, printable


def main(argv: Sequence[str] | None = None) -> int:
    """Without `argv` it is the whole process."""
    interrupts = Interrupts()
    try:
        if argv is None:
            interrupts.watch()
        _dispatch(argv)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Exception, KeyboardInterrupt) as error:
        # A library may have turned the interrupt into an error of its own, as one does in mid-import.
        if interrupts.first is not None or isinstance(error, KeyboardInterrupt):
            print(MESSAGE, file=sys.stderr)
            return 1
        if not isinstance(error, InputError | RunError):
            raise
        print(f"nlichain: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    finally:
        interrupts.ignore() if argv is None else interrupts.restore()
    gc.freeze()  # spares the interpreter a last walk over its objects
    return 0


def _dispatch(argv: Sequence[str] | None) -> None:
    arguments = parser().parse_args(argv)
    keep_private()
    # Imports and readers make millions of objects that all stay alive, and the default collects every 700.
    gc.set_threshold(100_000, 20, 100)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    module, function = arguments.handler.split(".")
    getattr(import_module(f"nlichain.search.cli.{module}"), function)(arguments)
    sys.stdout.flush()
