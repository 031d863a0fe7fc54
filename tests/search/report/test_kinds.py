"""Tests how the report lists candidates that are not trials of the search."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from kit import pool_of
from statsmodels.stats.proportion import proportion_confint

from nlichain.ensembling.candidates.candidate import Candidate, Cost, FineTuning, Predictions, Usage
from nlichain.ensembling.candidates.candidate_set import CandidateSet
from nlichain.ensembling.candidates.kind import Kind
from nlichain.ensembling.candidates.kinds import CURVE, KINDS, PROMPTED
from nlichain.ensembling.selection.selector import Options, select
from nlichain.search.report.findings import Findings, findings_of
from nlichain.search.report.options import ReportOptions
from nlichain.search.report.page import render
from nlichain.search.report.summary import summarise
from nlichain.search.study.candidates import read_candidates
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.inputs import read_inputs


@pytest.mark.parametrize(("source", "encoder_cell"), [("lookup table", ""), ("my-lexicon", "my-lexicon")])
def test_a_new_kind_is_listed_by_its_title(finished, monkeypatch, source, encoder_cell):
    monkeypatch.setitem(KINDS, "lookup", Kind("lookup", "l", "lookup table"))
    directory = StudyDirectory(finished / "out")
    inputs = read_inputs(directory)
    candidates = read_candidates(directory, inputs.manifest, inputs.corpus, directory.trials())
    perfect = {split: Predictions(np.eye(3)[truth.gold][None]) for split, truth in candidates.truth.items()}
    model = Candidate("l000", "lookup", source, inputs.manifest.preprocessing, cost=Cost(1, 0.5), predictions=perfect)
    candidates = replace(candidates, candidates={**candidates.candidates, model.id: model})
    findings = findings_of(directory, inputs, directory.trials(), candidates, select(candidates, Options()))

    files = {name: data.decode() for name, data in render(findings, ReportOptions()).items()}

    def rows(name):
        return list(csv.DictReader(files[f"tables/{name}.csv"].splitlines()))

    assert "One model was selected: l000 (lookup table)." in files["report.html"]
    (member,) = rows("members")
    assert list(member) == ["model", "times picked", "encoder", "chain", "learning rate", "batch", "dev, alone"]
    assert [member[key] for key in ("encoder", "chain", "dev, alone")] == [encoder_cell, "lookup table", "1.0"]
    assert float(rows("cost")[0]["seconds for 1,000 pairs"]) == 500
    assert summarise(findings)["zero_shot"] == []
    assert sum(int(row["trials"]) for row in rows("encoder-by-chain")) == len(rows("trials")) == 4


@pytest.mark.usefixtures("here")
def test_prompted_and_curve_models_get_their_ids_and_intervals_after_the_other_csv_columns():
    gold = np.arange(300) % 3
    truth = pool_of(np.ones((0, 300, 3)), gold)
    labels = np.where(np.arange(300) < 240, gold, (gold + 1) % 3)[None]
    predictions = {"dev": Predictions.of_labels(labels, 3, range(300), Usage({}, None, None, None, 1.0))}
    settings = {"shots": 0, "chain_of_thought": False, "aligned_answers": False, "adapted": []}
    models = [
        Candidate("p000", PROMPTED.name, "llm", settings=settings, predictions=predictions),
        Candidate("c000", CURVE.name, "bert", fine_tuning=FineTuning((), {}, size=10), predictions=predictions),
    ]
    candidates = CandidateSet({model.id: model for model in models}, {"dev": truth})

    files = render(Findings("study", "accuracy", candidates, None), ReportOptions())

    expected = proportion_confint(240, 300, method="wilson")
    for name, model_id in (("prompting", "p000"), ("curve", "c000")):
        _, row = csv.reader(files[f"tables/{name}.csv"].decode().splitlines())
        assert (row[3], row[7]) == ("0.8", model_id)
        assert (float(row[8]), float(row[9])) == pytest.approx(expected, abs=0.001)
    assert files["report.html"].count(b"0.800 (0.751 to 0.842)") == 2
