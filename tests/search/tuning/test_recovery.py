"""Recovery after each kind of file in a study folder is damaged or deleted."""

import shutil

import pytest
from kit import small_study, summary_of

from nlichain import run_curve, run_study
from nlichain.trainables.models.packed.classifier import Packed

HARM = {
    "deleted": lambda path: path.unlink(),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "another shape": lambda path: path.write_text('{"format": 1}\n'),
}
RECORDS = [
    "study.json",
    "trials/{member}.json",
    "prefixes/*.json",
]  # a user may have a copy, so these are never replaced
DERIVED = [
    *("selection.json", "summary.json", "report.html", "tables/headline.*", ".nlichain-files.json"),
    *("data-check.json", "slices.json", "predictions/*/labels.csv", "predictions/*/{member}.csv"),
    *("encoders/*/*/entry.json", "encoders/*/*/*/*", "stages/*/result/entry.json", "stages/*/test-*/*/*"),
]
TRAINED = ["stages/*/weights/entry.json", "stages/*/weights/*/model.safetensors"]


@pytest.mark.parametrize(
    ("kind", "harm"),
    [(kind, harm) for kind in RECORDS + DERIVED + TRAINED for harm in HARM if "shape" not in harm or ".json" in kind],
)
def test_run_repairs_the_folder_or_names_a_remedy_that_works(finished, cli, here, kind, harm):
    out, expected = finished / "out", summary_of(finished / "out")
    paths = list(out.glob(kind.format(member=next(iter(expected["ensemble"]["members"])))))
    assert paths
    for path in paths:
        HARM[harm](path)
    # Nothing else may end in a traceback meanwhile, and a refusal names the way out.
    for command in (["export", out, "--out", finished / "early", "--no-log"], ["clean", out, "--dry-run"]):
        status, _, said = cli(*command)
        assert status == 0 or any(word in said for word in ("nlichain run", "nlichain select", "Finish the run"))
    status, _, said = cli("run", finished / "study.yaml", "--out", out)
    if kind in RECORDS and harm != "deleted":
        assert (status, str(paths[0]) in said, "delete it" in said) == (2, True, True)
        paths[0].unlink()
        status, _, said = cli("run", finished / "study.yaml", "--out", out)
    found = summary_of(out)
    assert (status, found["trials"], found["ensemble"]) == (0, expected["trials"], expected["ensemble"])
    assert len(here) <= (5 if kind in TRAINED else 1 if kind.startswith("trials") else 0)
    assert (out / "report.html").read_text().rstrip().endswith("</html>")
    assert cli("export", out, "--out", finished / "model", "--no-log")[0] == 0
    assert f"{expected['ensemble']['test_accuracy']:.3f}" in (finished / "model/README.md").read_text()


@pytest.mark.may_warn("no record is left")
def test_the_predictions_of_a_deleted_trial_are_never_selected(finished, encoder, cli):
    out = finished / "out"
    member = summary_of(out)["best_single"]["id"]
    (out / f"trials/{member}.json").unlink()
    assert cli("select", out)[0] == 0
    assert member not in {summary_of(out)["best_single"]["id"], *summary_of(out)["ensemble"]["members"]}
    run_study(small_study(finished, encoder, search={"trials": 3}), out)
    assert list(out.glob(f"predictions/*/{member}.csv")) == []
    assert cli("export", out, "--out", finished / "model", "--no-log")[0] == 0


def test_a_trial_whose_predictions_and_result_are_both_damaged_is_trained_again(finished, here):
    out, expected = finished / "out", summary_of(finished / "out")
    for path in (out / "predictions/dev/t000.csv", *out.glob("stages/*/result/*/probabilities.npy")):
        HARM["cut short"](path)
    assert (run_study(finished / "study.yaml", out)["ensemble"], len(here)) == (expected["ensemble"], 1)


def test_without_its_manifest_a_folder_still_refuses_another_study(finished, encoder, cli):
    (finished / "out/study.json").unlink()
    status, _, said = cli("run", small_study(finished, encoder, metric="macro_f1"), "--out", finished / "out")
    assert (status, "different study" in said) == (2, True)


def test_a_curve_is_repaired_too(finished, encoder, cli, here):
    out, file = finished / "out", small_study(finished, encoder, curve={"sizes": [10], "seeds": 2, "min_steps": 1})
    expected = run_curve(file, out)["curve"]
    for name, remedy in (("curve/c001.json", "nlichain curve"), ("candidates/c001.json", "`curve`")):
        HARM["another shape"](out / name)
        status, _, said = cli("run", file, "--out", out)
        assert (status, name in said, remedy in said) == (2, True, True)
        (out / name).unlink()
        assert run_curve(file, out)["curve"] == expected
    assert len(list(out.glob("curve/*"))) == 4


@pytest.mark.may_warn("changed after the study had stored", "Test scores leave out 1 of the 48")
def test_a_finished_trial_that_fails_on_a_new_test_split_loses_nothing(finished, encoder, cli, here, monkeypatch):
    def no_memory(*arguments):
        raise MemoryError

    out, new = finished / "out", {"target": {"test": "second.jsonl"}}
    weights = {path: path.read_bytes() for path in out.glob("stages/*/weights/entry.json")}
    with monkeypatch.context() as patch:
        patch.setattr(Packed, "logits", no_memory)
        cli("run", small_study(finished, encoder, **new), "--out", out)
    assert cli("run", small_study(finished, encoder, **new, training={"precision": "fp32"}), "--out", out)[0] == 2
    assert run_study(small_study(finished, encoder, **new), out)["ensemble"]["test_accuracy"] is not None
    assert {path: path.read_bytes() for path in out.glob("stages/*/weights/entry.json")} == weights


@pytest.mark.may_warn("changed after the study had stored", "Test scores leave out 1 of the 48")
def test_a_member_with_a_damaged_result_still_gets_to_predict_a_new_test_split(finished, encoder):
    for path in finished.glob("out/stages/*/result/entry.json"):
        path.unlink()
    found = run_study(small_study(finished, encoder, target={"test": "second.jsonl"}), finished / "out")
    assert found["ensemble"]["test_accuracy"] is not None


def test_a_selection_outlives_lost_predictions_and_is_replaced_if_a_member_is_lost(finished, cli):
    out = finished / "out"
    shutil.copy(out / "predictions/dev/t000.csv", out / "predictions/dev/other.csv")
    cli("select", out, "--members", "other", "t001")
    (out / "predictions").rename(finished / "away")
    before = (out / "selection.json").read_text()
    status, _, said = cli("report", out)
    assert (status, "nlichain run" in said, (out / "selection.json").read_text()) == (2, True, before)
    status, _, said = cli("run", finished / "study.yaml", "--out", out)
    assert (status, "no longer apply" in said) == (0, True)
