import json

import pytest
from kit import rows_of

from nlichain.ensembling import select_ensemble

FILES = {
    "labels": "id,label\n007,yes\n=1+1,no\n3,yes\n",
    "a": "id,yes,no\n007,0.9,0.1\n=1+1,0.6,0.4\n3,0.8,0.2\n",
    "b": "id,no,yes\n3,0.6,0.4\n007,0.3,0.7\n=1+1,0.9,0.1\n",
}


@pytest.fixture
def folder(tmp_path):
    def write(**changes):
        (tmp_path / "pool/dev").mkdir(parents=True, exist_ok=True)
        for name, text in (FILES | changes).items():
            (tmp_path / f"pool/dev/{name}.csv").write_text(text)
        return tmp_path / "pool"

    return write


def test_rows_join_by_id_and_columns_by_name(folder):
    spreadsheet = "\ufeff" + FILES["b"].replace(",", ";").replace(".", ",").replace("\n", "\r\n").upper()
    for changes in ({}, {"b": spreadsheet}):
        result = select_ensemble(folder(**changes))["ensemble"]
        assert (result["members"], result["dev_accuracy"], result["test_accuracy"]) == ({"a": 1, "b": 1}, 1, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,yes,no\n007,1,0\n3,1,0\n", "c.csv: the file has no row for id =1+1"),
        ('{"yes": 1, "no": 0}\n', "c.csv: the file needs the columns `id`"),
        (FILES["a"] + "3,1,0\n", "c.csv, line 5: id 3 is already used on line 4"),
        (FILES["a"] + "9,1,0\n", "c.csv, line 5: id 9 is not in labels.csv"),
        (FILES["a"].replace("no", "maybe"), "c.csv, line 1: the label columns are maybe, yes"),
        (FILES["a"].replace("0.6,0.4", "2.5,-1.5"), "c.csv, line 3: id =1+1 has"),
        (FILES["a"].replace("0.6,0.4", "0.6,0.6"), "not probabilities"),
        (FILES["a"].replace("0.6", "high"), "c.csv, line 3: id =1+1 has no number"),
    ],
)
def test_a_bad_file_is_refused_by_file_and_row(folder, cli, text, message):
    status, _, stderr = cli("select", folder(c=text))
    assert status == 2
    assert message in stderr


def test_a_model_that_is_not_finite_is_left_out_with_a_warning(folder, cli):
    status, printed, stderr = cli("select", folder(c=FILES["a"].replace("0.9", "nan")), "--json")
    assert (status, "c.csv" in stderr, set(json.loads(printed)["ensemble"]["members"])) == (0, True, {"a", "b"})


def test_limits_and_fixed_members_are_respected(folder, cli):
    assert len(select_ensemble(folder(), max_members=1)["ensemble"]["members"]) == 1
    assert json.loads(cli("select", folder(), "--json", "--members", "a,a", "b")[1])["ensemble"]["members"] == {
        "a": 2,
        "b": 1,
    }
    assert "nearest name is 'a'" in cli("select", folder(), "--members", "aa")[2]


def test_users_names_stay_text_in_the_report_and_its_tables(folder, cli, tmp_path):
    hostile = {
        name: text.replace("yes", "<script>alert(1)</script>").replace("no", "=2+2_$") for name, text in FILES.items()
    }
    (categories := tmp_path / "kinds.csv").write_text("id,kind\n007,<b>ABB\n3,<b>ABB\n")
    assert cli("select", folder(**hostile), "--out", tmp_path / "out", "--categories", categories)[0] == 0
    page = (tmp_path / "out/report.html").read_text()
    assert ("<script>" in page, "<b>" in page, "&lt;script&gt;alert" in page) == (False, False, True)
    assert "'=2+2_$" in rows_of(tmp_path / "out/tables/confusion-dev.csv")[0]
    assert r"=2+2\_\$" in (tmp_path / "out/tables/confusion-dev.tex").read_text()
    assert rows_of(tmp_path / "out/tables/errors-by-kind-dev.csv")[1]["pairs"] == "2"


def test_the_real_pool_gives_its_known_figures(data, cli, tmp_path):
    result = json.loads(cli("select", data / "sick_pool", "--out", tmp_path, "--json")[1])
    ensemble = result["ensemble"]
    assert (ensemble["operator"], len(ensemble["members"]), sum(ensemble["members"].values())) == ("product", 11, 24)
    assert (ensemble["dev_accuracy"], round(ensemble["test_accuracy"], 4)) == (0.844, 0.8186)
    assert (result["best_single"]["dev_accuracy"], result["verdict"]["finding"]) == (0.804, "gain")
    assert ensemble["cv_accuracy"] == pytest.approx(0.818, abs=0.01)


@pytest.mark.parametrize("formula", ["=1+1", "'=1+1"])
def test_categories_match_ids_that_are_marked_as_text_or_printed_as_floats(folder, cli, tmp_path, formula):
    (categories := tmp_path / "kinds.csv").write_text(f"id,kind\n{formula},ABB\n3.0,ABB\n")
    assert cli("select", folder(), "--out", tmp_path / "out", "--categories", categories)[0] == 0
    assert rows_of(tmp_path / "out/tables/errors-by-kind-dev.csv")[1]["pairs"] == "2"
