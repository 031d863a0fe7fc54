"""Ids, labels and names stay text in every output, and are read back unchanged."""

import csv
import json
import shutil
import subprocess

import pytest
from kit import rewrite, small_study, summary_of
from markdown_it import MarkdownIt

from nlichain import run_study, select_ensemble
from nlichain.ensembling.candidates.candidate_set import read_predictions_folder
from nlichain.ensembling.evaluation.csv_files import csv_bytes, unmarked
from nlichain.search.report.latex import latex
from nlichain.search.report.table import Table

IDS = ["=1+0", "'=1+0", "''=1+0", "-1", "'-1", "+1", "@a", "'x", "-a", "-1+1", "＝1", '=A1&",x"', "007"]
LABELS = {"entailment": "=1+0", "neutral": "@a|`b`", "contradiction": "-x, y"}


def cells_of(path):
    with path.open(newline="") as stream:
        return list(csv.reader(stream))


def test_only_formulas_are_marked_and_every_cell_is_restored(tmp_path):
    cells = [*IDS, "\t=1", "a\r=1"]
    (tmp_path / "a.csv").write_bytes(csv_bytes(cells, []))
    (written,) = cells_of(tmp_path / "a.csv")
    assert [cell for cell, text in zip(cells, written, strict=True) if cell == text] == [
        *("-1", "'-1", "+1", "'x", "007", "a\r=1")
    ]
    assert unmarked(written) == unmarked(cells) == cells
    assert (unmarked(["'=1"]), unmarked(["'=1"], expected=["'=1"])) == (["=1"], ["'=1"])


@pytest.fixture
def study_with_formulas(here, encoder, tmp_path):
    study = small_study(
        tmp_path, encoder, chains=[["a|b"]], intermediates={"a|b": {"train": "second.jsonl"}}, search={"trials": 2}
    )
    for name in ("train", "dev", "test"):
        ids = iter([*IDS, *map(str, range(100, 200))])
        rewrite(
            tmp_path / f"{name}.jsonl", lambda pair, ids=ids: pair | {"id": next(ids), "label": LABELS[pair["label"]]}
        )
    run_study(study, tmp_path / "out")
    return study


@pytest.mark.slow
@pytest.mark.undertrained
def test_a_study_marks_its_files_and_reads_them_back_with_or_without_marks(study_with_formulas, cli, tmp_path):
    out = tmp_path / "out"
    assert cli("predict", out, tmp_path / "test.jsonl", "--out", tmp_path / "predicted.csv")[0] == 0
    for path in tmp_path.rglob("*.csv"):
        cells = {cell for row in cells_of(path) for cell in row}
        assert cells.isdisjoint({"=1+0", "@a", "-a", "-1+1", *LABELS.values()}), path
    assert "'=1+0" in cells_of(out / "predictions/dev/t000.csv")[0]
    before = summary_of(out)
    test = out / "predictions/test"

    def assert_reads_the_same():
        truth = read_predictions_folder(out / "predictions").truth["test"]
        assert (truth.ids[: len(IDS)], truth.labels) == (IDS, tuple(sorted(LABELS.values())))
        assert select_ensemble(out / "predictions")["ensemble"]["test_accuracy"] == before["ensemble"]["test_accuracy"]
        for labels in ([], ["--labels", test / "labels.csv"], ["--labels", tmp_path / "test.jsonl"]):
            for file, score in (
                (tmp_path / "predicted.csv", before["ensemble"]),
                (test / f"{before['best_single']['id']}.csv", before["best_single"]),
            ):
                found = json.loads(cli("compare", out, file, *labels, "--json")[1])
                assert found["b"]["score"] == pytest.approx(score["test_accuracy"])

    assert_reads_the_same()
    for path in out.glob("predictions/*/*.csv"):  # as earlier releases wrote them
        header, *rows = cells_of(path)
        with path.open("w", newline="") as stream:
            columns = map(unmarked, zip(*rows, strict=True))
            csv.writer(stream, lineterminator="\n").writerows([unmarked(header), *zip(*columns, strict=True)])
    assert_reads_the_same()
    status, printed, said = cli("run", study_with_formulas, "--out", out)
    assert (status, "written again" in printed + said) == (0, False)
    assert (summary_of(out)["ensemble"], summary_of(out)["warnings"]) == (before["ensemble"], before["warnings"])


@pytest.mark.slow
@pytest.mark.undertrained
def test_the_model_card_shows_labels_and_names_unchanged(study_with_formulas, cli, tmp_path):
    assert cli("export", tmp_path / "out", "--out", tmp_path / "model", "--no-log")[0] == 0
    page = MarkdownIt().enable("table").render((tmp_path / "model/README.md").read_text())
    assert all(f"<code>{label}</code>" in page for label in LABELS.values())
    assert "<td><code>a|b</code></td>" in page


def test_latex_joins_no_characters_of_a_name(tmp_path):
    source = latex(Table("t", "Title", ["label", "n"], [["a--b ''c'' ,,d", 1], ['"e" ?`f|', 2]]))
    assert "a-{}-b '{}'c'{}' ,{},d &" in source
    assert r"\texttt{\char34}e\texttt{\char34} ?\textasciigrave{}f\textbar{} &" in source
    if shutil.which("pdflatex"):
        preamble = r"\documentclass{article}\usepackage{booktabs}\usepackage{graphicx}\begin{document}"
        (tmp_path / "a.tex").write_text(f"{preamble}\n{source}\\end{{document}}")
        assert (
            subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True).returncode == 0
        )
