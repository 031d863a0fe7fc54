"""The kind of candidate that docs/architecture.md shows, added to a copy of the source as that page says."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from kit import rows_of, summary_of

from nlichain import run_study
from nlichain.ensembling.candidates.kinds import KINDS

ROOT = Path(__file__).parents[2]
SOURCE, REGISTRATION = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)


@pytest.fixture
def hashed_words(monkeypatch):
    exec(SOURCE, module := {})
    monkeypatch.setitem(KINDS, "hashed_words", module["KIND"])


def test_one_file_and_one_line_register_a_kind(tmp_path):
    for package in ("ensembling", "trainables"):
        shutil.copytree(ROOT / package, tmp_path / "nlichain" / package, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "nlichain/__init__.py").touch()
    registry = tmp_path / "nlichain/ensembling/candidates/kinds.py"
    registry.with_name("hashed_words.py").write_text(SOURCE)
    registry.write_text(re.sub(r"(?m)^REGISTERED\b.*\n", REGISTRATION, registry.read_text()))
    program = "from nlichain.ensembling.candidates.kinds import KINDS; print(KINDS['hashed_words'].id(0))"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "w000\n"


@pytest.mark.parametrize("target", [{}, {"folds": 3}], ids=["hold-out", "folds"])
def test_a_new_kind_is_fitted_selected_reported_compared_and_exported(hashed_words, study, here, cli, tmp_path, target):
    file, out = study(target=target, chains=[[]], search={"trials": 1}), tmp_path / "out"
    run_study(file, out)
    assert json.loads((out / "selection.json").read_text())["pool"] == ["t000", "w000"]
    assert "Fitting" not in cli("run", file, "--out", out)[2]
    compared = json.loads(cli("compare", "t000", "w000", "--in", out, "--json")[1])
    assert compared["b"]["score"] > compared["majority_baseline"] + 0.15

    assert cli("select", out, "--members", "w000", "w000", "t000", "--operator", "sum")[0] == 0
    assert "hashed words" in (out / "report.html").read_text()
    assert cli("export", out, "--out", tmp_path / "model", "--no-log")[0] == 0
    assert "hashed words" in (tmp_path / "model/README.md").read_text()
    assert cli("predict", tmp_path / "model", tmp_path / "test.jsonl", "--out", tmp_path / "predicted.csv")[0] == 0
    gold, predicted = (
        [row["label"] for row in rows_of(path)]
        for path in (out / "predictions/test/labels.csv", tmp_path / "predicted.csv")
    )
    assert np.mean(np.equal(gold, predicted)) == pytest.approx(summary_of(out)["ensemble"]["test_accuracy"])


def test_a_kind_that_this_release_lacks_is_refused_by_name(hashed_words, study, here, cli, tmp_path, monkeypatch):
    out = tmp_path / "out"
    run_study(study(chains=[[]], search={"trials": 1}), out)
    cli("select", out, "--members", "w000")
    cli("export", out, "--out", tmp_path / "model", "--no-log")
    monkeypatch.delitem(KINDS, "hashed_words")
    for model in (out, tmp_path / "model"):
        status, _, message = cli("predict", model, tmp_path / "test.jsonl", "--out", tmp_path / "predicted.csv")
        assert (status, "the kind 'hashed_words'" in message) == (2, True)
