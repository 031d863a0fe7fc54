"""Studies on files as annotation tools and data hubs write them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from kit import LABELS, rewrite, rows_of, summary_of

from nlichain import run_study
from nlichain.search.commands.demo import generated_pairs
from nlichain.search.config.draft import draft_study
from nlichain.search.config.loader import Given, parse_study, read_study
from nlichain.search.config.options import PairsOptions
from nlichain.search.study.data.corpus import read_corpus
from nlichain.trainables.data.reading.columns import Layout

FIXTURES = Path(__file__).parents[2] / "fixtures"


def stored(name, tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "format-1/encoder", tmp_path / "format-1/encoder")
    monkeypatch.chdir(shutil.copytree(FIXTURES / name, tmp_path / name))  # its paths are relative
    return summary_of(Path("out"))


@pytest.mark.parametrize("name", ["literal-labels", "rows"])
@pytest.mark.undertrained
@pytest.mark.may_warn("stays a class of its own")
def test_a_stored_study_opens_with_the_same_results(cli, here, tmp_path, monkeypatch, name):
    before = stored(name, tmp_path, monkeypatch)
    status, _, errors = cli("report", "out", "--with-text")
    assert (status, "changed" in errors) == (0, False)
    for _ in range(2):
        again = run_study("study.yaml", "out")
        assert (again["trials"], again["ensemble"], here) == (before["trials"], before["ensemble"], [])
    assert json.loads(Path("out/study.json").read_text())["format"] == 5


@pytest.mark.undertrained
@pytest.mark.may_warn("stays a class of its own")
def test_labels_stay_as_a_stored_study_and_its_export_know_them(cli, here, tmp_path, monkeypatch):
    accuracy = stored("literal-labels", tmp_path, monkeypatch)["ensemble"]["test_accuracy"]
    assert "the label 'na' stays a class" in " ".join(run_study("study.yaml", "out")["warnings"])
    for model in ("export", "out"):
        _, printed, errors = cli("predict", model, "test.csv", "--out", "p.csv")
        assert (f"accuracy {accuracy:.4f}" in printed, "not scored" in errors) == (True, False)
    assert read_corpus(read_study("study.yaml").study).labels == LABELS  # for a new folder


def test_a_stored_study_of_a_misread_file_keeps_its_figures_and_says_so(cli, here, tmp_path, monkeypatch):
    before = stored("literal-labels", tmp_path, monkeypatch)["ensemble"]
    train = pd.read_csv("train.csv", keep_default_na=False)
    train.assign(answer=["reject"] + ["accept"] * (len(train) - 1)).to_csv("train.csv", index=False)
    assert ("misread it" in cli("report", "out")[2], summary_of(Path("out"))["ensemble"]) == (True, before)
    assert cli("export", "out", "--out", "model", "--no-log")[0] == 0
    assert cli("run", "study.yaml", "--out", "out")[0] == 0
    assert (summary_of(Path("out"))["revision"], summary_of(Path("out/revisions/1"))["ensemble"]) == (2, before)


@pytest.mark.undertrained
@pytest.mark.may_warn("is blank in")
def test_leaks_reach_the_caller_the_summary_and_the_card(study, cli, here, tmp_path):
    file = study(chains=[[]], search={"trials": 1})
    for split in ("train", "dev", "test"):
        rewrite(tmp_path / f"{split}.jsonl", lambda pair: pair | {"patient_id": pair["id"][-1].strip("0")})
    returned = run_study(file, out := tmp_path / "out")["warnings"]
    assert cli("export", out, "--out", tmp_path / "model", "--no-log")[0] == 0
    for text in (" ".join(returned), " ".join(summary_of(out)["warnings"]), (tmp_path / "model/README.md").read_text()):
        assert all(leak in text for leak in ("test overlaps train", "share their group", "is blank in 5 of 48 rows"))
    assert (out / "report.html").read_text().count("is blank in 5 of 48 rows") == 1


def test_each_split_picks_its_own_rows(study, tmp_path):
    pd.DataFrame(generated_pairs(60, 0)).assign(lang=["en", "en", "de"] * 20).to_csv(tmp_path / "all.csv")
    target = {"train": "all.csv", "where": {"lang": "en"}, "dev": {"file": "all.csv", "where": {"lang": "DE"}}}
    corpus = read_corpus(read_study(study(target=target | {"test": "all.csv"})).study)
    assert [(len(pairs), len(pairs.leaks)) for pairs in corpus.splits.values()] == [(40, 0), (20, 0), (60, 1)]


@pytest.mark.parametrize(
    ("dev", "message"),
    [
        ({"where": {"split": "dev"}}, "`target.dev.file` is missing"),
        ({"file": "dev.jsonl", "were": {}}, "Did you mean `where`"),
        ([], "`target.dev`: the list is empty"),
        ({"file": "dev.jsonl", "where": "dev"}, "`target.dev.where` should hold `key: value` lines"),
    ],
)
def test_a_faulty_split_is_named_by_its_key(study, cli, dev, message):
    status, _, errors = cli("check", study(target={"dev": dev}))
    assert (status, message in errors) == (2, True), errors


def test_dev_reads_its_labels_as_train_does(study, tmp_path):
    file = study(target={"test": None})
    rewrite(tmp_path / "train.jsonl", lambda pair: pair | {"label": "yn"[int(pair["id"][-1]) % 2]})
    rewrite(tmp_path / "dev.jsonl", lambda pair: pair | {"label": "n"})
    assert read_corpus(read_study(file).study).dev.labels == ("n",)


def test_check_gives_the_agreement_and_predict_scores_by_vote(finished, cli):
    pairs = pd.read_json(finished / "test.jsonl", lines=True)
    opinions = pd.concat(
        [pairs.assign(label="neutral", annotator=0), *(pairs.assign(annotator=number) for number in (1, 2))]
    )
    opinions.to_json(finished / "test.jsonl", orient="records", lines=True)
    agreed = (1 + 2 * (pairs.label == "neutral").mean()) / 3
    assert f"{agreed:.1%}" in cli("check", finished / "study.yaml")[1].split("Agreement between annotators")[1][:200]
    printed = cli("predict", finished / "out", finished / "test.jsonl", "--out", finished / "p.csv")[1]
    assert f"accuracy {summary_of(finished / 'out')['ensemble']['test_accuracy']:.4f}" in printed
    assert [row["id"] for row in rows_of(finished / "p.csv")] == list(pairs.id)


def test_a_file_of_pairs_takes_a_pattern_and_where(cli, tmp_path):
    pairs = pd.DataFrame(generated_pairs(120, 0)).assign(split=["train", "train", "test"] * 40)
    for shard in (0, 1):
        pairs[shard::2].to_parquet(tmp_path / f"notes-{shard}.parquet")
    options = PairsOptions(layout=Layout(where={"split": ["train"]}))
    drafted = parse_study(
        draft_study(tmp_path / "notes-*.parquet", options, "fast", Given(), "out"), tmp_path / "s.yaml"
    )
    assert (drafted.name, sum(map(len, read_corpus(drafted).splits.values()))) == ("notes", 80)
    printed = cli("inspect", tmp_path / "notes-*.parquet", "--where", "split=test", "--json")[1]
    assert json.loads(printed)["pairs"] == 40
