"""A user's own files, in a folder that a command writes to."""

import pytest
from kit import files_in, rewrite, small_study, summary_of

from nlichain import run_study


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("name", ["report.html", "summary.json", "selection.json", "tables/headline.csv"])
def test_select_refuses_to_replace_a_users_file(finished, cli, name):
    put(finished / "mine" / name)
    before = files_in(finished)
    for source in ("out", "out/predictions"):
        status, _, said = cli("select", finished / source, "--out", finished / "mine", "--no-cv")
        assert (status, f"mine/{name} would be replaced" in said) == (2, True)
    assert files_in(finished) == before


@pytest.mark.parametrize("listed", [True, False], ids=["with its list", "as format 1 left it"])
def test_select_replaces_and_removes_its_own_files_and_no_other(finished, cli, listed):
    mine = finished / "mine"
    put(mine / "tables/curve.csv")
    assert cli("select", finished / "out", "--out", mine)[0] == 0
    if not listed:
        (mine / ".nlichain-files.json").unlink()
    assert (mine / "tables/trials.csv").exists()
    assert cli("select", finished / "out/predictions", "--out", mine, "--members", "t001")[0] == 0
    assert summary_of(mine)["ensemble"]["members"] == {"t001": 1}
    assert ((mine / "tables/curve.csv").read_text(), (mine / "tables/trials.csv").exists()) == ("mine", False)
    put(mine / "report.html")
    assert (cli("select", finished / "out", "--out", mine)[0], (mine / "report.html").read_text()) == (2, "mine")


@pytest.mark.may_warn("changed after the study had stored")
def test_a_users_files_in_a_study_folder_stay(finished, encoder, cli):
    out = finished / "out"
    put(out / "tables/curve.csv")
    put(out / "predictions/test/notes.txt")
    rewrite(finished / "test.jsonl", lambda pair: pair | {"premise": pair["premise"] + " Again."})
    run_study(small_study(finished, encoder), out)
    curve = small_study(finished, encoder, chains=[[], ["first"]], curve={"sizes": [10], "seeds": 1, "min_steps": 1})
    assert "tables/curve.csv was not written" in cli("curve", curve, "--out", out)[2]
    assert [(out / name).read_text() for name in ("tables/curve.csv", "predictions/test/notes.txt")] == ["mine"] * 2


@pytest.mark.parametrize("flags", [["--categories", "kinds.csv"], ["--by", "floor"], ["--categories", "nowhere.csv"]])
def test_a_refused_command_changes_nothing(finished, encoder, cli, here, monkeypatch, flags):
    monkeypatch.chdir(finished)
    put(finished / "kinds.csv", "id,kind\nunknown,a\n")
    small_study(finished, encoder, search={"trials": 6})
    before = files_in(finished)
    for command in (
        ["select", "out", "--members", "t001"],
        ["select", "out", "--out", "elsewhere"],
        ["select", "out/predictions", "--out", "elsewhere"],
        ["report", "out"],
        ["run", "study.yaml", "--out", "out"],
    ):
        assert cli(*command, *flags)[0] == 2
    assert (files_in(finished), here) == (before, [])


def test_so_does_one_that_is_refused_after_it_has_chosen(finished, cli):
    put(finished / "out/predictions/test/t001.csv", "id,entailment\n")
    before = files_in(finished)
    status, _, said = cli("select", finished / "out", "--members", "t001")
    assert (status, "t001.csv" in said, "nlichain run" in said, files_in(finished)) == (2, True, True, before)


@pytest.mark.parametrize("name", ["report.html", "selection.json", "generated/notes-train.jsonl"])
def test_the_demo_replaces_nothing(cli, tmp_path, name):
    put(tmp_path / name)
    before = files_in(tmp_path)
    assert (cli("demo", "--out", tmp_path)[0], files_in(tmp_path)) == (2, before)


def test_a_cache_keeps_a_users_file(finished, encoder):
    put(finished / "cache/cache.json")
    run_study(small_study(finished, encoder), finished / "out", cache=finished / "cache")
    assert (finished / "cache/cache.json").read_text() == "mine"


def test_a_users_copy_of_one_of_our_tables_is_not_ours(finished, cli):
    (finished / "out/.nlichain-files.json").unlink()
    table = (finished / "out/tables/headline.tex").read_text()
    copies = [finished / "out/tables/headline-v1.tex", finished / "article/tables/curve.tex"]
    for path in copies:
        put(path, table)
    assert (cli("report", finished / "out")[0], cli("select", finished / "out", "--out", finished / "article")[0]) == (
        0,
        0,
    )
    assert [path.read_text() for path in copies] == [table] * 2


def test_a_study_file_that_is_named_as_the_manifest_is_not_taken_for_a_damaged_one(finished, cli):
    file = (finished / "study.yaml").rename(finished / "study.json")
    status, _, said = cli("run", file, "--out", finished)
    assert (status, "is not a study folder" in said, "delete" in said) == (2, True, False)
