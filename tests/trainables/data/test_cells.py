"""Cells that are lists or objects, and the layouts of JSON."""

import json
import shlex
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlichain.trainables import InputError
from nlichain.trainables.data.formats import json_tables
from nlichain.trainables.data.formats.cells import UnusableCell, parse_literal
from nlichain.trainables.data.reading.columns import Layout
from nlichain.trainables.data.reading.reader import read_pairs

ROWS = [
    {"premise": "Na is 128.", "hypothesis": "Sodium is low.", "label": "entailment"},
    {"premise": "Afebrile.", "hypothesis": "She has a fever.", "label": "contradiction"},
    {"premise": "Took 5 µg.", "hypothesis": "It helped.", "label": "neutral"},
]
SAVE = {
    "rows.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "columns.json": pd.DataFrame.to_json,
    "table.parquet": pd.DataFrame.to_parquet,
    "table.feather": pd.DataFrame.to_feather,
    "printed.csv": pd.DataFrame.to_csv,
}


def saved(tmp_path, name, rows):
    SAVE[name](pd.DataFrame(rows), tmp_path / name)
    return tmp_path / name


def written(tmp_path, *objects):
    (path := tmp_path / "pairs.json").write_text("\n".join(map(json.dumps, objects)))
    return path


def rows_in(pairs):
    return [dict(zip(ROWS[0], pair[1:4], strict=True)) for pair in pairs.pairs]


@pytest.mark.parametrize("name", SAVE)
def test_lists_are_joined_and_empty_ones_are_missing(tmp_path, name):
    rows = [
        {"premise": ["It's 5 µg.", ' Called "safe". '], "hypothesis": ["Safe."], "label": ["Entailment"]},
        {"premise": [], "hypothesis": ["a"], "label": ["neutral"]},
        {"premise": ["a"], "hypothesis": ["b"], "label": []},
    ]
    pairs = read_pairs(saved(tmp_path, name, rows))
    assert rows_in(pairs) == [{"premise": 'It\'s 5 µg. Called "safe".', "hypothesis": "Safe.", "label": "entailment"}]
    assert pairs.skipped == {"empty premise or hypothesis": 1, "no label": 1}


@pytest.mark.parametrize("name", ["rows.jsonl", "table.parquet"])
@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("premise", [[[7, 9]]], "`premise` holds ids, not text"),
        ("premise", [3, 4], "`premise` holds ids, not text"),
        ("premise", [["Secret", "words"]], "`premise` holds lists of lists, not text"),
        ("hypothesis", {"en": "Secret"}, "`hypothesis` holds objects, not text"),
        ("premise", [{"text": "Secret"}], "`premise` holds lists of objects"),
        ("label", [0.25, 0.75], "`label` holds lists of scores, not labels"),
        ("label", {"neutral": 1}, "`label` holds objects, not labels"),
        ("patient", ["Secret", "b"], "`patient` holds lists of several values"),
    ],
)
def test_any_other_cell_is_refused_by_its_column(tmp_path, name, column, cell, message):
    with pytest.raises(InputError, match=rf"line \d: the column {message}") as refusal:
        read_pairs(saved(tmp_path, name, [ROWS[0] | {column: cell}]))
    assert "Secret" not in str(refusal.value)


def test_columns_that_no_model_gets_may_hold_anything(tmp_path):
    row = ROWS[0] | {"_id": {"$oid": "5f"}, "spans": [[1, 2]], "tags": ["renal", "lab"]}
    assert read_pairs(written(tmp_path, row), Layout(keep=("tags",))).pairs[0].extra == ("renal, lab",)


@pytest.mark.parametrize("source", ["['a.', nan, 'b']", "['a.', None,\n 'b',]", "('a.', 'b')", '["a.", "b"]'])
def test_a_list_written_as_python_or_json_is_read(tmp_path, source):
    pairs = read_pairs(saved(tmp_path, "printed.csv", [ROWS[0] | {"premise": cell} for cell in (source, "[]")]))
    assert [pair.premise for pair in pairs.pairs] == ["a. b"]


@pytest.mark.parametrize("column", ["premise", "hypothesis", "label"])
@pytest.mark.parametrize(
    "source",
    [
        str(np.array(["Secret", "it's"])),
        str(np.array([0, 2])),
        "['Secret' None\n 'b']",
        "[np.str_('Secret'), np.str_('b')]",
        'c("Secret", NA, "b")',
        "character(0)",
    ],
)
def test_a_list_as_r_or_numpy_prints_it_is_refused_with_the_remedy(tmp_path, column, source):
    path = saved(tmp_path, "printed.csv", [ROWS[0], ROWS[1] | {column: source}])
    message = rf"printed.csv, line 3: the column `{column}` holds a list as R or NumPy prints it.*Parquet or JSON Lines"
    with pytest.raises(InputError, match=message) as refusal:
        read_pairs(path)
    assert "Secret" not in str(refusal.value)


def test_prose_that_begins_like_a_list_is_text(tmp_path):
    texts = ["c(x) is the cost (in euros)", "c(diff)", "[1] He fell [2]", "['Tis late]", "[2020-01-01]", "[...]", "(a)"]
    pairs = read_pairs(saved(tmp_path, "printed.csv", [ROWS[0] | {"premise": text} for text in texts]))
    assert ([pair.premise for pair in pairs.pairs], pairs.notes) == (texts, ())


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*"[](){}'\",:\\ \0-.07a", "'a'", "nan", "None", "c(", "np.str_("]), max_size=9).map(
        "".join
    )
)
def test_any_text_is_unchanged_parsed_or_refused(text):
    with suppress(UnusableCell):
        parsed = parse_literal(text)
        assert parsed is text or isinstance(parsed, list | dict)


@pytest.mark.parametrize("name", ["rows.jsonl", "table.parquet"])
def test_a_field_within_an_object_has_a_role_only_by_name(tmp_path, name):
    rows = [
        row | {"meta": {"mrn": index, "split": "test" if index else "train"}, "pair": {"id": "x"}}
        for index, row in enumerate(ROWS)
    ]
    pairs = read_pairs(path := saved(tmp_path, name, rows))
    assert (pairs.pairs[0].id, "--where meta.split=train" in pairs.leaks[0]) == ("1", True)
    pairs = read_pairs(path, Layout({"group": "meta.mrn", "id": "pair.id"}, where={"meta.split": ["test"]}))
    assert [(pair.id, pair.group) for pair in pairs.pairs] == [("x", "1"), ("x", "2")]


def test_a_key_that_some_rows_leave_out_is_blank_there(tmp_path):
    path = written(tmp_path, ROWS[0], ROWS[1] | {"mrn": 7, "site": "a"}, ROWS[2] | {"site": "a"})
    assert len(pairs := read_pairs(path, Layout({"group": "mrn"}, where={"site": ["a"]}))) == 2
    assert "blank in 1 of 2 rows" in pairs.leaks[0]
    with pytest.raises(InputError, match="no column 'mnr'"):
        read_pairs(path, Layout({"group": "mnr"}))


def test_text_in_brackets_stays_and_source_code_is_pointed_out(tmp_path):
    texts = ["[**Name**] saw [**Doctor**]", "[sic]", '["open', "{a}", "[[7, None, 'Page']]", '{"na": 128}']
    pairs = read_pairs(saved(tmp_path, "printed.csv", [ROWS[0] | {"premise": text} for text in texts]))
    assert [pair.premise for pair in pairs.pairs] == texts
    assert [note[:41] for note in pairs.notes] == ["in 2 rows the column `premise` looks like"]


@pytest.mark.parametrize("orient", ["columns", "index", "split", "records", "list"])
@pytest.mark.parametrize("times", [1, 12_000])  # the second is past the limit of one row
def test_the_layouts_of_pandas_are_one_table(tmp_path, orient, times):
    frame = pd.DataFrame(ROWS * times)
    text = json.dumps(frame.to_dict("list"), indent=1) if orient == "list" else frame.to_json(orient=orient)
    (path := tmp_path / "frame.json").write_text(text)
    pairs = read_pairs(path)
    assert (rows_in(pairs), pairs.pairs[2].id) == (ROWS * times, "3")


def test_a_custom_index_gives_the_ids(tmp_path):
    pd.DataFrame(ROWS, index=list("xyz")).to_json(tmp_path / "frame.json")
    assert [pair.id for pair in read_pairs(tmp_path / "frame.json").pairs] == list("xyz")


def test_an_uneven_truncated_or_oversized_table_is_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"differ in length .premise 2, hypothesis 1"):
        read_pairs(written(tmp_path, {"premise": ["a", "b"], "hypothesis": ["c"]}))
    (path := tmp_path / "cut.json").write_text(pd.DataFrame(ROWS * 30_000).to_json()[:-9])
    with pytest.raises(InputError, match="truncated"):
        read_pairs(path)
    monkeypatch.setattr(json_tables, "MAX_DOCUMENT_CHARACTERS", 2**21)
    with pytest.raises(InputError, match=r"limit of 2 MB.*lines=True"):
        read_pairs(path)


def test_the_advice_for_nested_fields_works(tmp_path):
    nested = [{"input": {"premise": r["premise"], "hypothesis": r["hypothesis"]}, "label": r["label"]} for r in ROWS]
    with pytest.raises(InputError, match=r"found: label, input.premise, input.hypothesis.*--column") as refusal:
        read_pairs(path := written(tmp_path, *nested))
    assert "first line" not in str(refusal.value)
    assert rows_in(read_pairs(path, Layout({"premise": "input.premise", "hypothesis": "input.hypothesis"}))) == ROWS


@pytest.mark.parametrize("wrapper", ["data", "my examples"])
def test_rows_within_an_object_are_refused_with_a_command(tmp_path, wrapper):
    with pytest.raises(InputError, match=f'nested under "{wrapper}"') as refusal:
        read_pairs(path := written(tmp_path, {"version": 1, wrapper: ROWS}))
    command = shlex.split(str(refusal.value).split("`")[1])
    assert command[:4] == ["jq", "-c", f'."{wrapper}"[]', str(path)]


@pytest.mark.parametrize("name", ["rows.jsonl", "columns.json", "table.parquet"])
def test_a_format_that_names_its_columns_gets_no_advice_to_add_a_header_line(tmp_path, name):
    path = saved(tmp_path, name, [{"note": "a", "statement": "b"}, {"note": "c", "statement": "d"}])
    with pytest.raises(InputError, match="note, statement") as refusal:
        read_pairs(path)
    assert "first line" not in str(refusal.value)
    assert len(read_pairs(path, Layout({"premise": "note", "hypothesis": "statement"}))) == 2


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda rows: {"version": 1, "documents": rows}, r'nested under "documents"'),
        (lambda rows: [{"version": 1, "data": rows}], r'nested under "data"'),
        (lambda rows: dict.fromkeys(["train", "test"], pd.DataFrame(rows).to_dict("list")), "found: train, test"),
        (lambda rows: {"data": {"train": rows}}, r'nested under "data.train".*\."data"\."train"\[\]'),
        (lambda rows: {"version": 1, "pairs": dict(enumerate(rows))}, r'nested under "pairs"'),
        (lambda rows: {"a": {"b": {"c": {"d": {"e": rows}}}}}, "one nested JSON object, and not a table"),
    ],
)
def test_a_large_nested_object_is_refused_for_being_nested(tmp_path, wrap, message):
    with pytest.raises(InputError, match=message):
        read_pairs(written(tmp_path, wrap(ROWS * 6000)))
