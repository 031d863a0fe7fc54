import shutil
from dataclasses import replace

import pytest
from kit import mlflow_runs

from nlichain.search.tracking.process import DESCRIPTION, STUDY_RUN, Run, Tracker, tracking_uri

STUDY = Run(STUDY_RUN, "study", "FINISHED", files={"report.html": "the report"})
TRIAL = Run("t000", "t000", "FAILED", {"nlichain.stage": "a"}, {"encoder": "bad"}, {"train_loss": [9.0, 9.0]})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tracked")


def send(folder, *runs):
    tracker = Tracker(folder, "id", "study")
    for run in runs:
        tracker.update(run)
    return tracker


def test_a_trial_that_takes_over_an_id_replaces_its_run(folder):
    send(folder, STUDY, TRIAL)
    tracker = send(folder, replace(TRIAL, tags={"nlichain.stage": "b"}, params={"encoder": "good"}, curves={}))
    runs = [run.data for run in mlflow_runs(tracking_uri(folder))[1] if run.info.run_id != tracker.ids[STUDY_RUN]]
    assert [(run.params, run.metrics) for run in runs] == [({"encoder": "good"}, {})]


def test_the_outcome_is_the_description_until_the_user_writes_one(folder):
    def description_after(outcome):
        run_id = send(folder, replace(STUDY, tags={DESCRIPTION: outcome})).ids[STUDY_RUN]
        return client.get_run(run_id).data.tags[DESCRIPTION]

    study_run = send(folder, STUDY).ids[STUDY_RUN]
    client = mlflow_runs(tracking_uri(folder))[0]
    assert [description_after(outcome) for outcome in ("No.", "Yes.")] == ["No.", "Yes."]
    client.set_tag(study_run, DESCRIPTION, "My notes")
    assert description_after("Not yet.") == "My notes"


def test_lost_artifacts_and_a_database_damaged_in_its_middle_are_made_again(folder, tmp_path):
    send(folder, STUDY)
    shutil.rmtree(folder / "mlartifacts")
    send(folder, STUDY)
    assert [path.read_text() for path in folder.glob("mlartifacts/**/report.html")] == ["the report"]
    whole = (folder / "mlflow.db").read_bytes()
    (tmp_path / "mlflow.db").write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\xff"))
    send(tmp_path, STUDY, TRIAL)
    assert (len(mlflow_runs(tracking_uri(tmp_path))[1]), (tmp_path / "mlflow.db.damaged").exists()) == (2, True)
