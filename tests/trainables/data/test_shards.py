"""Sets of several files, and the rows of one split."""

import json

import pyarrow as pa
import pytest

from nlichain.trainables import InputError
from nlichain.trainables.data.reading.columns import Layout
from nlichain.trainables.data.reading.reader import read_pairs


def written(path, *rows, columns=""):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"premise,hypothesis,label{columns}\n" + "".join(f"{row[0]},h,neutral{row[1:]}\n" for row in rows))
    return path


def premises(pairs):
    return "".join(pair.premise for pair in pairs.pairs)


def test_a_pattern_or_a_list_is_one_set(tmp_path):
    folder = tmp_path / "notes [v2]"
    files = [written(folder / f"part-{number}.csv", row) for number, row in ((2, "a"), (10, "b"))]
    for paths in (folder / "part-*.csv", files, [files[0], folder / "*.csv"]):
        pairs = read_pairs(paths)
        assert (premises(pairs), [pair.id for pair in pairs.pairs], pairs.leaks) == ("ab", ["1", "2"], ())
    assert premises(read_pairs(written(folder / "part-[2].csv", "c"))) == "c"
    with pytest.raises(InputError, match="none that matches"):
        read_pairs(folder / "*.tsv")
    with pytest.raises(InputError, match=r"is a folder.*pattern"):
        read_pairs(folder)


@pytest.mark.parametrize("name", ["{}-0.csv", "{}/0.csv", "split={}/0.csv"])
def test_a_pattern_that_also_matches_the_test_split_gets_a_warning(tmp_path, name):
    written(tmp_path / name.format("train"), "a")
    written(tmp_path / name.format("test"), "b")
    assert "several splits (test, train)" in read_pairs(tmp_path / name.format("*")).leaks[0]


def save_to_disk(folder, *shards):
    folder.mkdir(parents=True)
    features = {"label": {"names": ["contradiction", "entailment"], "_type": "ClassLabel"}}
    for index, texts in enumerate(shards):
        table = pa.Table.from_pylist([{"premise": text, "hypothesis": "h", "label": 1} for text in texts])
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
        with pa.ipc.new_stream(str(folder / f"data-{index}.arrow"), table.schema) as stream:
            stream.write_table(table)
    (folder / "cache-1f.arrow").write_bytes((folder / "data-0.arrow").read_bytes())  # as `map` leaves behind
    state = {"_data_files": [{"filename": f"data-{index}.arrow"} for index in range(len(shards))]}
    (folder / "state.json").write_text(json.dumps(state))


def test_a_saved_set_is_read_and_a_saved_dictionary_lists_its_splits(tmp_path, cli):
    save_to_disk(tmp_path / "nli/train", "ab", "c")
    save_to_disk(tmp_path / "nli/validation", "d")
    (tmp_path / "nli/dataset_dict.json").write_text('{"splits": ["train", "validation"]}')
    assert json.loads(cli("inspect", tmp_path / "nli/train", "--json")[1])["labels"] == {"entailment": 3}
    files = json.loads(cli("inspect", tmp_path / "nli", "--json")[1])["files"]
    assert {name: counts["pairs"] for name, counts in files.items()} == {"train": 3, "validation": 1}
    status, _, errors = cli("check", tmp_path / "nli")
    assert (status, f"splits train, validation. Name one of them, such as {tmp_path}/nli/train" in errors) == (2, True)
    (tmp_path / "nli/train/data-1.arrow").write_bytes(b"junk" * 9)
    with pytest.raises(InputError, match=r"data-1.arrow: this is not a readable Parquet or Arrow file"):
        read_pairs(tmp_path / "nli/train")


@pytest.mark.parametrize("column", ["split", "Split", "SemEval_set", "partition"])
def test_a_split_column_is_warned_of_until_rows_are_picked(tmp_path, column):
    path = written(tmp_path / "all.csv", "a,TRAIN", "b,test", "c,train", "d,dev", columns=f",{column}")
    (warning,) = read_pairs(path).leaks
    assert "(train 2, test 1, dev 1)" in warning
    assert f"`where: {{{column}: train}}`" in warning
    pairs = read_pairs(path, Layout(where={column: ["train"]}))
    assert (premises(pairs), [pair.id for pair in pairs.pairs], pairs.leaks, pairs.skipped) == (
        "ac",
        ["1", "3"],
        (),
        {},
    )
    assert premises(read_pairs(path, Layout(where={column: ["dev", "test"]}))) == "bd"


def test_only_a_column_named_split_is_one_whatever_its_values(tmp_path):
    assert read_pairs(written(tmp_path / "a.csv", "a,0", "b,1", columns=",split")).leaks
    assert not read_pairs(written(tmp_path / "a.csv", "a,acute", "b,slow", columns=",onset")).leaks


def test_a_filter_that_selects_no_row_lists_the_values_found(tmp_path):
    path = written(tmp_path / "all.csv", "a,train", "b,validation", columns=",split")
    with pytest.raises(InputError, match=r"asks for dev in the column 'split' \(found: train, validation\)"):
        read_pairs(path, Layout(where={"split": ["dev"]}))
    with pytest.raises(InputError, match="no column 'part' to pick rows by"):
        read_pairs(path, Layout(where={"part": ["dev"]}))


def test_blank_groups_are_counted_in_any_format(tmp_path):
    csv = written(tmp_path / "a.csv", "a,1", "b,", "c,NA", columns=",patient_id")
    rows = [{"premise": "a", "hypothesis": "h"} | group for group in ({}, {"patient_id": 1}, {"patient_id": None})]
    (lines := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert all("'patient_id' is blank in 2 of 3 rows" in read_pairs(path).leaks[0] for path in (csv, lines))
