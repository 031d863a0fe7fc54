"""A batch job's own process. It runs `nlichain run`, stops it when Slurm wants the nodes back, and requeues the job."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentError, ArgumentParser
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from types import FrameType

from nlichain.search.execution.signals import STOP_SIGNALS
from nlichain.search.execution.slurm import job
from nlichain.search.execution.slurm.nodes import START_SECONDS, nodes
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.disks import own_scratch
from nlichain.trainables.common.errors import InputError, RunError, printable

WARNING = signal.SIGUSR1  # of the time limit, as the script's --signal asks
SAVE_SECONDS = 60  # for the run to stop in order. With the nodes' own time, it must fit in what --signal leaves
RUN = (sys.executable, "-P", "-m", "nlichain.search.cli", "run")
USAGE = "sbatch study.sbatch STUDY --out DIR [flags of `nlichain run`]"


def _say(text: str) -> None:
    print(f"nlichain: {printable(text)}", file=sys.stderr, flush=True)


def _out(arguments: Sequence[str]) -> str:
    """`run` itself checks the rest."""
    parser = ArgumentParser(add_help=False, exit_on_error=False)
    for flag in ("--out", "--address"):
        parser.add_argument(flag)
    with suppress(ArgumentError):
        given, rest = parser.parse_known_args(arguments)
        if given.address is not None:
            raise InputError("--address: a job starts a Ray of its own, on the nodes that it was given. Leave it out.")
        if given.out and rest and "SLURM_JOB_ID" in os.environ:
            return str(given.out)
    raise InputError(f"Submit it as: {USAGE}")


def _trained(out: str) -> set[tuple[str, int, bool]]:
    """How far each stage has come. A folder that cannot be read is for `run` to explain."""
    with suppress(InputError, RunError):
        directory = StudyDirectory(out)
        stages = [stage for record in (*directory.prefixes(), *directory.trials()) for stage in record.stages]
        return {(each.key, len(each.outcome.epochs), each.outcome.done) for each in stages if each.outcome.epochs}
    return set()


class Batch:
    def __init__(self) -> None:
        self._heard: set[int] = set()
        self._lost_nodes = False
        for number in (WARNING, *STOP_SIGNALS):
            signal.signal(number, self._hear)

    def _hear(self, number: int, _: FrameType | None) -> None:
        self._heard.add(number)

    def _wait(self, until: Callable[[], object]) -> None:
        while not (self._heard or until()):
            time.sleep(0.1)

    def run(self, arguments: Sequence[str]) -> int:
        """Returns the exit status, once nothing of the run is left."""
        with ExitStack() as stack:
            # Whatever a run that is killed leaves there goes with the job.
            scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=own_scratch(), ignore_cleanup_errors=True))
            ray = stack.enter_context(nodes()) if job.node_count() > 1 else None
            if ray:
                late = time.monotonic() + START_SECONDS
                self._wait(lambda: ray.address or ray.ended or time.monotonic() > late)
                self._lost_nodes = ray.address is None
                arguments = [f"--address={ray.address}", *arguments]
            if self._heard or self._lost_nodes:
                return 1
            driver = subprocess.Popen([*RUN, *arguments], env=os.environ | {"TMPDIR": scratch})
            self._wait(lambda: driver.poll() is not None or (ray and ray.ended))
            self._lost_nodes = bool(ray and ray.ended)
            driver.terminate()
            with suppress(subprocess.TimeoutExpired):
                driver.wait(SAVE_SECONDS)
            driver.kill()
            return status if (status := driver.wait()) >= 0 else 1

    def requeue_if_due(self, progressed: bool) -> None:
        """Slurm sends SIGTERM for `scancel` and for pre-emption alike, so only its record tells them apart."""
        if not (self._heard or self._lost_nodes):
            return
        record = job.shown("job", job.own_id())
        if int(record["Restarts"]) > int(os.environ.get("SLURM_RESTART_COUNT", "0")):
            _say("Slurm has requeued the job. It will go on from each stage's last saved epoch.")
            return
        if record.get("PreemptTime", "None") != "None":
            cause = "The job was pre-empted"
        elif WARNING in self._heard and record["JobState"] == "RUNNING":
            cause = "The time limit is near"
            if not progressed:
                raise RunError(f"{cause}, and no epoch ended in this job. Submit it again with a longer --time.")
        elif not self._heard:
            raise RunError("Ray did not start on every node, or was ended on one. See above, and submit it again.")
        else:
            return
        _say(f"{cause}. It requeues itself, and will go on from each stage's last saved epoch.")
        try:
            job.scontrol("requeue", job.own_id())
        except RunError as error:
            if self._heard.isdisjoint(STOP_SIGNALS):  # else it has worked, and Slurm ended `scontrol` with the job
                raise RunError(f"{error}. Submit the job again to go on.") from None


def main(arguments: Sequence[str]) -> int:
    try:
        batch, out = Batch(), _out(arguments)
        job.keep_to_share()
        before = _trained(out)
        if (status := batch.run(arguments)) == 1:
            batch.requeue_if_due(progressed=bool(_trained(out) - before))
        return status
    except (InputError, RunError) as error:
        _say(str(error))
        return 2 if isinstance(error, InputError) else 1
