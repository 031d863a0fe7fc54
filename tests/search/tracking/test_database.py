"""The MLflow database of a study folder that several machines mount."""

import sqlite3
from unittest.mock import Mock

import pytest
from kit import mlflow_runs

from nlichain.search.commands import ui
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.lock import locked
from nlichain.search.tracking import database
from nlichain.search.tracking.database import database_path, sqlite_uri
from nlichain.search.tracking.process import STUDY_RUN, Run, Tracker, tracking_uri

STUDY = Run(STUDY_RUN, "study", "FINISHED", files={"report.html": "the report"})


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "shared").mkdir()
    return tmp_path / "shared"


@pytest.fixture
def go_to(folder, tmp_path, monkeypatch):
    """Return a function that moves the test to a machine that mounts the folder, where SQLite cannot lock files."""
    connect = sqlite3.connect

    def connect_without_locks(path, *arguments, **options):
        assert str(folder) not in str(path) or str(path).endswith("?immutable=1")
        return connect(path, *arguments, **options)

    def go(machine):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / machine))
        monkeypatch.setattr(database, "is_shared", lambda path: path.is_relative_to(folder))
        for module in (sqlite3, sqlite3.dbapi2):
            monkeypatch.setattr(module, "connect", connect_without_locks)

    return go


def test_the_database_is_in_the_state_folder_if_that_is_local_and_writable(folder, go_to, tmp_path, monkeypatch):
    assert database_path(folder) == folder / "mlflow.db"
    go_to("node")
    assert database_path(folder).is_relative_to(tmp_path / "node/nlichain")
    monkeypatch.setattr(database, "local_scratch", lambda: tmp_path)
    (tmp_path / "file").touch()
    for state in (folder / "home", tmp_path / "file"):
        monkeypatch.setenv("XDG_STATE_HOME", str(state))
        assert database_path(folder).parents[1] == tmp_path


def test_the_folders_database_seeds_each_machine_once_and_never_changes(folder, go_to):
    tracker = Tracker(folder, "id", "study")
    tracker.update(STUDY)
    tracker.client.set_tag(tracker.ids[STUDY_RUN], "note", "the user's")
    stored = (folder / "mlflow.db").read_bytes()
    for machine, trial, expected in (("n1", "t0", ["t0"]), ("n2", "t1", ["t1"]), ("n1", "t2", ["t0", "t2"])):
        go_to(machine)
        Tracker(folder, "id", "study").update(Run(trial, trial, "FINISHED"))
        client, runs = mlflow_runs(tracking_uri(folder))
        assert sorted(run.info.run_name for run in runs) == ["study", *expected]
        assert client.get_run(tracker.ids[STUDY_RUN]).data.tags["note"] == "the user's"
        assert [artifact.path for artifact in client.list_artifacts(tracker.ids[STUDY_RUN])] == ["report.html"]
    assert (folder / "mlflow.db").read_bytes() == stored
    assert sorted(path.name for path in folder.iterdir()) == ["mlartifacts", "mlflow.db"]


def test_a_damaged_database_in_the_folder_is_ignored_and_kept(folder, go_to):
    (folder / "mlflow.db").write_bytes(b"\xff" * 4096)
    go_to("node")
    Tracker(folder, "id", "study").update(STUDY)
    assert len(mlflow_runs(tracking_uri(folder))[1]) == 1
    assert (folder / "mlflow.db").read_bytes() == b"\xff" * 4096


def test_the_ui_follows_a_study_that_runs_on_another_machine(finished, bucket, monkeypatch):
    """The study is on S3, where each machine has its own database, as on a shared file system."""
    directory = StudyDirectory(f"{bucket}/out")
    for path in (finished / "out").rglob("*.json"):
        directory.store.write(str(path.relative_to(finished / "out")), path.read_bytes())
    trial = directory.trials()[0]
    progress = Mock()

    def statuses():
        runs = mlflow_runs(sqlite_uri(directory.local_folder / "mlflow.db"))[1]
        by_key = {run.data.tags["nlichain.key"]: run.info.status for run in runs}
        assert len(by_key) == len(runs)
        return by_key[STUDY_RUN], by_key[trial.id]

    with locked(directory):  # a driver on this machine writes to the same database itself
        ui.catch_up(directory, progress)
    assert not directory.local_folder.exists()

    claim = ".claim2-of-another-machine"
    directory.store.write(claim, b"")
    directory.save(trial.replace(status="running"))
    ui.catch_up(directory, progress)
    assert statuses() == ("RUNNING", "RUNNING")

    directory.save(trial)
    directory.store.remove(claim)
    monkeypatch.setattr(ui, "REFRESH_SECONDS", 0)
    ui._follow(directory, Mock(poll=Mock(side_effect=[None, 0])))
    assert statuses() == ("FINISHED", "FINISHED")
    progress.warn.assert_not_called()
