"""The workers of a private Ray, as forks of one process that has loaded the libraries.

That takes seconds and 400 MB, which forks share. Ray runs this file in place of its own script that starts a worker. It
then only asks the server for a fork, and stands in for it, so it imports the standard library alone.
"""

import argparse
import atexit
import gc
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

SOCKET = "forks.sock"  # in Ray's private HOME, which no other user can enter
LIBRARIES = ("nlichain.trainables.training.run_stage", "transformers.models.bert.modeling_bert", "torch._dynamo")


@contextmanager
def fork_server(environment: dict[str, str]) -> Iterator[None]:
    """Requests queue until it has loaded."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{environment['HOME']}/{SOCKET}")
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, "--serve", *sys.path],
            stdin=listener.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environment | {"OMP_NUM_THREADS": "1"},  # a pool of threads would not survive the fork
            start_new_session=True,  # out of Ctrl-C's reach
        )
    try:
        yield
    finally:
        server.kill()
        server.wait()


def _serve() -> socket.socket:
    """Returns only in a fork, with the connection that asked for it."""
    sys.path[:] = sys.argv[2:]
    atexit.register(os._exit, 0)  # runs last: to tear its objects down, a fork would first copy every page
    gc.disable()
    for name in (*LIBRARIES, "nlichain.trainables.ray.trainable"):
        import_module(name)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no fork is left a zombie
    with socket.socket(fileno=os.dup(0)) as listener:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        while True:
            connection, _ = listener.accept()
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                os.setsid()  # Ray ends a worker's whole group
                return connection
            connection.close()


def _become_worker(connection: socket.socket) -> None:
    def end_with_stand_in() -> None:
        with suppress(OSError):
            connection.recv(1)
        os._exit(1)

    for own, given in enumerate(socket.recv_fds(connection, 1, 2)[1], 1):  # so that a crash reaches Ray's log
        os.dup2(given, own)
    sys.argv, environment = json.loads(connection.makefile().readline())
    os.environ.update(environment)
    connection.sendall(b"+")
    threading.Thread(target=end_with_stand_in, daemon=True).start()
    runpy.run_path(sys.argv[0], run_name="__main__")


def _stand_in() -> None:
    """Lasts as long as the fork. Without a server, it becomes an ordinary worker."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--language")
    parser.add_argument("--serialized-runtime-env-context", dest="context", default="{}")
    own, command = parser.parse_known_args()
    os.environ.update(json.loads(own.context).get("env_vars", {}))
    with suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        server.connect(f"{os.environ['HOME']}/{SOCKET}")
        socket.send_fds(server, [b"+"], [1, 2])
        server.sendall(json.dumps([command, dict(os.environ)]).encode() + b"\n")
        if server.recv(1):
            server.recv(1)
            return
    os.execv(sys.executable, [sys.executable, *command])


if __name__ == "__main__":
    _become_worker(_serve()) if sys.argv[1] == "--serve" else _stand_in()
