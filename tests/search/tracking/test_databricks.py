"""Tracking against an MLflow server on loopback that rejects the same requests as a Databricks workspace."""

import threading

import pytest
from flask import Flask, request
from kit import mlflow_runs
from werkzeug.serving import make_server

from nlichain.search.tracking.process import STUDY_RUN, Run, Tracker

HOME = "/Users/ada@example.org"


def refusal():
    sent = request.get_json(silent=True) or request.args
    name, experiments = sent.get("name") or sent.get("experiment_name"), sent.get("experiment_ids", ())
    if "/experiments/" in request.path and name and not name.startswith("/"):
        message = f"Got an invalid experiment name '{name}'. An experiment name must be an absolute path within the "
        message += "Databricks workspace, e.g. '/Users/<some-username>/my-experiment'."
    elif request.path.endswith("/experiments/create") and name.rpartition("/")[0] not in (HOME, "/Shared"):
        message = "Parent directory does not exist"
    elif len(experiments) > 10:
        message = "Too many experiment_ids specified in SearchRuns request"
    else:
        return None
    return {"error_code": "INVALID_PARAMETER_VALUE", "message": message}, 400


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    from mlflow.server import handlers
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    folder, app = tmp_path_factory.mktemp("workspace"), Flask(__name__)
    store = SqlAlchemyStore(f"sqlite:///{folder}/mlflow.db", str(folder))
    for number in range(25):
        store.create_experiment(f"/Shared/another {number}")
    for path, handler, methods in handlers.get_endpoints():
        app.add_url_rule(path, f"{path} {methods}", handler, methods=methods)
    app.add_url_rule("/api/2.0/preview/scim/v2/Me", "me", lambda: {"userName": HOME.split("/")[-1]})
    app.before_request(refusal)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(handlers, "_tracking_store", store)
        yield f"http://127.0.0.1:{server.port}", f"sqlite:///{folder}/mlflow.db"
    server.shutdown()


@pytest.mark.parametrize(
    ("study", "uri", "asked", "expected"),
    [
        ("notes/2", "databricks", "", f"{HOME}/notes-2"),
        ("ours", "databricks", "/Shared/team", "/Shared/team"),
        ("by address", None, "", f"{HOME}/by address"),
    ],
)
def test_a_study_is_logged_once_under_a_path(workspace, tmp_path, monkeypatch, study, uri, asked, expected):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri or workspace[0])
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", asked)
    monkeypatch.setenv("DATABRICKS_HOST", workspace[0])
    monkeypatch.setenv("DATABRICKS_TOKEN", "testing")
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", str(tmp_path / "none"))
    for status in ("RUNNING", "FINISHED"):
        Tracker(tmp_path, study, study).update(Run(STUDY_RUN, study, status))
    client, runs = mlflow_runs(workspace[1])
    (run,) = [run.info for run in runs if run.info.run_name == study]
    assert (client.get_experiment(run.experiment_id).name, run.status) == (expected, "FINISHED")


def test_a_renamed_experiment_is_found_among_more_than_one_search_takes(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", workspace[0])
    (first := Tracker(tmp_path, "id", "/Shared/another 0")).update(Run(STUDY_RUN, "study", "RUNNING"))
    first.client.rename_experiment(first.client.get_run(first.ids[STUDY_RUN]).info.experiment_id, "/Shared/renamed")
    assert Tracker(tmp_path, "id", "/Shared/another 0").ids == first.ids
