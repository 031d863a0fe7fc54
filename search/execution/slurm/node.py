"""Runs one node of a job's Ray cluster, as a task of `srun`, until its standard input closes.

The first task is the head. The others read the head's address from standard input. Each prints a line once it has
joined the cluster.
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
from nlichain.search.execution.slurm.nodes import JOINED_PREFIX
from nlichain.trainables.common.environment import local_ray_home, variables
from nlichain.trainables.common.errors import RunError, first_line


def local_address_towards(host: str) -> str:
    """Return this machine's IP address on the network that leads to `host`. No packet is sent to the host.

    Ray's own method would look up the route to a public server instead.
    """
    try:
        candidates = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)
        family, socket_type, _, _, destination = min(candidates, key=lambda candidate: candidate[0])  # IPv4 first
        with socket.socket(family, socket_type) as probe:
            probe.connect(destination)
            return str(probe.getsockname()[0])
    except OSError as error:
        raise RunError(f"the node has no network route to {host} ({first_line(error)})") from None


@contextmanager
def _ray_node(head_address: str | None) -> Iterator[str]:
    """Run a Ray node during the block, and yield the head's HOST:PORT. It is the head if `head_address` is None."""
    peer = head_address.rpartition(":")[0].strip("[]") if head_address else job.other_node_address()
    node_address = local_address_towards(peer)
    # By default Gloo picks its interface by the host's name, which may resolve to loopback.
    for interface, entries in psutil.net_if_addrs().items():
        if any(entry.address == node_address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    with local_ray_home() as environment, janitor(environment["HOME"]), variables(environment):
        from nlichain.search.execution.ray.cluster import start_node  # Ray reads some of the variables on import

        yield start_node(node_address, head_address, environment["HOME"])


def main() -> None:
    """Start this task's Ray node, print that it has joined, and keep it running until standard input closes."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    job.limit_libraries_to_allocation()
    with suppress(KeyboardInterrupt):
        head_address = None
        if os.environ["SLURM_PROCID"] != "0":
            head_address = sys.stdin.readline().strip()
            if not head_address:  # the job ended before the head had started
                return
        with _ray_node(head_address) as address:
            try:
                print(JOINED_PREFIX, address, flush=True)
                sys.stdin.read()
            finally:
                for number in STOP_SIGNALS:  # a signal must not interrupt the clean-up
                    signal.signal(number, signal.SIG_IGN)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:  # Ray raises some errors as a plain `Exception`
        sys.exit(f"nlichain: Ray did not start on the node {os.environ['SLURMD_NODENAME']}: {first_line(error)}")
