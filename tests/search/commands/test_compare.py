import json
import shutil

import pytest
from kit import files_in, rewrite, rows_of, small_study, summary_of

from nlichain import run_study


@pytest.fixture
def compare(cli):
    def run(*arguments):
        status, printed, said = cli("compare", *arguments, "--json")
        return json.loads(printed) if status == 0 else (status, said)

    return run


def right(out, name, split="test"):
    gold = [row["label"] for row in rows_of(out / f"predictions/{split}/labels.csv")]
    rows = [
        {k: float(v) for k, v in row.items() if k != "id"} for row in rows_of(out / f"predictions/{split}/{name}.csv")
    ]
    return sum(max(row, key=row.get) == label for row, label in zip(rows, gold, strict=True)) / len(gold)


def test_trials_files_and_the_folder_agree_with_the_summary_and_nothing_is_written(finished, compare, cli):
    out = finished / "out"
    cli("select", out, "--members", "t000", "t002")
    before, summary, test = files_in(out), summary_of(out), out / "predictions/test"
    found, verdict = compare(summary["best_single"]["id"], out, "--in", out), summary["verdict"]
    assert [found[key] for key in ("difference", "interval", "p", "finding")] == [
        verdict[key] for key in ("gain", "gain_interval", "p", "finding")
    ]
    by_id = compare("t000", "t001", "--in", out)
    assert by_id["difference"] == pytest.approx(right(out, "t001") - right(out, "t000"))
    for labels in (test / "labels.csv", finished / "test.jsonl"):
        by_file = compare(test / "t000.csv", test / "t001.csv", "--labels", labels)
        assert (by_file["difference"], by_file["p"]) == (by_id["difference"], by_id["p"])
    assert f"{100 * by_id['detectable_difference']:.1f} points" in cli("compare", "t000", "t001", "--in", out)[1]
    assert files_in(out) == before


@pytest.mark.parametrize("form", ["csv", "mediqa"])
def test_what_predict_writes_is_a_side(finished, compare, cli, form):
    cli("predict", finished / "out", finished / "test.jsonl", "--out", finished / "p.csv", "--format", form)
    header, *rows = (finished / "p.csv").read_text().splitlines()
    (finished / "p.csv").write_text("\n".join([header, *reversed(rows)]))
    found = compare(finished / "out", finished / "p.csv")
    assert (found["difference"], found["p"], found["finding"]) == (0, 1, "none")


def test_a_chain_or_an_encoder_is_its_best_trial_on_dev(finished, compare, encoder):
    out = finished / "out"
    trials = summary_of(out)["trials"]
    found = compare("direct", "first", "--in", out)
    for side, chain in (("a", []), ("b", ["first"])):
        own = {trial["id"]: trial["dev_accuracy"] for trial in trials if trial["chain"] == chain}
        name = found[side]["model"][:4]
        assert (own[name], found[side]["score"]) == (max(own.values()), right(out, name))
    assert compare(encoder.name, "t000", "--in", out)["a"]["model"].startswith(summary_of(out)["best_single"]["id"])
    assert "nearest name is 'first'" in compare("direct", "frist", "--in", out)[1]
    assert "--in STUDY" in compare("t000", out)[1]


def test_without_test_labels_folders_are_cross_validated(finished, compare, encoder):
    other = run_study(
        small_study(finished, encoder, target={"test": None}, chains=[[]], search={"trials": 2}), finished / "b"
    )
    found, own = compare(finished / "out", finished / "b"), summary_of(finished / "out")
    assert found["basis"] == "cv"
    assert found["difference"] == pytest.approx(other["ensemble"]["cv_accuracy"] - own["ensemble"]["cv_accuracy"])


@pytest.mark.undertrained
@pytest.mark.may_warn(
    "No confidence interval",
    "accuracy can be misleading",
    "changed after the study had stored",
    "conflicting labels",
    "lacks the label",
)
def test_other_pairs_labels_or_text_are_refused_with_how_they_differ(finished, compare, encoder):
    test, copy = finished / "out/predictions/test", finished / "copy.csv"
    copy.write_text("".join((test / "t000.csv").read_text().splitlines(keepends=True)[:-3]))
    status, said = compare(test / "t001.csv", copy, "--labels", test / "labels.csv")
    assert (status, "37 ids are in both, and 3 only in" in said) == (2, True)
    copy.write_text((test / "t000.csv").read_text().replace("neutral", "maybe"))
    assert "has the labels" in compare(finished / "out", copy)[1]
    assert compare(finished / "out", copy, "--label", "maybe=neutral")["b"]["score"] == right(finished / "out", "t000")
    assert "--labels FILE" in compare(test / "t000.csv", test / "t001.csv")[1]
    file = small_study(finished, encoder, target={"test": "other.jsonl"}, chains=[[]], search={"trials": 1})
    for change, cause in (({"label": "neutral"}, "different labels for"), ({"premise": "no"}, "their text differs")):
        rewrite(shutil.copy(finished / "test.jsonl", finished / "other.jsonl"), lambda pair, own=change: pair | own)
        lines = (finished / "other.jsonl").read_text().splitlines(keepends=True)
        (finished / "other.jsonl").write_text("".join(reversed(lines)))
        run_study(file, finished / "b")
        said = compare(finished / "out", finished / "b")[1]
        assert all(words in said for words in (cause, "their column `seen`", "a new revision"))


def written(path, header, rows):
    path.write_text("\n".join([header, *(f"{at},{row}" for at, row in enumerate(rows))]))
    return path


def test_true_labels_beside_the_predictions_are_never_scored_as_a_model(compare, tmp_path):
    gold = ["yes", "no"] * 20
    truth = written(tmp_path / "y.csv", "id,label", gold)

    def side(header, rest):
        return compare(truth, written(tmp_path / "b.csv", header, [f"{y},{rest}" for y in gold]), "--labels", truth)

    for header, rest in {"id,label,y_pred": "no", "id,label,Predicted label": "no", "id,label,no,yes": ".6,.4"}.items():
        found = side(header, rest)
        assert (found["b"]["score"], "y.csv: every prediction is correct" in found["warnings"][0]) == (0.5, True)
    assert side("id,label,pred", "no")["warnings"][1].endswith("count as wrong: yes")
    assert "Name their column `predicted`" in side("id,label,guess", "no")[1]
    assert "both 'pred' and 'prediction'" in side("id,label,pred,prediction", "no,no")[1]


def test_merged_labels_add_up_and_a_stray_one_is_only_wrong(compare, tmp_path):
    truth = written(tmp_path / "y.csv", "row,gold_label,mrn", [f"{y},{at}" for at, y in enumerate(["yes", "no"] * 20)])
    a = written(tmp_path / "a.csv", "id,maybe,no,yes", ["0,0,1", ".3,.3,.4"] * 19 + ["0,0,1"] * 2)
    b = written(tmp_path / "b.csv", "id,pred", ["yes", "no"] * 19 + ["yes", "unparsed"])
    flags = [a, b, "--labels", truth, "--column", "id=row", "--label", "maybe=no"]
    found = compare(*flags, "--metric", "macro_f1")
    assert (compare(*flags)["a"]["score"], found["b"]["score"]) == pytest.approx((39 / 40, (1 + 38 / 39) / 2))
    stray, patients = found["warnings"]
    assert (found["interval"] is not None, stray.endswith("no such label: unparsed")) == (True, True)
    assert compare(*flags, *patients.split(": add ")[1].split())["warnings"] == [stray]


def test_under_six_patients_no_test_is_possible(compare, tmp_path):
    for name, row in {"y": "{},yes,{}", "a": "{},no", "b": "{},yes"}.items():
        rows = [row.format(at, at % 5) for at in range(100)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["id,label" + ",patient_id" * (name == "y"), *rows]))
    (tmp_path / "y.csv").write_text((tmp_path / "y.csv").read_text().replace("\n0,yes", "\n0,no"))
    found = compare(tmp_path / "a.csv", tmp_path / "b.csv", "--labels", tmp_path / "y.csv")
    assert (found["finding"], found["p"], found["interval"], found["groups"]) == ("unknown", None, None, 5)
    assert found["sentence"].startswith("No test is possible")


def test_pairs_that_either_file_marks_as_seen_are_left_out(compare, tmp_path):
    truth = written(tmp_path / "y.csv", "id,label", ["yes", "no"] * 30)
    a = written(tmp_path / "a.csv", "id,label,seen", ["no,False"] * 56 + ["no,True"] * 4)
    rows = ["yes,.1,.9,true", "no,.9,.1,true"] * 10 + ["no,.6,.4,false"] * 38 + ["no,.6,.4,true"] * 2
    b = written(tmp_path / "b.csv", "id,label,no,yes,seen", rows)
    found = compare(a, b, "--labels", truth)
    assert (found["seen"], found["pairs"], found["difference"], found["finding"]) == (24, 36, 0, "none")
    assert "24 pairs are left out as seen" in found["sentence"]

    b.write_text(b.read_text().replace("true", "").replace("false", ""))  # as from an export without fingerprints
    found = compare(a, b, "--labels", truth)
    assert (found["seen"], found["finding"]) == (4, "gain")
    assert any("b.csv: the column `seen` has empty cells" in warning for warning in found["warnings"])

    written(b, "id,label,seen", ["no,1"] * 56 + ["no,0"] * 4)
    status, said = compare(a, b, "--labels", truth)
    assert (status, "No pair is left to compare on, because all 60 pairs" in said) == (2, True)
    written(b, "id,label,seen", ["no,0"] * 59 + ["no,on Monday"])
    status, said = compare(a, b, "--labels", truth)
    assert (status, "b.csv, line 61: the column `seen`" in said, "Monday" in said) == (2, True, False)


def test_a_label_named_seen_is_not_a_mark(compare, tmp_path):
    truth = written(tmp_path / "y.csv", "id,label", ["seen", "missed"] * 10)
    a = written(tmp_path / "a.csv", "id,seen,missed", ["1,0"] * 20)
    b = written(tmp_path / "b.csv", "id,seen,missed,seen_by_model", ["1,0,false"] * 18 + ["0,1,true"] * 2)
    found = compare(a, b, "--labels", truth)
    assert (found["seen"], found["pairs"], found["a"]["score"]) == (2, 18, 0.5)


TWO_WAY = ("--label", "neutral=not_entailment", "--label", "contradiction=not_entailment")
THREE_WAY = "contradiction,entailment,neutral"


@pytest.mark.parametrize("column", ["label", "predicted"])
def test_probabilities_are_merged_or_dropped_for_two_way_pairs(compare, tmp_path, column):
    rows = ["neutral,.1,.3,.6", "entailment,.35,.4,.25", "entailment,.1,.8,.1", "contradiction,.8,.1,.1"] * 10
    scores = written(tmp_path / "a.csv", f"id,{column},{THREE_WAY}", rows)
    labels = written(tmp_path / "b.csv", "id,predicted", [row.split(",")[0] for row in rows])

    def scored(gold, *flags):
        found = compare(scores, labels, "--labels", written(tmp_path / "y.csv", "id,label", gold * 10), *flags)
        return found["a"]["score"], found["b"]["score"], " ".join(found["warnings"])

    gold = ["entailment"] * 3 + ["contradiction"]
    assert scored(gold)[:2] == (1, 0.75)
    assert ("a.csv: no pair is labelled 'neutral'" in scored(gold)[2], "b.csv: no" in scored(gold)[2]) == (True, False)
    assert scored(gold, "--label", "neutral=neutral")[:2] == (0.75, 0.75)
    gold = ["not_entailment", "not_entailment", "entailment", "not_entailment"]
    assert scored(gold)[:2] == scored(gold, *TWO_WAY)[:2] == (1, 0.75)


def test_a_two_way_models_file_merges_the_true_labels(compare, tmp_path):
    truth = written(tmp_path / "y.csv", "id,label", THREE_WAY.split(",") * 10)
    two = written(tmp_path / "a.csv", "id,entailment,not_entailment", [".4,.6"] * 30)
    three = written(tmp_path / "b.csv", f"id,{THREE_WAY}", [".3,.4,.3"] * 30)
    assert compare(two, two, "--labels", truth)["a"]["score"] == pytest.approx(2 / 3)
    assert " ".join(TWO_WAY) in compare(two, three, "--labels", truth)[1]
    assert compare(two, three, "--labels", truth, *TWO_WAY)["b"]["score"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("header", "texts", "flags"),
    [("key,label,seen", "", ["--column", "id=key"]), ("id,premise,hypothesis,label,Seen", "p{0},h{0},", [])],
)
def test_the_file_of_labels_marks_seen_pairs_in_any_layout(compare, tmp_path, header, texts, flags):
    side = written(tmp_path / "a.csv", "id,pred", ["yes"] * 20)

    def with_marks(marks):
        rows = [f"{texts.format(at)}{'yes' if at < 8 else 'no'},{mark}" for at, mark in enumerate(marks)]
        return compare(side, side, "--labels", written(tmp_path / "y.csv", header, rows), *flags)

    found = with_marks(["true"] * 4 + ["false"] * 16)
    assert (found["seen"], found["a"]["score"]) == (4, 0.25)
    assert with_marks(["on Monday"] * 20)["pairs"] == 20
    assert "y.csv, id 19: the column `seen`" in with_marks(["false"] * 19 + ["ture"])[1]
