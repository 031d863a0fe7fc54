import csv
import gzip
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlichain.trainables import InputError
from nlichain.trainables.data.formats import text_files as files
from nlichain.trainables.data.preprocessing import strip_marks
from nlichain.trainables.data.reading.columns import Layout
from nlichain.trainables.data.reading.reader import read_pairs, with_unique_ids
from nlichain.trainables.data.splitting import nested_order, split_off

HEADER = ["id", "premise", "hypothesis", "label"]
ROWS = [
    ["007", 'Sjögren’s, 38.5 °C; said "fine".', "NA", "entailment"],
    ["2", "Line one,\nline two, and, more", "n/a", "neutral"],
    ["3", "5 µg\tdaily", "None", "contradiction"],
    ["4", '"Quoted" at the start', "007", "neutral"],
]


def table(rows=(HEADER, *ROWS), **options):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n"} | options).writerows(rows)
    return stream.getvalue()


def read(tmp_path, content, name="pairs.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_pairs(tmp_path / name, **options)


def cells(pairs):
    return [list(pair[:4]) for pair in pairs.pairs]


def workbook():
    book, stream = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (["A title"], [], HEADER, *ROWS):
        sheet.append([int(cell) if cell == "2" else cell for cell in row])
    book.save(stream)
    return stream.getvalue()


def parquet():
    pq.write_table(pa.Table.from_pylist(RECORDS), stream := io.BytesIO())
    return stream.getvalue()


RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
FORMS = {
    "plain.csv": table(),
    "semicolon.csv": table(delimiter=";"),
    "sep.csv": "sep=;\n" + table(delimiter=";"),
    "quoted.tsv": table(delimiter="\t"),
    "all-quoted.txt": table(delimiter="\t", quoting=csv.QUOTE_ALL),
    "title.csv": "Pairs, for the study\n\n,,,\n" + table() + ",,,\n\n  \n",
    "crlf.csv": table().replace("\n", "\r\n"),
    "cr.csv": table().replace("\n", "\r"),
    "bom.csv": table().encode("utf-8-sig"),
    "utf16.txt": table(delimiter="\t").encode("utf-16"),
    "cp1252.csv": table().encode("cp1252"),
    "case.csv": table(
        [[" ID", "Premise ", "HYPOTHESIS", " Label "], *([*row[:3], f" {row[3].upper()} "] for row in ROWS)]
    ),
    "unused.csv": table([["note", *HEADER, "note", ""], *(["a", *row, "b", ""] for row in ROWS)]),
    "packed.csv.gz": gzip.compress(table().encode()),
    "lines.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "array.json": json.dumps(RECORDS, indent=2, ensure_ascii=False),
    "table.parquet": parquet(),
    "book.xlsx": workbook(),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_ordinary_form_gives_the_same_pairs(tmp_path, name):
    assert cells(read(tmp_path, FORMS[name], name)) == ROWS


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.lists(st.text("ab ,;\"'\\é°“[*", min_size=1).map(lambda text: f"{text.strip()}x"), min_size=2, max_size=2),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_what_a_csv_writer_writes_reads_back(tmp_path_factory, texts, delimiter, encoding):
    rows = [[str(index), *pair, "neutral"] for index, pair in enumerate(texts)]
    assert (
        cells(read(tmp_path_factory.getbasetemp(), table([HEADER, *rows], delimiter=delimiter).encode(encoding)))
        == rows
    )


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_an_accent_after_megabytes_of_ascii_decides_the_encoding(tmp_path, encoding):
    text = table([HEADER, *[["1", "a" * 1000, "b", "neutral"]] * 1500, ["2", "café", "b", "neutral"]])
    assert read(tmp_path, text.encode(encoding)).pairs[-1].premise == "café"


def test_bare_quotes_in_a_tab_file_are_text(tmp_path):
    rows = [["1", '"It was', "a", "neutral"], ["2", 'over."', "b", "neutral"], ["3", '"Yes"', 'a 5" nail', "neutral"]]
    for kept in (rows, rows[:2]):
        assert cells(read(tmp_path, "\n".join(map("\t".join, [HEADER, *kept])), "bare.tsv")) == kept


def test_glue_snli_rows_have_11_or_15_fields_and_end_in_the_label(tmp_path):
    front = ["index", "captionID", "pairID", "p1", "p2", "p3", "p4", "sentence1", "sentence2"]
    short = ["0", "c", "id0", *"pppp", "A", "B", "neutral", "entailment"]
    long = ["1", "c", "id1", *"pppp", "C", "D", *["neutral"] * 5, "contradiction"]
    for annotators in (1, 5):
        header = [*front, *(f"label{n + 1}" for n in range(annotators)), "gold_label"]
        pairs = read(tmp_path, "\n".join(map("\t".join, [header, short, long])), "glue.tsv")
        assert cells(pairs) == [["id0", "A", "B", "entailment"], ["id1", "C", "D", "contradiction"]]


def test_snli_text_files_end_their_rows_early(tmp_path):
    text = (
        "gold_label\tsentence1\tsentence2\tpairID\tlabel1\tlabel2\nneutral\tA\tB\tx\tneutral\n-\tC\tD\ty\tneutral\t\n"
    )
    pairs = read(tmp_path, text, "snli.txt")
    assert (cells(pairs), pairs.skipped) == ([["x", "A", "B", "neutral"]], {"no label": 1})


def test_mediqa_labels_come_from_a_second_file(tmp_path):
    pairs = "\n".join(json.dumps({"pairID": key, "sentence1": "A", "sentence2": key, "gold_label": ""}) for key in "xy")
    (labels := tmp_path / "truth.csv").write_text("pair_id,label\ny,neutral\nx,Entailment\n")
    assert [pair.label for pair in read(tmp_path, pairs, "t.jsonl", label_file=labels).pairs] == [
        "entailment",
        "neutral",
    ]
    labels.write_text("pair_id,label\ny,neutral\n")
    with pytest.raises(InputError, match="id x"):
        read(tmp_path, pairs, "t.jsonl", label_file=labels)


def test_rows_without_a_label_are_skipped_and_counted_unless_all_are(tmp_path):
    some = read(tmp_path, "premise,hypothesis,label\na,b,-\na,b,-1\na,b,-1.0\na,b,neutral\n,b,neutral\n")
    assert (len(some), some.skipped) == (1, {"no label": 3, "empty premise or hypothesis": 1})
    none = read(tmp_path, "premise,hypothesis,label\na,b,-1\nc,d,-1\n")
    assert (len(none), none.labelled, none.skipped) == (2, False, {})


def test_labels_keep_the_users_names_and_match_by_meaning(tmp_path):
    layout = Layout(
        {"premise": "Note", "hypothesis": "claim", "label": "verdict"}, {"Confirmed": "entails", "0": "Neutral"}
    )
    pairs = read(tmp_path, "note,claim,verdict\na,b,CONFIRMED\na,b,0\na,b,Refutes\n", layout=layout)
    assert pairs.names == {"entailment": "confirmed", "neutral": "neutral", "contradiction": "refutes"}


TOP = "premise,hypothesis,label\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("The patient is well.,He is well.,entailment\n" * 3, "no header names the columns.*Add a first line"),
        (TOP + 'a,b,neutral\n"open,b,neutral\nc,d,neutral\n', "line 3: a quote"),
        (TOP + '"open,b,neutral\nc,d,neutral\nshut",f,neutral\n', "line 2: a quote"),
        (TOP + 'a,"open,neutral\n"c, d",e,neutral\n', "line 2: a quote"),
        (TOP + "a, with a comma,b,neutral\n", "line 2: this row has 4 fields"),
        (TOP + "a,b\n", "line 2: this row has 2 fields"),
        ("label,premise,hypothesis,notes\nneutral,a, and b,c,\nneutral,a,b,\n", "line 2: this row has 5 fields"),
        (TOP, "holds no pairs"),
        ("premise,hypothesis,label,Label\na,b,c,d\n", "two columns"),
        ('{"premise": "a", "hypothesis": "b"}\n{"premise": }\n', "line 2: this line is not valid JSON"),
        ('[{"premise": "a", "hypothesis": "b"}', "never closes"),
        ('{"premise": ' + "[" * 10_000 + "]" * 10_000 + "}", "nested too deeply"),
        ("[" * 10_000 + "]" * 10_000, "not a JSON object"),
        (TOP + "a" * 3_000_000, "line 2: a row is longer"),
        ('{"premise": "' + "a" * 5_000_000 + '", "hypothesis": "b"}', "a row is longer"),
        (table().encode("utf-16-le"), "NUL"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_ambiguous_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(tmp_path, content)
    assert "patient" not in str(refusal.value).replace(str(tmp_path), "")


def test_a_small_gz_that_unpacks_past_the_limit_is_refused(tmp_path):
    bomb = gzip.compress(TOP.encode()) + gzip.compress(b"a,b,neutral\n" * 2**20) * (files.ALWAYS_ALLOWED_BYTES // 2**23)
    with pytest.raises(InputError, match="limit of 256 MB"):
        read(tmp_path, bomb, "bomb.csv.gz")


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("Seen on [**2101-3-4**] by Dr. [**Last Name (un) 12**] for pain.", "Seen on by Dr. for pain."),
        ("Her a[** Location **]e and PO intake", "Her ae and PO intake"),
        ("[** **] and [****] Mr. ___ came", "and Mr. came"),
        ("[sic] a_b  [** open, K [*3*] x____y", "[sic] a_b  [** open, K [*3*] x____y"),
        ("[** open then [**Name**] shut", "[** open then shut"),
    ],
)
def test_marks_are_removed_and_other_brackets_stay(text, cleaned):
    assert strip_marks(text) == cleaned


def test_a_split_keeps_groups_together(tmp_path):
    pairs = read(tmp_path, "patient_id,premise,hypothesis\n" + "".join(f"{n % 40},p{n},h\n" for n in range(200)))
    rest, part = split_off(pairs, 40, seed=0)
    assert (len(rest), len(part)) == (160, 40)
    assert not {pair.group for pair in rest.pairs} & {pair.group for pair in part.pairs}


def test_repeated_ids_become_distinct(tmp_path):
    pairs = with_unique_ids(read(tmp_path, "id,premise,hypothesis\n7,a,b\n7,a,b\n7#2,a,b\n"))
    assert [pair.id for pair in pairs.pairs] == ["7", "7#3", "7#2"]


def test_every_prefix_of_the_nested_order_is_stratified():
    labels = ["a"] * 700 + ["b"] * 290 + ["c"] * 10
    ordered = [labels[row] for row in nested_order(labels, 0)]
    assert set(ordered[:3]) == {"a", "b", "c"}
    assert all(abs(ordered[:size].count("a") - 0.7 * size) <= 1.5 for size in (10, 100, 500, 1000))


COUNTS = {
    "multinli/train.tsv": 20000, "multinli/dev.tsv": 5000, "snli/train.jsonl": 19666, "sick/SICK_train.txt": 4500,
    "sick/SICK_trial.txt": 500, "sick/SICK_test_annotated.txt": 4927, "sick/train_1000.tsv": 1000,
    "healthver/healthver_dev.csv": 1917, "healthver/healthver_test.csv": 1823, "covidfact/train.tsv": 3263,
    "covidfact/dev.tsv": 419, "covidfact/test1.tsv": 401, "covidfact/test.tsv": 404, "qnli/dev.tsv": 5463,
    "snli_cad/train.tsv": 1666, "snli_cad/dev.tsv": 200, "snli_cad/test.tsv": 400,
}  # fmt: skip


@pytest.mark.parametrize("name", COUNTS)
def test_real_files_read_to_their_counts(data, name):
    pairs = read_pairs(data / name)
    assert (len(pairs), pairs.skipped, pairs.labelled) == (COUNTS[name], {}, name != "covidfact/test.tsv")
    if name.startswith("snli_cad"):
        assert not any('""' in pair.premise + pair.hypothesis for pair in pairs.pairs)
