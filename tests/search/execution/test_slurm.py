"""When a batch job requeues itself, against a scripted `scontrol`. tests/slurm has the same under a real Slurm."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from kit import require_pinned_ray, scored
from ray._private.accelerators import AMDGPUAcceleratorManager

from nlichain.search.execution.ray import cluster
from nlichain.search.execution.slurm import batch, job
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.records import StageRecord, Trial
from nlichain.trainables.common.environment import keep_private

SCRIPT = Path(__file__).parents[3] / "examples/study.sbatch"
SCONTROL = """#!/bin/sh
if [ "$1" = show ]; then echo "$RECORD"; else echo "$@" >> asked; fi
"""
# In place of `nlichain run`. $2 is --out. It passes Slurm's signal on to the job, and takes its time to stop.
RUN = """
[ -z "$TRAINS" ] || cp -r "$TRAINS" "$2"
[ -n "$SIGNAL" ] || exit $STATUS
trap 'echo stopped >> asked; exit 1' TERM
kill -$SIGNAL $PPID
while :; do sleep 0.05; done
"""


def record(state="RUNNING", restarts=0, preempted="None"):
    lines = ["JobId=7 JobName=JobState=RUNNING", f"JobState={state} Reason=None", f"Requeue=1 Restarts={restarts}"]
    return "\n   ".join([*lines, f"PreemptTime={preempted}", "Command=study.sbatch PreemptTime=1"])


@pytest.fixture
def submit(tmp_path, monkeypatch, capfd):
    """Returns the exit status, what happened in order, and the job's log."""
    (tmp_path / "scontrol").write_text(SCONTROL)
    (tmp_path / "scontrol").chmod(0o755)
    (tmp_path / "it's out").mkdir()
    stage = StageRecord(key="a", outcome=scored(0.5, done=False))
    StudyDirectory(tmp_path / "trained").save(
        Trial(id="t000", encoder="e", chain=(), params={}, seed=0, stages=(stage,))
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(batch, "RUN", ("sh", "-c", RUN))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SLURM")}
    environment |= {
        "PATH": f"{tmp_path}:{environment['PATH']}",
        "SLURM_JOB_ID": "7",
        "RECORD": record(),
        "TRAINS": "trained/trials",
    }
    handlers = {number: signal.getsignal(number) for number in (batch.TIME_LIMIT_SIGNAL, *batch.STOP_SIGNALS)}

    def run(*more, **variables):
        os.environ.update(variables)
        (asked := tmp_path / "asked").write_text("")
        status = batch.main(["study.yaml", "--out", "it's out", *more])
        return status, asked.read_text().splitlines(), capfd.readouterr().err

    with patch.dict(os.environ, environment, clear=True):
        yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(
    ("number", "known", "requeues"),
    [
        ("USR1", record(), True),
        ("USR1", record("COMPLETING"), False),  # cancelled while it saved
        ("TERM", record("COMPLETING"), False),
        ("TERM", record(), False),  # scancel --signal
        ("TERM", record("COMPLETING", preempted="2026-01-01T00:00:00"), True),
        ("TERM", record("COMPLETING", restarts=1, preempted="2026-01-01T00:00:00"), False),  # Slurm has done it
    ],
    ids=range(6),
)
def test_it_stops_the_run_and_then_requeues_only_for_the_limit_or_a_preemption(submit, number, known, requeues):
    assert submit(SIGNAL=number, RECORD=known)[:2] == (1, ["stopped", "requeue 7"] if requeues else ["stopped"])


def test_a_job_that_got_no_further_is_not_requeued_again(submit):
    assert submit(SIGNAL="USR1")[1] == ["stopped", "requeue 7"]
    status, happened, log = submit(SLURM_RESTART_COUNT="1", RECORD=record(restarts=1))
    assert (status, happened, "a longer --time" in log) == (1, ["stopped"], True)


def test_a_task_of_an_array_requeues_itself_alone(submit):
    assert submit(SIGNAL="USR1", SLURM_ARRAY_JOB_ID="7", SLURM_ARRAY_TASK_ID="3")[1][-1] == "requeue 7_3"


@pytest.mark.parametrize("status", [0, 1, 2])
def test_a_run_that_ends_by_itself_gives_the_job_its_status(submit, status):
    assert submit(STATUS=str(status)) == (status, [], "")


def test_another_ray_and_a_job_outside_slurm_are_refused(submit):
    status, _, log = submit("--address", "auto")
    assert (status, "Remove this flag" in log) == (2, True)
    outside = {name: value for name, value in os.environ.items() if name != "SLURM_JOB_ID"}
    for path, remedy in ((Path(sys.executable).parent, "Submit it as: sbatch"), ("/nowhere", "Activate its")):
        command = ["/bin/bash", SCRIPT, "study.yaml", "--out", "out"]
        done = subprocess.run(command, env=outside | {"PATH": str(path)}, capture_output=True, text=True)
        assert (done.returncode, remedy in done.stderr) == (2, True)


def test_a_job_keeps_to_its_share_of_a_node_that_does_not_confine_it(monkeypatch):
    monkeypatch.setattr(os, "environ", {"SLURM_CPUS_ON_NODE": "3"})
    monkeypatch.setattr(cluster.joblib, "cpu_count", lambda: 64)
    job.limit_libraries_to_allocation()
    assert (cluster.this_machine()[0].cpus, os.environ["CUDA_VISIBLE_DEVICES"]) == (3, "")


def test_a_run_that_the_kernel_kills_is_named(submit, monkeypatch):
    monkeypatch.setattr(batch, "RUN", ("sh", "-c", "kill -9 $$"))
    monkeypatch.setattr(batch, "kernel_kills", iter([3, 4]).__next__, raising=False)
    status, _, log = submit()
    assert (status, "The kernel killed the run for lack of memory" in log, "--mem" in log) == (1, True, True)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"ROCR_VISIBLE_DEVICES": "2,3"}, ["0", "1"]),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "2,3"}, ["0", "1"]),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "1"}, ["1"]),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "1"}, ["1"]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-4f2a"}, ["0"]),
        ({"CUDA_VISIBLE_DEVICES": "2,3"}, ["2", "3"]),
        ({}, []),
    ],
)
def test_ray_sees_the_amd_gpus_of_a_job_and_the_nvidia_ones_stay(given, expected):
    require_pinned_ray("AMD GPUs need the pinned Ray")
    with patch.dict(os.environ, given, clear=True):
        job.limit_libraries_to_allocation()
        keep_private()
        assert AMDGPUAcceleratorManager.get_current_process_visible_accelerator_ids() == expected
        assert os.environ.get("CUDA_VISIBLE_DEVICES") == given.get("CUDA_VISIBLE_DEVICES", None if given else "")
