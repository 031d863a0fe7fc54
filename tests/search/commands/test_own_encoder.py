"""`--encoder` with the presets' own plans, from a file of pairs to an export."""

import json
import shutil

import numpy as np
import pytest
from kit import rows_of, summary_of

import nlichain
from nlichain.search.commands.demo import generated_pairs, write_pairs


@pytest.fixture
def files(tmp_path, monkeypatch, nli_encoder):
    monkeypatch.chdir(tmp_path)
    write_pairs(tmp_path / "pairs.jsonl", generated_pairs(90, 0))
    write_pairs(tmp_path / "test.jsonl", generated_pairs(30, 1))
    card = shutil.copytree(nli_encoder, tmp_path / "my encoder") / "README.md"
    card.write_text("---\nlicense: mit\ndatasets: [facebook/anli]\n---\nGenerated, for tests.\n")
    return ["pairs.jsonl", "--test", "test.jsonl", "--out", "out"]


def test_a_soup_and_the_bag_of_words_are_exported_and_predict_what_the_study_scored(files, here, cli, tmp_path):
    terms = "licence mit. It was trained on ANLI. The terms of ANLI (CC BY-NC 4.0) forbid commercial use"
    assert terms in cli("check", *files, "--encoder", "./my encoder")[1]
    status, _, said = cli("run", *files, "--encoder", "./my encoder")
    assert status == 0, said
    assert [job.stage.n_folds for job in here] == [0, 5]
    assert summary_of(tmp_path / "out")["trials"][0]["encoder"] == str(tmp_path / "my encoder")
    here.clear()
    assert (cli("run", *files)[0], here) == (0, [])

    assert cli("select", "out", "--members", "t000", "--operator", "sum")[0] == 0
    stored = rows_of(tmp_path / "out/predictions/test/t000.csv")
    likeliest = [max(row.keys() - {"id"}, key=lambda label: float(row[label])) for row in stored]
    assert nlichain.load("out").predict("test.jsonl")["label"].tolist() == likeliest

    assert cli("select", "out", "--members", "t000", "b000", "b000", "--operator", "sum")[0] == 0
    assert cli("export", "out", "--out", "model", "--no-log")[0] == 0
    suffixes = {path.suffix for path in (tmp_path / "model/members/b000").rglob("*") if path.is_file()}
    assert suffixes == {".npz"}
    for path in (tmp_path / "model").rglob("*.npz"):
        with np.load(path, allow_pickle=False) as arrays:
            assert all(arrays[name].dtype != object for name in arrays)
    assert len(list((tmp_path / "model").rglob("model.safetensors"))) == 1
    assert terms in (tmp_path / "model/README.md").read_text()
    score = json.loads(cli("evaluate", "model", "test.jsonl", "--json")[1])["accuracy"]
    assert score == pytest.approx(summary_of(tmp_path / "out")["ensemble"]["test_accuracy"])

    assert [cli(*command)[0] for command in (["select", "out", "--members", "b000"], ["clean", "out"])] == [0, 0]
    assert cli("export", "out", "--single", "--out", "single", "--no-log")[0] == 0
    assert (tmp_path / "single/model.safetensors").exists()


def test_fit_trains_each_encoder_that_it_is_given(files, here, nli_encoder, tmp_path):
    summary = nlichain.fit("pairs.jsonl", "out", encoders=[tmp_path / "my encoder", str(nli_encoder)], folds=2)
    assert [trial["encoder"] for trial in summary["trials"]] == [str(tmp_path / "my encoder"), str(nli_encoder)]


@pytest.mark.parametrize(("name", "said"), [("./nothing", "nothing"), (" ", "give a checkpoint's folder")])
def test_an_encoder_that_is_not_there_is_refused(files, cli, tmp_path, name, said):
    status, _, error = cli("run", *files, "--encoder", name)
    assert (status, said in error, (tmp_path / "out").exists()) == (2, True, False)
