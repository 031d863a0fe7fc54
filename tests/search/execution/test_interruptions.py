"""Real processes, really killed."""

import os
import signal
import socket
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from kit import NLICHAIN, eventually, mlflow_runs, require_pinned_ray, started, summary_of, unusual, without_ray

from nlichain.search import run_study
from nlichain.search.cli.interrupts import MESSAGE
from nlichain.search.commands.steps import conclusions, session
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.tracking.runs import mirrored


def epochs_done(out):
    directory = StudyDirectory(out)
    return sum(len(record.outcome.epochs) for record in (*directory.trials(), *directory.prefixes()))


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_study_killed_three_times_ends_as_an_undisturbed_one(study, tmp_path, monkeypatch):
    training = {"max_epochs": 6, "patience": 6, "intermediate": {"max_epochs": 5}}
    file, out = study(target={"train": "first.jsonl"}, search={"trials": 6}, training=training), tmp_path / "out"
    with monkeypatch.context() as patch:
        without_ray(patch)
        expected = run_study(file, tmp_path / "undisturbed")
    for after, how in ((3, signal.SIGKILL), (15, signal.SIGINT), (27, signal.SIGKILL)):
        with started(*NLICHAIN, "run", file, "--out", out, stderr=subprocess.PIPE) as driver:
            eventually(lambda after=after: epochs_done(out) >= after or driver.poll() is not None)
            family = psutil.Process(driver.pid).children(recursive=True)
            driver.send_signal(how)
            assert driver.wait() == (1 if how == signal.SIGINT else -9)
            eventually(lambda family=family: not any(map(alive, family)), 60)
            assert "Traceback" not in driver.stderr.read()
    assert subprocess.run([*NLICHAIN, "run", file, "--out", out]).returncode == 0
    assert summary_of(out) == expected
    runs = mlflow_runs(f"sqlite:///{out}/mlflow.db")[1]
    assert sorted(run.data.tags.get("nlichain.trial", "") for run in runs) == [
        "",
        "",
        *(t["id"] for t in expected["trials"]),
    ]
    assert {run.info.status for run in runs} == {"FINISHED"}


def test_an_mlflow_that_stalls_stops_nothing_and_catches_up_later(study, here, cli, tmp_path, monkeypatch):
    for module in (session, conclusions):
        monkeypatch.setattr(module, "mirrored", mirrored)
    with socket.create_server(("127.0.0.1", 0)) as silent, monkeypatch.context() as patch:
        patch.setattr("nlichain.search.tracking.runs.PATIENCE_SECONDS", 8)
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        status, _, errors = cli("run", study(), "--out", tmp_path / "out")
    assert (status, "MLflow is behind" in errors, len(here)) == (0, True, 5)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/elsewhere.db")
    monkeypatch.chdir(tmp_path)
    status, _, errors = cli("report", tmp_path / "out")
    assert (status, unusual(errors.splitlines())) == (0, [])
    assert [run.info.status for run in mlflow_runs(os.environ["MLFLOW_TRACKING_URI"])[1]] == ["FINISHED"] * 6


@pytest.mark.parametrize(
    ("moment", "signals"), [("gcs_server", [signal.SIGTERM] + [signal.SIGINT] * 40), ("Agent", [signal.SIGKILL])]
)
def test_a_signal_while_ray_starts_gives_one_message_and_leaves_no_process(study, tmp_path, moment, signals):
    if moment == "Agent":
        require_pinned_ray("older versions of Ray do not name their agents' processes")
    family = set()

    def has_started():
        with suppress(psutil.Error):
            family.update(psutil.Process(driver.pid).children(recursive=True))
            return any(moment in process.name() for process in family if alive(process))

    with started(*NLICHAIN, "run", study(), "--out", tmp_path / "out", stderr=subprocess.PIPE) as driver:
        eventually(lambda: has_started() or driver.poll() is not None)
        for how in signals:
            driver.send_signal(how)
            time.sleep(0.1)
        eventually(lambda: (has_started(), driver.poll())[1] is not None)
        eventually(lambda: not any(map(alive, family)), 20)  # left alone, an agent takes a minute or stays
        errors = unusual(driver.stderr.read().splitlines())  # the warnings about the data come before Ray starts
        errors = [line for line in errors if not line.startswith("Fitting the")]  # and so do the baselines
    assert (driver.returncode, errors) == ((-9, []) if signal.SIGKILL in signals else (1, [MESSAGE]))
