"""Real processes, really killed."""

import json
import os
import signal
import socket
import subprocess

import psutil
from kit import NLICHAIN, eventually, mlflow_runs, started, summary_of, without_ray

from nlichain.search import run_study
from nlichain.search.commands.steps import conclusions, session
from nlichain.search.tracking.runs import mirrored


def epochs_done(out):
    return sum(len(json.loads(path.read_text())["outcome"]["epochs"]) for path in out.glob("[tp]r[ie]*/*.json"))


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
        status, _, said = cli("run", study(), "--out", tmp_path / "out")
    assert (status, "MLflow is behind" in said, len(here)) == (0, True, 5)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/elsewhere.db")
    monkeypatch.chdir(tmp_path)
    assert cli("report", tmp_path / "out")[::2] == (0, "")
    assert [run.info.status for run in mlflow_runs(os.environ["MLFLOW_TRACKING_URI"])[1]] == ["FINISHED"] * 6
