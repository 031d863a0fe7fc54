"""Starts a Ray cluster on all nodes of a Slurm job, with free ports and a token that only this job has."""

import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from nlichain.search.execution.slurm import job
from nlichain.trainables.common.environment import variables
from nlichain.trainables.common.errors import RunError, first_line

JOINED_PREFIX = "nlichain-node"  # marks the line that a node prints, since a site's prologue may print lines too
START_SECONDS = 600  # the first import from a shared file system can take minutes
STOP_SECONDS = 20


class RayNodes:
    """An `srun` step that runs one Ray node on each node of the job.

    `head_address` is None until every node has joined, and then holds the head's HOST:PORT.
    """

    def __init__(self) -> None:
        count = job.node_count()
        command = ["srun", f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", "--whole", "--cpu-bind=none"]
        command += ["--export=ALL", "--mpi=none", "--input=all", "--kill-on-bad-exit=1", "--quiet"]
        # These variables would make srun label or redirect the lines that the nodes print.
        output_variables = ("SLURM_LABELIO", "SLURM_STDOUTMODE", "SRUN_OUTPUT")
        try:
            self._srun = subprocess.Popen(
                [*command, sys.executable, "-P", "-m", "nlichain.search.execution.slurm.node"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                errors="replace",
                env={name: value for name, value in os.environ.items() if name not in output_variables},
            )
        except OSError as error:
            raise RunError(f"`srun` could not be started: {first_line(error)}") from None
        self.head_address: str | None = None
        threading.Thread(target=self._connect_nodes, args=(count,), daemon=True).start()

    def _connect_nodes(self, count: int) -> None:
        """Send the head's address to the other nodes, and set `head_address` once all `count` nodes have joined."""
        assert self._srun.stdin is not None and self._srun.stdout is not None
        addresses = (line.split()[-1] for line in self._srun.stdout if line.startswith(f"{JOINED_PREFIX} "))
        with suppress(OSError, ValueError):  # srun has exited, which `ended` reports
            for n_joined, address in enumerate(addresses, 1):
                if n_joined == 1:
                    print(address, file=self._srun.stdin, flush=True)
                if n_joined == count:
                    self.head_address = address

    @property
    def ended(self) -> bool:
        """Return whether `srun` has exited, which it does as soon as any node fails."""
        return self._srun.poll() is not None

    def stop(self) -> None:
        """Ask the nodes to exit by closing their input, and have them killed if they take over `STOP_SECONDS`."""
        assert self._srun.stdin is not None
        with suppress(OSError):
            self._srun.stdin.close()
        try:
            self._srun.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._srun.terminate()  # srun then kills its tasks


@contextmanager
def ray_on_all_nodes() -> Iterator[RayNodes]:
    """Run a Ray cluster on all nodes of the job during the block. Processes that start in the block can join it.

    They inherit its authentication token from the environment. The token is in no file and on no command line.
    """
    environment = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # each node is given its address, so Ray need not look one up
    }
    with variables(environment):
        nodes = RayNodes()
        try:
            yield nodes
        finally:
            nodes.stop()
