"""`nlichain evaluate` and `Model.evaluate`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit import LABELS, files_in, rewrite, rows_of, summary_of
from sklearn import metrics

import nlichain
from nlichain.ensembling.serving.export import EnsembleConfig
from nlichain.ensembling.serving.scoring import truth_of
from nlichain.search.commands import evaluate as command
from nlichain.search.commands.demo import generated_pairs
from nlichain.search.report.evaluation import evaluation_text
from nlichain.trainables.data.reading.columns import Layout

FIXTURES = Path(__file__).parents[2] / "fixtures"
FIGURES = ("accuracy", "accuracy_interval", "macro_f1", "macro_f1_interval")


@pytest.fixture
def evaluated(cli):
    """Runs `evaluate --json`, and returns what it printed."""

    def run(*arguments):
        status, printed, said = cli("evaluate", *arguments, "--json")
        assert status == 0, said
        return json.loads(printed)

    return run


@pytest.fixture
def site():
    """Another site's pairs, none of which any study here has seen."""
    frame = pd.DataFrame(generated_pairs(120, 7, noise=0.3))
    return frame.assign(premise="Fog. " + frame.premise)


def frame_of(path):
    return pd.read_json(path, lines=True)


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_the_test_file_gives_the_studys_figures_even_beside_seen_pairs(finished, cli, evaluated, tmp_path, metric):
    assert cli("select", finished / "out", "--metric", metric)[0] == 0
    ensemble = summary_of(finished / "out")["ensemble"]
    expected = {name: pytest.approx(ensemble[f"test_{name}"]) for name in (metric, f"{metric}_interval")}
    assert cli("export", finished / "out", "--out", tmp_path / "model", "--no-log")[0] == 0
    test, train = (finished / "test.jsonl").read_text(), (finished / "train.jsonl").read_text()
    (tmp_path / "mixed.jsonl").write_text(train + test)
    before = files_in(finished)
    of_study = evaluated(finished / "out", finished / "test.jsonl")
    of_export = evaluated(tmp_path / "model", tmp_path / "mixed.jsonl")
    for result in (of_study, of_export):
        assert (result["metric"], {name: result[name] for name in expected}) == (metric, expected)
        assert {name: result["study"][name] for name in expected} == expected
    assert (of_export["pairs"], of_export["seen"]) == (of_study["pairs"], of_study["seen"] + 48)
    assert (of_study["pairs"] + of_study["seen"], files_in(finished)) == (40, before)
    status, _, said = cli("evaluate", tmp_path / "model", finished / "dev.jsonl")
    assert (status, "all 30 labelled pairs trained or selected" in said) == (2, True)


def test_the_figures_agree_with_scikit_learn(finished, site):
    site["month"] = np.arange(len(site)) % 3 + 9
    model = nlichain.load(finished / "out")
    result, predicted = model.evaluate(site.astype({"month": float}), by="month"), model.predict(site)
    gold, labels, probabilities = site.label, predicted.label, predicted[list(LABELS)].to_numpy()
    assert (result["pairs"], result["seen"], result["labels"]) == (120, 0, list(LABELS))
    assert result["accuracy"] == pytest.approx(metrics.accuracy_score(gold, labels))
    assert result["macro_f1"] == pytest.approx(metrics.f1_score(gold, labels, average="macro"))
    assert result["confusion"] == metrics.confusion_matrix(gold, labels).tolist()
    per_class = pd.DataFrame(result["per_class"]).astype(float)
    np.testing.assert_allclose(per_class, metrics.precision_recall_fscore_support(gold, labels, zero_division=np.nan))
    majority = [gold.mode()[0]] * len(gold)
    assert result["majority_baseline"] == pytest.approx(
        {"accuracy": (gold == majority).mean(), "macro_f1": metrics.f1_score(gold, majority, average="macro")}
    )
    assert result["gain_over_majority"]["gain"] == pytest.approx((gold == labels).mean() - (gold == majority).mean())
    calibration = result["calibration"]
    assert calibration["log_loss"] == pytest.approx(metrics.log_loss(gold, probabilities), abs=1e-5)
    brier = sum(metrics.brier_score_loss(gold == label, predicted[label]) for label in LABELS)
    assert calibration["brier"] == pytest.approx(brier, abs=1e-5)
    confidence = probabilities.max(1)
    gaps = ((gold == labels) - confidence).groupby(np.ceil(confidence * 10)).sum()
    assert calibration["ece"] == pytest.approx(gaps.abs().sum() / len(gold), abs=1e-5)
    by_month = (gold == labels).groupby(site.month).mean()
    assert [(entry["value"], entry["accuracy"]) for entry in result["by"]["month"]] == [
        (str(month), pytest.approx(accuracy)) for month, accuracy in by_month.items()
    ]


def test_repeating_a_patients_pairs_does_not_narrow_the_interval(finished, site):
    model = nlichain.load(finished / "out")
    site["mrn"] = np.arange(len(site)) // 4
    repeated = pd.concat([site] * 3)
    once, thrice = (model.evaluate(frame.drop(columns="id"), columns={"group": "mrn"}) for frame in (site, repeated))
    assert (thrice["pairs"], thrice["groups"], thrice["grouped_by"]) == (360, 30, "mrn")
    assert np.ptp(thrice["accuracy_interval"]) > 0.8 * np.ptp(once["accuracy_interval"])
    with pytest.warns(UserWarning, match="Add --column group=mrn"):
        assert model.evaluate(site)["grouped_by"] is None


def test_a_two_way_file_merges_the_models_probabilities(finished, site, cli, evaluated, tmp_path):
    is_entailed = site.label == "entailment"
    site.assign(label=np.where(is_entailed, "ja", "nein")).to_csv(tmp_path / "two.csv", index=False)
    arguments = (finished / "out", tmp_path / "two.csv", "--label", "ja=entailment", "--label", "nein=not_entailment")
    result = evaluated(*arguments)
    predicted = nlichain.load(finished / "out").predict(site).entailment > 0.5
    assert result["confusion"] == metrics.confusion_matrix(~is_entailed, ~predicted).tolist()
    assert (result["labels"], "merged" in result["merged"]) == (["entailment", "not_entailment"], True)
    assert f"accuracy {result['accuracy']:.4f}" in cli("predict", *arguments, "--out", tmp_path / "p.csv")[1]
    assert "are merged into 'not_entailment'" in result["warnings"][0]
    compared = cli("compare", *[tmp_path / "p.csv"] * 2, "--labels", *arguments[1:], "--json")[1]
    assert json.loads(compared)["a"]["score"] == result["accuracy"]


def test_a_misspelt_neutral_does_not_make_a_file_two_way(finished, site):
    with pytest.warns(UserWarning, match="no label 'nuetral'|not scored|macro F1"):
        result = nlichain.load(finished / "out").evaluate(site.replace({"label": {"neutral": "nuetral"}}))
    assert (result["pairs"], result["labels"]) == ((site.label != "neutral").sum(), list(LABELS))


def test_the_first_sentences_say_when_the_model_fails_on_these_pairs(finished, site, cli, tmp_path):
    site["label"] = np.roll(site.label, 1)
    site.to_csv(tmp_path / "site.csv", index=False)
    printed = cli("evaluate", finished / "out", tmp_path / "site.csv")[1]
    assert ("It does worse here" in printed, "The model does better" in printed) == (True, False)


def test_a_two_way_models_score_merges_the_files_labels(site):
    config = EnsembleConfig([True, False], ["entailment", "not_entailment"], "sum", [], 1.0, {}, {}, {})
    truth = truth_of(config, list(site.label), {label: label for label in LABELS}, None, Layout())
    assert [truth.labels[index] for index in truth.gold] == [str(gold == "entailment").lower() for gold in site.label]


def test_shared_patients_and_premises_are_reported_while_the_files_can_be_read(finished, site, cli, evaluated):
    for name in ("train", "dev", "test"):
        rewrite(finished / f"{name}.jsonl", lambda pair: pair | {"mrn": pair["id"].replace("generated", "secret")})
    train, test = frame_of(finished / "train.jsonl"), frame_of(finished / "test.jsonl")
    site["mrn"] = [*train.mrn[:5], *test.mrn[:5], *map(str, range(110))]
    site.loc[3:10, ["premise", "hypothesis"]] = train.premise[0].upper(), "Rain."
    site.to_csv(file := finished / "site.csv", index=False)
    site[11:].to_csv(finished / "others.csv", index=False)
    arguments = (finished / "out", file, "--column", "group=mrn")
    related = evaluated(*arguments)["related"]
    assert (related["pairs"], related["patient"], related["premise"]) == (11, 5, 8)
    others = evaluated(finished / "out", finished / "others.csv", "--column", "group=mrn")
    assert related["without"] == {name: pytest.approx(others[name]) for name in ("pairs", *FIGURES)}
    assert related["sentence"] in cli("predict", *arguments, "--out", finished / "p.csv")[1]

    pd.concat([site[20:], train[1:]]).to_json(finished / "train.jsonl", orient="records", lines=True)
    related = evaluated(*arguments, "--out", finished / "page")["related"]
    assert (related["patient"], "changed data files" in related["sentence"]) == (4, True)
    assert not any(b"secret" in (data or b"") for data in files_in(finished / "page").values())
    (finished / "train.jsonl").write_text("{")
    assert evaluated(*arguments)["related"] is None


def test_an_old_export_is_scored_without_a_study_score_or_a_record_of_its_pairs(evaluated, tmp_path):
    folder = FIXTURES / "format-1"
    result = evaluated(shutil.copytree(folder / "export", tmp_path / "export"), folder / "test.jsonl")
    assert result["accuracy"] == summary_of(folder / "out")["ensemble"]["test_accuracy"]
    assert (result["study"], result["seen"], "does not record" in result["warnings"][0]) == (None, None, True)
    assert "run the study again" in result["warnings"][0]


@pytest.mark.plots
def test_the_page_shows_the_figures_and_keeps_a_users_text_as_text(finished, site, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "MAX_VALUES", 2)
    site["ward"] = ["<b>A</b>", "=1+1"] * 58 + ["x", "y", "y", "z"]
    site["split"] = ["old", "old"] + ["new"] * 118
    site.to_csv(tmp_path / "site.csv", index=False)
    out = tmp_path / "page"
    status, printed, said = cli(
        "evaluate", finished / "out", tmp_path / "site.csv", "--by", "ward", "--where", "split=new", "--out", out
    )
    result, page = json.loads((out / "evaluation.json").read_text()), (out / "report.html").read_text()
    assert (status, result["pairs"], "'ward' has 5 values" in said) == (0, 118, True)
    assert f"The accuracy is {result['accuracy']:.3f}" in printed
    assert all("95% interval {:.3f} to {:.3f}".format(*result["accuracy_interval"]) in text for text in (printed, page))
    assert ("<svg" in page, "&lt;b&gt;A" in page, "<b>A" in page, "Fog." in page) == (True, True, False, False)
    assert [(row["ward"], row["pairs"]) for row in rows_of(out / "tables/by-column-1.csv")] == [
        ("<b>A</b>", "57"),
        ("'=1+1", "57"),
        ("(all other values)", "4"),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["unlabelled.csv"], "no pair has a label"),
        (["site.csv", "--by", "wadr"], "no such column"),
        (["foreign.csv"], "--label NAME=MEANING"),
        (["site.csv", "--out", "out"], "holds a study's"),
        (["site.csv", "--out", "mine"], "nlichain did not write it"),
    ],
)
def test_bad_input_is_refused_before_the_model_loads(finished, site, cli, monkeypatch, arguments, message):
    monkeypatch.chdir(finished)
    monkeypatch.setattr(command.Predictor, "__init__", lambda *_: pytest.fail("the model was loaded"))
    site.to_csv("site.csv", index=False)
    site.drop(columns="label").to_csv("unlabelled.csv", index=False)
    site.assign(label=["mild", "severe"] * 60).to_csv("foreign.csv", index=False)
    Path("mine").mkdir()
    Path("mine/report.html").write_text("my own page")
    before = files_in(finished)
    status, printed, said = cli("evaluate", "out", *arguments)
    assert (status, printed, message in said, files_in(finished)) == (2, "", True, before)


def test_a_macro_f1_model_must_beat_the_random_guess_too(finished, site, cli, monkeypatch):
    assert cli("select", finished / "out", "--metric", "macro_f1")[0] == 0
    model = nlichain.load(finished / "out")
    site = pd.concat([site.assign(premise=f"Day {day}. " + site.premise) for day in range(3)]).drop(columns="id")
    gold = site.label.map(model._bundle.config.meanings.index).to_numpy()
    for share_right, beats in ((0.29, False), (0.9, True)):
        said = np.where(np.arange(len(gold)) < share_right * len(gold), gold, (gold + 1) % 3)
        monkeypatch.setattr(command.Predictor, "probabilities", lambda *_, said=said: 0.1 + 0.7 * np.eye(3)[said])
        result = model.evaluate(site)
        assert result["gain_over_majority"]["finding"] == "gain"
        assert result["random_baseline"]["macro_f1"] == pytest.approx(1 / 3, abs=0.02)
        text = evaluation_text(result)
        assert ("The model does better" in text, "does no better than guessing at random" in text) == (beats, not beats)


def test_dropping_neutral_is_a_warning_and_a_seen_neutral_pair_prevents_it(finished, site):
    model = nlichain.load(finished / "out")
    two_way = site[site.label != "neutral"].drop(columns="id")
    with pytest.warns(UserWarning, match="is dropped.*labels={'neutral': 'neutral'}"):
        assert model.evaluate(two_way)["labels"] == ["contradiction", "entailment"]
    with pytest.warns(UserWarning, match="macro F1"):
        named = model.evaluate(two_way, labels={"neutral": "neutral"})
    with pytest.warns(UserWarning, match="macro F1"):
        beside_seen = model.evaluate(pd.concat([two_way, frame_of(finished / "train.jsonl")[list(two_way)]]))
    three_way = (model.predict(two_way).label == two_way.label).mean()
    assert (named["accuracy"], beside_seen["accuracy"]) == pytest.approx((three_way, three_way))


@pytest.mark.plots
def test_a_label_cell_that_holds_text_is_not_stored(finished, site, cli, tmp_path):
    site.loc[3, "label"] = "zebedee has had a fever since monday"
    site.to_csv(tmp_path / "site.csv", index=False)
    _, printed, said = cli("evaluate", finished / "out", tmp_path / "site.csv", "--json", "--out", tmp_path / "page")
    assert ("zebedee" in said, "monday" in said, "zebedee" in printed) == (True, False, False)
    assert not any(b"zebedee" in (data or b"") for data in files_in(tmp_path / "page").values())
    assert "1 pair is not scored" in (tmp_path / "page/report.html").read_text()


def test_the_studys_score_uses_corrected_test_labels(finished, evaluated):
    before = evaluated(finished / "out", finished / "test.jsonl")
    ids = set(frame_of(finished / "test.jsonl").id[:20])
    rewrite(finished / "test.jsonl", lambda pair: pair | {"label": "neutral"} if pair["id"] in ids else pair)
    after = evaluated(finished / "out", finished / "test.jsonl")
    assert before["accuracy"] != after["accuracy"] == after["study"]["accuracy"]
