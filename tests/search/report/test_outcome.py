"""Tests the answer to "can I use this model?", and the first screen of the report that gives it."""

import html
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from kit import files_in, pool_of, rows_of, summary_of
from scipy.stats import binomtest

from nlichain.ensembling.candidates.candidate import Candidate, Predictions
from nlichain.ensembling.candidates.candidate_set import CandidateSet
from nlichain.ensembling.selection.selector import Options, select
from nlichain.search.cli.results import print_outcome
from nlichain.search.report import plots
from nlichain.search.report.findings import Findings
from nlichain.search.report.options import ReportOptions
from nlichain.search.report.page import render
from nlichain.search.report.sections.suspects import NONE_OFFERED, suspect_labels
from nlichain.search.report.summary import summarise
from nlichain.search.tuning.seen import LOUD

GOLD = np.tile([0, 0, 1, 2], 50)  # the majority label is right on 100 of the 200 pairs
IDS = {"external": "m", "zero_shot": "z000", "bag_of_words": "b000", "hypothesis_only": "h000"}


def findings_with(model, splits=("dev", "test"), groups=None, options=None, **baselines):
    """Return the findings of a study in which each model is right on its first so many pairs of each split."""
    n_right = {"external": model, "hypothesis_only": 90, "bag_of_words": 120} | baselines
    models = {}
    for kind, count in n_right.items():
        labels = np.where(np.arange(200) < count, GOLD, (GOLD + 1) % 3)
        predictions = dict.fromkeys(splits, Predictions((0.7 * np.eye(3)[labels] + 0.1)[None]))
        models[IDS[kind]] = Candidate(IDS[kind], kind, "encoder", predictions=predictions)
    candidates = CandidateSet(models, dict.fromkeys(splits, pool_of(np.ones((0, 200, 3)), GOLD, groups)))
    selection = select(candidates, options or Options(members=("m",)))
    return Findings("study", "accuracy", candidates, selection, folder="my study", is_exportable=True)


def text_of(page):
    return html.unescape(re.sub(r"<[^>]*>", "", page))


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    ("model", "baselines", "finding", "use", "rival"),
    [
        (150, {}, "better", "yes", "bag_of_words"),
        (123, {}, "unclear", "unsure", "bag_of_words"),
        (120, {}, "no_better", "no", "bag_of_words"),
        (92, {"bag_of_words": 80}, "no_better", "no", "majority"),
        (150, {"hypothesis_only": 160}, "no_better", "no", "hypothesis_only"),
        (150, {"zero_shot": 130}, "better", "yes", "zero_shot"),
        (150, {"zero_shot": 148}, "unclear", "yes", "zero_shot"),
        (150, {"zero_shot": 170}, "no_better", "no", "zero_shot"),
    ],
)
def test_the_finding_and_the_advice_follow_the_best_baseline(model, baselines, finding, use, rival, capsys):
    findings = findings_with(model, **baselines)
    summary = summarise(findings)
    outcome = summary["outcome"]
    assert (outcome["finding"], outcome["use"], outcome["baseline"]) == (finding, use, rival)
    assert (outcome["score"], outcome["pairs"]) == (model / 200, 200)

    print_outcome(summary, "my study")
    first_screen = render(findings, ReportOptions())["report.html"].decode().partition("<h2")[0]
    for text in (capsys.readouterr().out, text_of(first_screen)):
        assert outcome["sentence"] in text
        assert ("nlichain export 'my study' --out model" in text) == (use == "yes")
    assert re.findall("<strong>(.*?)</strong>", first_screen) == [f"{model / 200:.3f}"]


def test_the_test_is_paired_and_by_group():
    outcome = summarise(findings_with(130))["outcome"]
    assert (outcome["finding"], outcome["p"]) == ("better", pytest.approx(binomtest(10, 10).pvalue))
    of_one_patient = summarise(findings_with(130, groups=np.arange(200) // 10))["outcome"]
    assert (of_one_patient["finding"], of_one_patient["p"]) == ("unclear", 1)
    five_patients = summarise(findings_with(200, groups=np.arange(200) // 40))["outcome"]
    assert (five_patients["finding"], five_patients["p"]) == ("unclear", None)


def test_the_dev_score_is_never_the_one_to_quote():
    cross_validated = summarise(findings_with(180, ["dev"], options=Options()))["outcome"]
    assert (cross_validated["finding"], cross_validated["basis"]) == ("better", "cv")
    only_dev = summarise(findings_with(180, ["dev"], options=Options(cv=False)))["outcome"]
    assert (only_dev["finding"], only_dev["use"], only_dev.get("score")) == ("unclear", "unsure", None)


def test_a_score_on_pairs_that_the_encoder_may_have_trained_on_is_not_called_better():
    findings = replace(findings_with(180), data_warnings=[f"{LOUD} this score"])
    assert (findings.outcome.answer.finding, findings.outcome.answer.use) == ("unclear", "unsure")


def test_in_macro_f1_a_model_must_also_beat_random_guessing():
    findings = findings_with(60, options=Options("macro_f1", members=("m",)), bag_of_words=0, hypothesis_only=0)
    summary = summarise(findings)
    scores = {row["name"]: row["test_macro_f1"] for row in summary["baselines"]}
    assert scores["majority"] < summary["outcome"]["score"] < scores["random"] == pytest.approx(1 / 3, abs=0.02)
    assert summary["outcome"]["finding"] == "no_better"


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(("n_right", "n_suspects"), [(92, 0), (104, 0), (150, 50)])
def test_only_a_model_that_beats_the_majority_label_offers_suspect_labels(n_right, n_suspects):
    files = render(findings_with(n_right, options=Options()), ReportOptions())
    assert len(files["tables/suspect-labels.csv"].splitlines()) == 1 + n_suspects
    assert (NONE_OFFERED in files["report.html"].decode()) == (n_suspects == 0)


@pytest.mark.parametrize("cv", [True, False])
def test_an_ensemble_selected_from_noise_is_rarely_better_and_rarely_offers_suspect_labels(cv):
    n_better = n_with_suspects = 0
    for seed in range(5):
        random = np.random.default_rng(seed)
        gold = np.arange(90) % 3
        models = {
            f"m{number}": Candidate(f"m{number}", "external", "", predictions={"dev": Predictions(probabilities)})
            for number, probabilities in enumerate(random.dirichlet(np.ones(3), (20, 1, 90)))
        }
        candidates = CandidateSet(models, {"dev": pool_of(np.ones((0, 90, 3)), gold)})
        findings = Findings("noise", "accuracy", candidates, select(candidates, Options(cv=cv, operator="sum")))
        assert findings.selection.ensemble_by_split["dev"].score("accuracy") > 0.43
        n_better += findings.outcome.answer.finding == "better"
        n_with_suspects += bool(suspect_labels(findings, findings.selection, with_text=False).rows)
    assert max(n_better, n_with_suspects) <= 1  # a test at the 5% level is sometimes wrong


@pytest.mark.parametrize(("scores", "limits"), [((0.475, 0.481), (0.428, 0.528)), ((0.99, 0.996), (0.9, 1))])
def test_an_axis_of_scores_is_wide_enough_that_two_pairs_look_small(scores, limits):
    with plots.drawing(plots.Plot("name", "title", n_pairs=320)) as axes:
        axes.plot(scores)
    assert axes.get_ylim() == pytest.approx(limits)


def test_the_page_the_terminal_and_the_card_say_the_same_of_a_study(finished, cli):
    out = finished / "out"
    printed = cli("report", out)[1]
    assert cli("export", out, "--out", finished / "model", "--no-log")[0] == 0
    summary = summary_of(out)
    page = text_of((out / "report.html").read_text())
    for text in (printed, page, (finished / "model/README.md").read_text()):
        assert summary["outcome"]["sentence"] in text
    assert "118 labelled pairs were given: 48 to train; 30 to select (dev); " in page
    assert [row["name"] for row in summary["baselines"]] == ["majority", "hypothesis_only", "bag_of_words"]
    assert [float(row["test"]) for row in rows_of(out / "tables/baselines.csv")] == pytest.approx(
        [row["test_accuracy"] for row in summary["baselines"]], abs=1e-6
    )
    status, _, message = cli("select", out, "--members", "b000")
    assert (status, "b000 (bag of words) cannot be a member" in message) == (2, True)
    assert not (out / "models").exists()


def test_a_folder_without_baselines_gets_them_while_its_pairs_can_be_read_and_then_keeps_them(finished, cli):
    out = finished / "out"
    expected = summary_of(out)["baselines"]
    shutil.rmtree(out / "candidates")
    before = files_in(out)
    assert cli("select", out, "--out", finished / "other")[0] == 0
    assert (summary_of(finished / "other")["baselines"], files_in(out)) == (expected, before)

    train = (finished / "train.jsonl").rename(finished / "moved.jsonl")
    assert cli("report", out)[0] == 0
    assert summary_of(out)["baselines"] == expected[:1]
    assert "not compared with the hypothesis alone or the bag of words" in summary_of(out)["outcome"]["sentence"]

    train = train.rename(finished / "train.jsonl")
    cli("report", out)
    train.unlink()
    assert (cli("report", out)[0], summary_of(out)["baselines"]) == (0, expected)
