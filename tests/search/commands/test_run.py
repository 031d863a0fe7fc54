"""Whole studies, with their stages trained in this process."""

import shutil
from collections import Counter

import pytest
import torch
from kit import rewrite, rows_of, summary_of

from nlichain.search import InputError, RunError, run_study
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.lock import locked
from nlichain.trainables.common.store import Store
from nlichain.trainables.models import stock
from nlichain.trainables.models.packed import classifier as packed

pytestmark = pytest.mark.usefixtures("here")
SEARCHED = {"trials": 14, "learning_rate": {"low": 1e-4, "high": 1e-2}, "batch_size": [8, 16], "prune": True}


def prefixes(jobs):
    return [job for job in jobs if not job.predict]


@pytest.mark.plots
@pytest.mark.undertrained
def test_each_prefix_trains_once_and_every_chain_gets_an_unpruned_trial(study, here, tmp_path):
    chains = [[], ["first"], ["second"], ["first", "second"]]
    found = run_study(study(chains=chains, search=SEARCHED, training={"max_epochs": 4}), tmp_path / "out")
    assert (len(prefixes(here)), found["intermediate_stages_trained"], len(found["trials"])) == (3, 3, 14)
    finished = [trial for trial in found["trials"] if trial["status"] == "finished"]
    assert {tuple(trial["chain"]) for trial in finished} == set(map(tuple, chains))
    assert {trial["status"] for trial in found["trials"]} == {"finished", "pruned"}
    assert {path.stem for path in tmp_path.glob("out/predictions/dev/t*")} == {trial["id"] for trial in finished}
    assert found["best_single"]["dev_accuracy"] == max(trial["dev_accuracy"] for trial in finished)
    assert not list(tmp_path.glob("out/stages/*/snapshots"))


@pytest.mark.undertrained
def test_test_labels_decide_nothing(study, tmp_path):
    before = run_study(study(search=SEARCHED | {"trials": 10}), tmp_path / "a")
    turn = {"entailment": "neutral", "neutral": "contradiction", "contradiction": "entailment"}
    rewrite(tmp_path / "test.jsonl", lambda pair: pair | {"label": turn[pair["label"]]})
    after = run_study(tmp_path / "study.yaml", tmp_path / "b")
    assert before["trials"] == after["trials"]
    assert (tmp_path / "a/selection.json").read_text() == (tmp_path / "b/selection.json").read_text()
    assert before["ensemble"]["test_accuracy"] != after["ensemble"]["test_accuracy"]


def test_a_grid_runs_each_combination_once_before_any_again(study, tmp_path):
    found = run_study(study(search={"trials": 6}, training={"max_epochs": 1}), tmp_path / "out")["trials"]
    combinations = [(tuple(trial["chain"]), trial["learning_rate"]) for trial in found]
    assert (len(set(combinations[:4])), max(Counter(combinations).values())) == (4, 2)
    assert len({trial["seed"] for trial in found}) == 6


def test_a_study_grows_and_a_finished_one_trains_nothing(study, here, tmp_path, encoder):
    out = tmp_path / "out"
    first, ran = run_study(study(), out), len(here)
    assert (run_study(study(), out), len(here)) == (first, ran)
    shutil.copytree(encoder, tmp_path / "other")
    (tmp_path / "other/note.txt").write_text("another revision")
    grown = run_study(study(encoders=[str(encoder), "other"], search={"trials": 5}), out)
    assert grown["trials"][:4] == first["trials"]
    assert [(trial["encoder"], trial["chain"]) for trial in grown["trials"][4:]] == [
        ("other", []),
        ("other", ["first"]),
    ]
    assert grown["intermediate_stages_trained"] == 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"seed": 1}, "seed"), ({"target": {"train": "second.jsonl"}}, "target.train"), ({"chains": [[]]}, "chains")],
)
def test_a_folder_never_mixes_two_studies(study, tmp_path, changes, cause):
    run_study(study(search={"trials": 2}, training={"max_epochs": 1}), tmp_path / "out")
    before = {path: path.read_bytes() for path in tmp_path.glob("out/**/*.*") if path.is_file()}
    with pytest.raises(InputError, match=f"different study: {cause} changed"):
        run_study(study(search={"trials": 2}, training={"max_epochs": 1}, **changes), tmp_path / "out")
    assert {path: path.read_bytes() for path in tmp_path.glob("out/**/*.*") if path.is_file()} == before


def test_a_cache_shares_prefixes_and_clean_spares_it(study, here, cli, tmp_path):
    first = run_study(study(), tmp_path / "a")
    second = run_study(study(), tmp_path / "b", cache=tmp_path / "a")
    assert (first["trials"], len(prefixes(here)), second["intermediate_stages_trained"]) == (second["trials"], 1, 0)
    for folder in "ab":
        assert cli("clean", tmp_path / folder)[0] == 0
    assert Store(tmp_path / "a").intact(f"stages/{prefixes(here)[0].stage.key}/weights")


def test_a_stage_that_stops_on_its_own_set_serves_any_target(study, here, tmp_path):
    own = {"chains": [["first"]], "search": {"trials": 1}, "training": {"intermediate": {"stop_on": "own"}}}
    run_study(study(**own), tmp_path / "a", cache=tmp_path / "cache")
    run_study(study(**own, target={"dev": "second.jsonl"}), tmp_path / "b", cache=tmp_path / "cache")
    assert len(prefixes(here)) == 1


@pytest.mark.plots
def test_divergence_and_lack_of_memory_fail_a_trial_and_not_the_study(study, cli, tmp_path, monkeypatch):
    found = run_study(study(search={"learning_rate": [1e6, 0.002]}), tmp_path / "out")["trials"]
    assert {(t["learning_rate"], t["status"], (t["reason"] or "")[:17]) for t in found} == {
        (1e6, "failed", "training diverged"),
        (0.002, "finished", ""),
    }
    status, _, said = cli(
        "run", study(training={"intermediate": {"learning_rate": 1e6}}, chains=[["first"]]), "--out", tmp_path / "b"
    )
    assert (status, "4 × its intermediate stage first failed: training diverged" in said) == (1, True)

    def no_memory(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(packed.Packed, "logits", no_memory)
    with pytest.raises(RunError, match="4 × it ran out of memory"):
        run_study(study(chains=[[]]), tmp_path / "c")


def test_a_stage_that_predicts_one_label_is_flagged(study, cli, tmp_path, monkeypatch):
    real = stock.Classifier.logits
    monkeypatch.setattr(stock.Classifier, "logits", lambda *a: real(*a) * 0.01 + torch.tensor([1.0, 0, 0]))
    said = cli("run", study(search={"trials": 2}, training={"step": "stock"}), "--out", tmp_path / "out")[2]
    assert "first: predicts one label for every pair" in said
    assert "first: predicts one label for every pair" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("where", ["stages", "encoders"])
def test_damaged_weights_are_noticed_and_made_again(study, tmp_path, where):
    expected = run_study(study(search={"trials": 6}), tmp_path / "whole")
    run_study(study(search={"trials": 2}), tmp_path / "out")
    for path in tmp_path.glob(f"out/{where}/*/weights/*/model.safetensors"):
        path.write_bytes(path.read_bytes()[:-4] + b"oops")
    found = run_study(study(search={"trials": 6}), tmp_path / "out")
    assert (found["trials"], found["ensemble"]) == (expected["trials"], expected["ensemble"])
    assert found["intermediate_stages_trained"] == (2 if where == "stages" else 1)


@pytest.mark.parametrize(
    "fault", [OSError(28, "No space left on device"), PermissionError("The provided token has expired.")]
)
def test_a_store_that_fails_stops_the_run_with_the_cause_and_the_study_resumes(
    study, cli, tmp_path, monkeypatch, fault
):
    expected, put = run_study(study(), tmp_path / "whole"), Store._put

    def faulty(self, path, *rest):
        if "/result/" in path and len(self.names("predictions/dev")) > 2:
            raise fault
        put(self, path, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "_put", faulty)
        status, _, said = cli("run", study(), "--out", tmp_path / "out")
    assert (status, str(fault) in said) == (1, True)
    assert run_study(study(), tmp_path / "out")["trials"] == expected["trials"]


def test_a_new_test_split_is_predicted_without_training_and_needs_no_labels(study, tmp_path):
    before = run_study(study(), tmp_path / "out")
    outcomes = [trial.outcome for trial in StudyDirectory(tmp_path / "out").trials()]
    rewrite(tmp_path / "second.jsonl", lambda pair: pair | {"label": -1})
    after = run_study(study(target={"test": "second.jsonl"}), tmp_path / "out")
    assert [
        trial.outcome for trial in StudyDirectory(tmp_path / "out").trials()
    ] == outcomes  # with each epoch's seconds
    assert (after["ensemble"]["members"], after["ensemble"]["test_accuracy"]) == (before["ensemble"]["members"], None)
    assert len(rows_of(tmp_path / "out/predictions/test/t000.csv")) == 48


@pytest.mark.undertrained
def test_a_second_driver_is_refused(study, tmp_path, bucket):
    for out in (tmp_path / "out", f"{bucket}/out"):
        with locked(StudyDirectory(out)), pytest.raises(InputError, match="already running"):
            run_study(study(), out)
    Store(f"{bucket}/out").write(".claim2-of-another-machine", b"")
    with pytest.raises(InputError, match="clears within"):
        run_study(study(), f"{bucket}/out")
    Store(f"{bucket}/out").remove(".claim2-of-another-machine")
    assert len(run_study(study(search={"trials": 1}), f"{bucket}/out")["trials"]) == 1


@pytest.mark.plots
@pytest.mark.undertrained
def test_the_reports_tables_and_text_only_on_request(study, cli, tmp_path):
    out, search = tmp_path / "out", {"trials": 12, "learning_rate": [0.005]}
    training = {"max_epochs": 1, "intermediate": {"seeds": 2, "max_epochs": 1}}
    rewrite(
        study().with_name("dev.jsonl"), lambda pair: pair | {"ward": "even" if pair["id"][-1] in "02468" else "odd"}
    )
    file = study(
        target={"strip_deid": [True, False]},
        chains=[[], ["first"], ["second"]],
        search=search,
        training=training,
        metric="macro_f1",
    )
    found = run_study(file, out)
    assert found["intermediate_stages_trained"] == 8
    assert found["best_single"]["dev_macro_f1"] == pytest.approx(
        max(trial["dev_macro_f1"] for trial in found["trials"])
    )
    cells = {row["chain"]: row for row in rows_of(out / "tables/encoder-by-chain.csv")}
    assert (cells["first"]["prefix"], cells["direct"]["prefix"]) == ("2 different", "none")
    assert len(rows_of(out / "tables/marks.csv")) == 3
    assert rows_of(out / "tables/equal-weight.csv")[0]["members"].count("(") == 2
    errors = sum(int(row["ensemble"]) for row in rows_of(out / "tables/errors-by-label-dev.csv"))
    assert errors == round(30 * (1 - found["ensemble"]["dev_accuracy"]))
    assert not any(b"the patient" in path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert cli("report", out, "--by", "ward", "--with-text")[0] == 0
    wards = [row for row in rows_of(out / "tables/errors-by-kind-dev.csv") if row["kind"].startswith("ward")]
    assert (sum(int(row["ensemble"]) for row in wards), "the patient" in (out / "report.html").read_text()) == (
        errors,
        True,
    )
    assert cli("report", out, "--by", "floor")[0] == 2
    assert summary_of(out) == found
