"""Every test score leaves out the test pairs that trained or selected the model."""

import json
import re
import shutil

import pytest
from kit import restored, rows_of, small_study, summary_of, with_copy, without_ray
from llm_server import asking, number, server  # noqa: F401 (fixtures)

from nlichain import run_study, select_ensemble
from nlichain.search.commands.demo import generated_pairs, write_pairs
from nlichain.trainables.data.preprocessing import strip_marks

LEFT_OUT = "Test scores leave out 6 of the 46 test pairs"
LEAKED_ROWS = range(0, 12, 2)


def pairs_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def scores_in(summary):
    keys = ("best_single", "ensemble", "verdict", "majority_baseline", "per_class", "transfer", "baselines", "outcome")
    return {key: summary[key] for key in keys} | {"outcome": summary["outcome"] | {"seen": None}}


def error_tables(out):
    return {path.name: path.read_text() for path in out.glob("tables/*-test.csv")}


@pytest.fixture(scope="module")
def leaked_once(finished_once, encoder, tmp_path_factory):
    """The small study, with two pairs each of train, dev and the intermediate set added to test in capitals."""
    folder = shutil.copytree(finished_once[1], tmp_path_factory.mktemp("leaked") / "study")
    test = pairs_in(folder / "test.jsonl")
    leaked = [pair for name in ("train", "dev", "first") for pair in pairs_in(folder / f"{name}.jsonl")[:2]]
    for row, pair in zip(LEAKED_ROWS, leaked, strict=True):
        test.insert(row, pair | {"id": f"leaked-{row}", "premise": pair["premise"].upper()})
    write_pairs(folder / "test.jsonl", test)
    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning) as caught:
        without_ray(patch, plots=False)
        run_study(small_study(folder, encoder), folder / "out")
    assert sum(LEFT_OUT in str(warning.message) for warning in caught) == 1
    return with_copy(folder)


@pytest.fixture
def leaked(leaked_once, here):
    return restored(*leaked_once)


def test_without_a_test_split_the_score_to_quote_leaves_out_pairs_that_are_in_two_folds(study, here, cli, tmp_path):
    distinct = {(strip_marks(pair["premise"]), pair["hypothesis"]): pair for pair in generated_pairs(60, 0)}
    pairs = [*distinct.values(), *list(distinct.values())[:20]]
    write_pairs(tmp_path / "all.jsonl", [pair | {"id": row, "patient_id": row} for row, pair in enumerate(pairs)])
    target = {"train": "all.jsonl", "dev": None, "test": None, "folds": 2}
    printed = cli("run", study(target=target, chains=[[]], search={"trials": 1}), "--out", tmp_path / "out")[1]
    folds = json.loads((tmp_path / "out/splits.json").read_text())["names"]
    n_seen = 2 * sum(folds[row] != folds[row - 20] for row in range(20))
    outcome = summary_of(tmp_path / "out")["outcome"]
    assert (outcome["seen"], outcome["pairs"]) == (n_seen, len(pairs) - n_seen)
    assert n_seen and f"also trained the model: {n_seen}" in printed


def test_a_study_that_starts_from_an_export_knows_what_that_has_seen(finished, cli):
    assert cli("export", finished / "out", "--out", finished / "model", "--single", "--no-log")[0] == 0
    write_pairs(finished / "mixed.jsonl", pairs_in(finished / "train.jsonl")[:7] + generated_pairs(9, 50))
    target = {"train": "second.jsonl", "dev": 0.3, "test": "mixed.jsonl"}
    file = small_study(finished, finished / "model", target=target, chains=[[]], search={"trials": 1})
    assert cli("run", file, "--out", finished / "next")[0] == 0
    assert summary_of(finished / "next")["seen"] == 7


def test_a_run_predicts_seen_pairs_and_scores_as_if_they_were_not_there(leaked, finished):
    out, clean = leaked / "out", finished / "out"
    summary = summary_of(out)
    assert (summary["seen"], summary_of(clean)["seen"]) == (6, 0)
    assert scores_in(summary) == scores_in(summary_of(clean))
    assert error_tables(out) == error_tables(clean) != {}
    page = (out / "report.html").read_text()
    assert LEFT_OUT in page
    assert "On 40 test pairs, which did not train or select the model. A further 6 did, and are left out." in page
    assert "124 labelled pairs were given: 48 to train; 30 to select (dev); 40 to test; 6 left out of test" in page
    marks = [row["seen"] for row in rows_of(out / "predictions/test/labels.csv")]
    assert marks == ["true" if row in LEAKED_ROWS else "false" for row in range(46)]
    assert len(rows_of(out / "predictions/test/t000.csv")) == 46
    for path in (out / "predictions/dev/labels.csv", clean / "predictions/test/labels.csv"):
        assert list(rows_of(path)[0]) == ["id", "label", "group"]


@pytest.mark.parametrize("lost", [[], ["test.jsonl"], ["test.jsonl", "out/seen.json"], ["out/seen.json"]], ids=str)
def test_later_commands_leave_out_the_same_pairs(leaked, cli, lost):
    out = leaked / "out"
    summary, tables = summary_of(out), error_tables(out)
    for name in lost:
        (leaked / name).unlink()
    assert LEFT_OUT in cli("report", out)[2]
    assert (summary_of(out)["seen"], scores_in(summary_of(out)), error_tables(out)) == (6, scores_in(summary), tables)
    assert LEFT_OUT in cli("export", out, "--out", leaked / "model", "--no-log")[2]
    assert LEFT_OUT in (leaked / "model/README.md").read_text()


@pytest.mark.may_warn(LEFT_OUT)
def test_a_predictions_folder_keeps_the_marks(leaked, cli):
    folder, expected = leaked / "out/predictions", summary_of(leaked / "out")["ensemble"]
    _, printed, said = cli("select", folder, "--json")
    assert (json.loads(printed)["seen"], json.loads(printed)["ensemble"], LEFT_OUT in said) == (6, expected, True)
    assert select_ensemble(folder)["seen"] == 6
    assert "trained or selected the model: 6" in cli("select", folder)[1]


def test_compare_leaves_out_what_a_study_has_seen(leaked, finished, cli):
    def compare(*arguments):
        found = json.loads(cli("compare", *arguments, "--json")[1])
        return found["seen"], found["pairs"], found["a"]["score"], found["b"]["score"], found["p"]

    out, test = leaked / "out", leaked / "out/predictions/test"
    expected = (6, *compare("t000", "t001", "--in", finished / "out")[1:])
    assert compare("t000", "t001", "--in", out) == expected
    assert compare("t000", test / "t001.csv", "--in", out) == expected
    assert compare("t000", test / "t001.csv", "--in", out, "--labels", leaked / "test.jsonl") == expected
    assert compare(test / "t000.csv", test / "t001.csv", "--labels", test / "labels.csv") == expected
    assert compare(out, finished / "out")[:2] == compare(finished / "out", out)[:2] == (6, 40)

    # The same models in a folder that marks another pair, and none of those six.
    other = shutil.copytree(out / "predictions", leaked / "other")
    labels = (other / "test/labels.csv").read_text().replace("true", "false")
    (other / "test/labels.csv").write_text(re.sub(r"false\s*\Z", "TRUE\n", labels))
    assert compare(out, other)[:2] == compare(other, out)[:2] == (7, 39)

    cli("predict", out, leaked / "test.jsonl", "--out", leaked / "p.csv")
    assert compare(other, leaked / "p.csv")[:2] == (7, 39)
    assert "7 pairs are left out as seen" in cli("compare", leaked / "p.csv", other)[1]


def test_if_every_test_pair_was_seen_there_is_no_test_score(finished, cli):
    out = finished / "out"
    shutil.copy(finished / "dev.jsonl", finished / "test.jsonl")
    status, _, said = cli("run", finished / "study.yaml", "--out", out)
    summary = summary_of(out)
    assert (status, summary["seen"], summary["ensemble"]["test_accuracy"]) == (0, 30, None)
    assert summary["verdict"]["basis"] == "cv"
    for text in (said, (out / "report.html").read_text()):
        assert "There is no test score, because all 30 test pairs" in text
    assert len(rows_of(out / "predictions/test/t000.csv")) == 30
    status, _, said = cli("compare", "t000", "t001", "--in", out)
    assert (status, "No pair is left to compare on, because all 30" in said) == (2, True)
    assert cli("export", out, "--single", "--out", finished / "one", "--no-log")[0] == 0


@pytest.mark.parametrize(("limit", "n_requests", "n_scored"), [(12, 12, 12), (100, 20, 15)])
def test_prompts_and_the_curve_are_scored_on_unseen_pairs(asking, server, here, cli, limit, n_requests, n_scored):  # noqa: F811
    file, out = asking(limit=limit)
    test = pairs_in(file.with_name("test.jsonl"))
    write_pairs(file.with_name("train.jsonl"), pairs_in(file.with_name("train.jsonl")) + test[:5])
    for command in ("prompt", "curve"):
        assert "Test scores leave out 5 of the 20 test pairs" in cli(command, file, "--out", out)[2]
    summary = summary_of(out)
    assert (summary["seen"], len(server.bodies)) == (5, n_requests)
    assert {row["pairs"] for row in (*summary["prompting"], *summary["curve"])} == {n_scored}
    n_right = sum(pair >= 5 and pair % 5 != 0 for pair in map(number, server.bodies))  # see `oracle`
    assert summary["prompting"][0]["accuracy"] == pytest.approx(n_right / n_scored)
