"""The main process of a Slurm batch job.

It runs `nlichain run`, stops it when Slurm takes the nodes back, and requeues the job.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentError, ArgumentParser
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from nlichain.search.execution.memory import kernel_kills
from nlichain.search.execution.signals import STOP_SIGNALS
from nlichain.search.execution.slurm import job
from nlichain.search.execution.slurm.nodes import START_SECONDS, ray_on_all_nodes
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.disks import local_scratch
from nlichain.trainables.common.errors import InputError, RunError, printable

TIME_LIMIT_SIGNAL = signal.SIGUSR1  # the script's --signal makes Slurm send it 120 s before the time limit
SAVE_SECONDS = 60  # for the run to stop cleanly. This and the nodes' STOP_SECONDS must fit in those 120 s.
RUN = (sys.executable, "-P", "-m", "nlichain.search.cli", "run")


def _say(text: str) -> None:
    print(f"nlichain: {printable(text)}", file=sys.stderr, flush=True)


def _study_folder(arguments: Sequence[str]) -> str:
    """Return the value of --out, or raise `InputError` if the job was submitted wrongly. `run` checks other flags."""
    parser = ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("--out")
    parser.add_argument("--address")
    with suppress(ArgumentError):
        flags, other_arguments = parser.parse_known_args(arguments)
        if flags.address is not None:
            raise InputError("--address: a Slurm job starts its own Ray on the nodes that it gets. Remove this flag.")
        if flags.out and other_arguments and "SLURM_JOB_ID" in os.environ:
            return str(flags.out)
    raise InputError(
        "This script must run as a Slurm job, with a study file and --out. "
        "Submit it as: sbatch study.sbatch STUDY --out DIR [flags of `nlichain run`]"
    )


def _training_progress(study_folder: str) -> set[tuple[str, int, bool]]:
    """Return (key, number of epochs, whether it is done) for each stage that has trained at least one epoch.

    The set is empty if the folder cannot be read. `nlichain run` reports that error.
    """
    with suppress(InputError, RunError):
        directory = StudyDirectory(study_folder)
        return {
            (stage.key, stage.outcome.epochs_trained, stage.outcome.done)
            for record in (*directory.prefixes(), *directory.trials())
            for stage in record.stages
            if stage.outcome.epochs_trained
        }
    return set()


class BatchJob:
    """The running Slurm job. It records the signals that Slurm sends, and stops or requeues the run in response."""

    def __init__(self) -> None:
        self._signals: set[int] = set()
        self._ray_failed = False
        for number in (TIME_LIMIT_SIGNAL, *STOP_SIGNALS):
            signal.signal(number, lambda received, _: self._signals.add(received))

    def _wait_until(self, condition: Callable[[], object]) -> None:
        """Wait until the condition is true or a signal has arrived."""
        while not (self._signals or condition()):
            time.sleep(0.1)

    def run(self, arguments: Sequence[str]) -> int:
        """Run `nlichain run` with these arguments, and return its exit status after all its processes have ended."""
        with ExitStack() as stack:
            # The run gets this folder as TMPDIR, so that its temporary files are removed even if it is killed.
            scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=local_scratch(), ignore_cleanup_errors=True))
            nodes = None
            if job.node_count() > 1:
                nodes = stack.enter_context(ray_on_all_nodes())
                deadline = time.monotonic() + START_SECONDS
                self._wait_until(lambda: nodes.head_address or nodes.ended or time.monotonic() > deadline)
                self._ray_failed = nodes.head_address is None
                arguments = [f"--address={nodes.head_address}", *arguments]
            if self._signals or self._ray_failed:
                return 1

            def ray_ended() -> bool:
                return nodes is not None and nodes.ended

            kills_before = kernel_kills()
            driver = subprocess.Popen([*RUN, *arguments], env=os.environ | {"TMPDIR": scratch})
            self._wait_until(lambda: driver.poll() is not None or ray_ended())
            self._ray_failed = ray_ended()
            if driver.returncode == -signal.SIGKILL and not self._signals:
                cause = "The kernel killed the run" if kernel_kills() > kills_before else "The run was killed, probably"
                _say(f"{cause} for lack of memory. Submit the job again with a larger --mem to resume the study.")
            driver.terminate()
            with suppress(subprocess.TimeoutExpired):
                driver.wait(SAVE_SECONDS)
            driver.kill()
            status = driver.wait()
            return status if status >= 0 else 1  # it is negative if a signal killed the run

    def requeue_if_interrupted(self, made_progress: bool) -> None:
        """Requeue the job if it was pre-empted or is near its time limit, unless Slurm has already requeued it.

        Slurm sends SIGTERM both for `scancel` and for pre-emption, so the cause is read from Slurm's record of the job.

        Raises:
            RunError: Ray failed on a node, no epoch finished before the time limit, or Slurm refused to requeue.
        """
        if not (self._signals or self._ray_failed):
            return
        record = job.show("job", job.job_id())
        if int(record["Restarts"]) > int(os.environ.get("SLURM_RESTART_COUNT", "0")):
            _say("Slurm has requeued the job. It will resume from each stage's last saved epoch.")
            return
        if record.get("PreemptTime", "None") != "None":
            cause = "The job was pre-empted"
        elif TIME_LIMIT_SIGNAL in self._signals and record["JobState"] == "RUNNING":
            cause = "The time limit is near"
            if not made_progress:
                raise RunError(f"{cause}, and no epoch finished in this job. Submit it again with a longer --time.")
        elif not self._signals:
            raise RunError(
                "Ray failed to start, or stopped, on one of the job's nodes. "
                "Look for the cause earlier in this log, and submit the job again."
            )
        else:
            return
        _say(f"{cause}. The job is requeueing itself, and will resume from each stage's last saved epoch.")
        try:
            job.scontrol("requeue", job.job_id())
        except RunError as error:
            # After a stop signal the requeue has worked, and Slurm killed `scontrol` together with the job.
            if self._signals.isdisjoint(STOP_SIGNALS):
                raise RunError(f"{error}. Submit the job again to resume the study.") from None


def main(arguments: Sequence[str]) -> int:
    """Run a study as the current Slurm job, with the arguments of `nlichain run`, and return the job's exit status."""
    try:
        batch_job = BatchJob()
        study_folder = _study_folder(arguments)
        job.limit_libraries_to_allocation()
        progress_before = _training_progress(study_folder)
        status = batch_job.run(arguments)
        if status == 1:
            batch_job.requeue_if_interrupted(made_progress=bool(_training_progress(study_folder) - progress_before))
        return status
    except (InputError, RunError) as error:
        _say(str(error))
        return 2 if isinstance(error, InputError) else 1
