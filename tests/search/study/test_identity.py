"""What may change in a study folder, and what may not."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from kit import files_in, rewrite, small_study, summary_of, warnings_of

from nlichain import InputError, RunError, run_study
from nlichain.search.tuning.schedule import Schedule

pytestmark = pytest.mark.usefixtures("here")


def test_a_setting_that_an_older_folder_did_not_record_is_compared_with_its_old_value(tmp_path, monkeypatch, here):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[2] / "fixtures/format-1", tmp_path / "old"))
    assert "training.weight_decay" not in json.loads(Path("out/study.json").read_text())["identity"]
    changed = yaml.safe_load(Path("study.yaml").read_text())
    changed["training"]["weight_decay"] = 0.1
    with pytest.raises(InputError, match=r"training\.weight_decay changed"):
        run_study(changed, "out")
    assert here == []


def test_another_group_column_under_a_stage_that_stops_on_its_own_set_is_refused(study, cli, tmp_path, monkeypatch):
    own = {"chains": [["first"]], "search": {"trials": 2}, "training": {"intermediate": {"stop_on": "own"}}}
    rewrite(study().with_name("first.jsonl"), lambda pair: pair | {"ward": pair["id"][-1]})

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Schedule, "on_result", interrupt)
        assert cli("run", study(**own), "--out", tmp_path / "out")[0] == 1
    regrouped, before = (
        study(**own, intermediates={"first": {"columns": {"group": "ward"}}}),
        files_in(tmp_path / "out"),
    )
    for command in ("check", "run"):
        status, _, said = cli(command, regrouped, "--out", tmp_path / "out")
        assert (status, "intermediates.first.columns.group" in said) == (2, True)
    assert files_in(tmp_path / "out") == before
    assert cli("run", study(**own), "--out", tmp_path / "out")[0] == 0


@pytest.mark.parametrize(
    ("first", "advice", "mended"),
    [
        ({"search": {"learning_rate": [1e6]}}, "lower the learning rate", {"search": {"learning_rate": [0.002]}}),
        (
            {"search": {"learning_rate": {"low": 1e5, "high": 1e6}}},
            "lower the learning rate",
            {"search": {"learning_rate": [0.002, 1e5]}},
        ),
        (
            {"chains": [["first"]], "training": {"intermediate": {"learning_rate": 1e6}}},
            "lower training.intermediate.learning_rate",
            {"chains": [["first"]]},
        ),
    ],
)
@pytest.mark.may_warn("was dropped from the search")
def test_when_every_trial_fails_the_advice_works_in_the_same_folder(study, tmp_path, first, advice, mended):
    with pytest.raises(RunError, match=advice):
        run_study(study(**first), tmp_path / "out")
    found = run_study(study(**mended), tmp_path / "out")
    assert found["trials"] == run_study(study(**mended), tmp_path / "fresh")["trials"]
    assert warnings_of(found) == []


@pytest.mark.parametrize(
    "first", [{"search": {"learning_rate": [0.002, 1e6]}}, {"training": {"intermediate": {"learning_rate": 1e6}}}]
)
@pytest.mark.may_warn("was dropped from the search")
def test_a_setting_that_only_failed_trials_had_may_go(study, here, tmp_path, first):
    before = [trial for trial in run_study(study(**first), tmp_path / "out")["trials"] if trial["status"] == "finished"]
    after = run_study(study(), tmp_path / "out")["trials"]
    assert [trial["status"] for trial in after] == ["finished"] * 4
    assert 0 < len(before) == len([trial for trial in after if trial in before]) < 4


def test_a_setting_that_a_finished_trial_had_may_not(finished, encoder):
    with pytest.raises(InputError, match=r"search\.learning_rate changed"):
        run_study(small_study(finished, encoder, search={"learning_rate": [0.002]}), finished / "out")


@pytest.mark.plots
@pytest.mark.may_warn("was dropped from the search")
def test_an_encoder_that_always_fails_is_dropped_with_the_reason_and_may_be_mended(study, encoder, tmp_path):
    import safetensors.torch

    bad = shutil.copytree(encoder, tmp_path / "bad")
    weights = safetensors.torch.load_file(bad / "model.safetensors")
    safetensors.torch.save_file(
        {name: value * float("nan") for name, value in weights.items()}, bad / "model.safetensors"
    )
    search = {"trials": 24, "learning_rate": {"low": 1e-4, "high": 1e-2}}
    file = study(encoders=["bad", str(encoder)], chains=[[]], search=search, training={"max_epochs": 1})
    found = run_study(file, tmp_path / "out")
    assert (len(found["trials"]), sum(trial["encoder"] == "bad" for trial in found["trials"])) == (24, 3)
    why = "bad was dropped from the search, because all 3 of its trials failed: training diverged in epoch 1"
    assert why in (tmp_path / "out/report.html").read_text()
    assert why in summary_of(tmp_path / "out")["warnings"][0]
    shutil.copy(encoder / "model.safetensors", bad)
    (bad / "note.txt").write_text("mended")
    mended = run_study(file, tmp_path / "out")
    assert ({trial["status"] for trial in mended["trials"]}, warnings_of(mended)) == ({"finished"}, [])
    assert any(trial["encoder"] == "bad" for trial in mended["trials"])


@pytest.mark.parametrize(
    "changes",
    [
        {"encoders": ["./nowhere"]},
        {"resources": {"workers_per_trial": 999}},
        {"search": {"trials": 9}, "target": {"test": "second.jsonl"}, "training": {"precision": "fp16"}},
    ],
)
def test_a_refused_run_changes_nothing(finished, encoder, cli, changes):
    changes = {"search": {"trials": 9}} | changes | {"encoders": [str(encoder), *changes.get("encoders", [])]}
    file = small_study(finished, encoder, **changes)
    before = files_in(finished)
    for out in ("out", "new/folder"):
        assert cli("run", file, "--out", finished / out, "--cache", finished / "cache")[0] == 2
    assert files_in(finished) == before
