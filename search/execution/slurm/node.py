"""One node of a job's Ray, as a task of `srun`. It lasts until its standard input closes.

The first task is the head. The others read its address from standard input. Each prints a line once it has joined.
"""

import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from nlichain.search.execution.ray.janitor import janitor
from nlichain.search.execution.signals import STOP_SIGNALS
from nlichain.search.execution.slurm import job
from nlichain.search.execution.slurm.nodes import JOINED
from nlichain.trainables.common.environment import local_ray_home, variables
from nlichain.trainables.common.errors import RunError, first_line


def address_towards(host: str) -> str:
    """Our own, on the network that leads there. Nothing is sent. Ray would look for the way to a public server."""
    try:
        family, kind, _, _, place = min(socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM), key=lambda way: way[0])
        with socket.socket(family, kind) as probe:
            probe.connect(place)
            return str(probe.getsockname()[0])
    except OSError as error:
        raise RunError(f"it has no way to {host} ({first_line(error)})") from None


@contextmanager
def _joined(head: str | None) -> Iterator[str]:
    """Yields the head's address."""
    own = address_towards(head.rpartition(":")[0].strip("[]") if head else job.other_node())
    for name, addresses in psutil.net_if_addrs().items():
        if own in (each.address for each in addresses):  # Gloo goes by the host's name, which may stand for loopback
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
    with local_ray_home() as private, janitor(private["HOME"]), variables(private):
        from nlichain.search.execution.ray.cluster import start_node  # Ray reads some variables as it is imported

        yield start_node(own, head, private["HOME"])


def main() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    job.keep_to_share()
    head = None
    with suppress(KeyboardInterrupt):
        if os.environ["SLURM_PROCID"] != "0" and not (head := sys.stdin.readline().strip()):
            return
        with _joined(head) as address:
            try:
                print(JOINED, address, flush=True)
                sys.stdin.read()
            finally:
                for number in STOP_SIGNALS:
                    signal.signal(number, signal.SIG_IGN)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:  # Ray raises some as plain `Exception`
        sys.exit(f"nlichain: Ray did not start on {os.environ['SLURMD_NODENAME']}: {first_line(error)}")
