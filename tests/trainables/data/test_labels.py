"""Missing labels, the names of public sets, and the names that a file gives its classes."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nlichain.trainables import InputError
from nlichain.trainables.data.labels import match_head
from nlichain.trainables.data.reading.columns import Layout
from nlichain.trainables.data.reading.reader import read_pairs

NLI = ["entailment", "neutral", "contradiction"]


def labelled(tmp_path, cells, **layout):
    (path := tmp_path / "pairs.csv").write_text("premise,hypothesis,label\n" + "".join(f"n/a,NA,{x}\n" for x in cells))
    return read_pairs(path, Layout(**layout))


def labels_of(pairs):
    return [pair.label for pair in pairs.pairs]


@pytest.mark.parametrize(
    "missing", ["NA", "#N/A", "n/a", "NaN", "<NA>", "NULL", "None", "\\N", ".", "#REF!", "?", "--"]
)
def test_a_missing_value_is_no_class_but_may_be_text(tmp_path, missing):
    pairs = labelled(tmp_path, [*NLI, missing])
    assert (labels_of(pairs), pairs.skipped, pairs.pairs[0][1:3]) == (NLI, {"no label": 1}, ("n/a", "NA"))
    assert not labelled(tmp_path, [missing] * 2).labelled


def test_a_missing_value_is_a_class_where_the_user_or_the_other_labels_say_so(tmp_path):
    assert labels_of(labelled(tmp_path, ["treats", "NA"], labels={"NA": "NA"})) == ["treats", "na"]
    assert labels_of(labelled(tmp_path, ["treats", "NA"], labels={"NA": "neutral"})) == ["treats", "neutral"]
    stances = labelled(tmp_path, ["favor", "against", "None"])
    assert (labels_of(stances)[-1], "`labels: {none: '-'}`" in stances.notes[0]) == ("none", True)
    assert len(labelled(tmp_path, ["favor", "against", "None"], labels={"none": "-"})) == 2


@pytest.mark.parametrize(
    "names",
    [
        ["entailment", "neutral", "contradictory"],
        ["SUPPORT", "NEI", "CONTRADICT"],
        ["SUPPORTS", "NOINFO", "REFUTES"],
        ["Entailment", "NotMentioned", "Contradiction"],
        ["Entailment", "Not mentioned", "Contradiction"],
        ["e", "n", "c"],
    ],
)
def test_the_names_of_public_sets_match(tmp_path, names):
    pairs = labelled(tmp_path, names)
    assert (labels_of(pairs), [pairs.names[meaning] for meaning in NLI]) == (NLI, [name.lower() for name in names])
    assert match_head([name.lower() for name in names], NLI) == (0, 1, 2)


def test_a_caller_can_keep_given_spellings_as_classes_of_their_own(tmp_path):
    pairs = labelled(tmp_path, ["neutral", "NEI", "NA", "e", "?"], own_classes=frozenset({"nei", "na"}))
    assert labels_of(pairs) == ["neutral", "nei", "na", "entailment"]


@pytest.mark.parametrize("letters", ["yn", "abc", "abcde"])
def test_letters_of_another_kind_are_left_alone(tmp_path, letters):
    assert labels_of(labelled(tmp_path, letters)) == list(letters)
    assert match_head(list(letters), list(letters)) == tuple(range(len(letters)))


def numbered(path, numbers, names, feature=lambda spec: spec):
    features = {"label": feature({"names": names, "_type": "ClassLabel"})}
    table = pa.table({"premise": ["p"] * len(numbers), "hypothesis": ["h"] * len(numbers), "label": numbers})
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), path)
    return path


def test_classes_get_the_names_in_each_files_metadata(tmp_path):
    shards = numbered(tmp_path / "a.parquet", [0, 1, -1], NLI), numbered(tmp_path / "b.parquet", [0, 1], NLI[::-1])
    pairs = read_pairs(shards)
    assert (labels_of(pairs), pairs.skipped) == ([*NLI[:2], *NLI[:0:-1]], {"no label": 1})
    listed = numbered(tmp_path / "c.parquet", [[2, 0, 2]], NLI, lambda spec: {"feature": spec, "_type": "List"})
    assert labels_of(read_pairs(listed)) == ["contradiction"]
    assert labels_of(read_pairs(numbered(tmp_path / "d.parquet", [1, 0], ["LABEL_0", "LABEL_1"]))) == ["1", "0"]


@pytest.mark.parametrize(
    ("names", "meanings", "fits"),
    [
        (NLI, NLI, True),
        (["SUPPORTS", "NEI", "REFUTES"], NLI, True),
        (NLI, ["entailment", "not_entailment", "not_entailment"], True),
        (NLI, ["entailment", "contradiction", "contradiction"], True),
        (["yes", "maybe", "no"], NLI, True),
        (NLI, NLI[::-1], False),
        (NLI, ["entailment", "contradiction", "neutral"], False),
        (NLI, ["neutral"], False),
        (["yes", "maybe", "no"], ["no", "maybe", "yes"], False),
    ],
)
def test_a_mapping_may_rename_or_merge_classes_but_not_contradict_them(tmp_path, names, meanings, fits):
    path, mapping = (
        numbered(tmp_path / "a.parquet", [0, 1, 2], names),
        {str(number): meaning for number, meaning in enumerate(meanings)},
    )
    if fits:
        pairs = read_pairs(path, Layout(labels=mapping))
        assert [pairs.names[meaning] for meaning in meanings] == labels_of(pairs) == meanings
        return
    with pytest.raises(InputError, match=f"contradicts the file: it names its classes 0 {names[0]}, 1 {names[1]}"):
        read_pairs(path, Layout(labels=mapping))
    assert labels_of(read_pairs(path, Layout(labels=mapping, prefer_file_names=True))) == names
