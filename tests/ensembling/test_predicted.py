"""`compare` scores another tool's predictions, and never the true labels that its file also holds."""

import json

import numpy as np
import pandas as pd
import pytest

LABELS = ["entailment", "neutral", "contradiction"]
TRUTH = np.arange(30) % 3
STALE = np.where(np.arange(30) == 0, 1, TRUTH)  # the true labels before one was corrected
GUESSES = np.where(np.arange(30) % 5 < 3, TRUTH, (TRUTH + 1) % 3)  # 60% are right
PROBABILITIES = 0.2 + 0.4 * np.eye(3)[GUESSES]


def names(indices):
    return [LABELS[index] for index in indices]


def columns(pattern, values=PROBABILITIES):
    return {pattern.format(label, index=index): values[:, index] for index, label in enumerate(LABELS)}


@pytest.fixture
def compare(cli, tmp_path):
    def run(content, *flags, suffix="csv"):
        ids = [f"p{row}" for row in range(30)]
        pd.DataFrame({"id": ids, "label": names(TRUTH)}).to_csv(tmp_path / "truth.csv", index=False)
        table = pd.DataFrame({"id": ids, **content})
        path = tmp_path / f"theirs.{suffix}"
        if suffix == "jsonl":  # every other row has its keys in the opposite order
            rows = (dict(list(row.items())[:: (-1) ** at]) for at, row in enumerate(table.to_dict("records")))
            path.write_text("\n".join(map(json.dumps, rows)))
        else:
            getattr(table, f"to_{suffix}")(path, index=False)
        status, printed, said = cli("compare", path, path, "--labels", tmp_path / "truth.csv", "--json", *flags)
        return (json.loads(printed)["a"]["score"], json.loads(printed)["warnings"]) if status == 0 else (status, said)

    return run


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(
    "content",
    [
        {"label": names(STALE), **columns("{}")},
        {"label": names(GUESSES), **columns("{}")},
        {"label": STALE, **columns("{}")},
        {"gold": names(STALE), "premise": "A text.", "loss": 0.7, "patient_id": 4, **columns("{}")},
        {"label": names(STALE), **columns("prob_{}"), **columns("{}", np.eye(3)[STALE])},
        {"y_true": names(STALE), **columns("P({})")},
        {"Label": names(STALE), **columns("{} score")},
        {"label": names(STALE), "y_hat": names(GUESSES)},
        {"label": names(GUESSES), "score": 0.6, "hypothesis": "A text."},
        {"true_label": names(STALE), "label": names(GUESSES)},
    ],
)
def test_the_predictions_are_found_beside_other_columns(compare, content, suffix):
    assert compare(content, suffix=suffix) == (0.6, [])


def test_probabilities_may_be_in_an_object_or_be_numbered(compare):
    objects = [dict(zip(LABELS, row, strict=True)) for row in PROBABILITIES.tolist()]
    assert compare({"label": names(STALE), "probs": objects}, suffix="jsonl") == (0.6, [])
    numbered = {"label": names(STALE), **columns("prob_{index}")}
    assert "has the labels 0, 1, 2" in compare(numbered)[1]
    assert compare(numbered, *(f"--label={index}={label}" for index, label in enumerate(LABELS))) == (0.6, [])


@pytest.mark.parametrize(("pattern", "values"), [("{}", np.log(PROBABILITIES)), ("logit_{}", 100 * PROBABILITIES)])
def test_the_highest_of_other_scores_is_the_prediction(compare, pattern, values):
    score, warnings = compare({"label": names(STALE), **columns(pattern, values)})
    assert (score, "read as logits" in warnings[0]) == (0.6, True)


@pytest.mark.parametrize(
    "content",
    [
        {"label": names(STALE), "guess": names(GUESSES)},
        {"label": names(STALE), "logits": PROBABILITIES.tolist()},
        {"label": names(STALE), "score": PROBABILITIES[:, 0]},
        {"label": names(STALE), "entailment": PROBABILITIES[:, 0]},
        {"label": names(np.where(np.arange(30) == 0, 1, GUESSES)), **columns("{}")},
    ],
)
def test_a_label_column_that_could_be_either_is_refused(compare, content):
    status, said = compare(content, suffix="jsonl")
    assert (status, "theirs.jsonl: the column `label` could hold the true labels" in said) == (2, True)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_row_without_usable_scores_is_refused(compare, value):
    status, said = compare(columns("{}", np.where(np.arange(30)[:, None] == 0, value, PROBABILITIES)))
    assert (status, "line 2: id p0 has no" in said) == (2, True)


def test_an_id_that_was_printed_as_a_float_matches(cli, tmp_path):
    (tmp_path / "a.csv").write_text("id,pred\n1.0,yes\n2.0,yes\n")
    for ids in (("1", "2"), ("1.0", "2.0")):
        (tmp_path / "truth.csv").write_text("id,label\n{},yes\n{},no\n".format(*ids))
        _, printed, _ = cli("compare", *[tmp_path / "a.csv"] * 2, "--labels", tmp_path / "truth.csv", "--json")
        assert json.loads(printed)["a"]["score"] == 0.5


def test_a_target_that_is_right_less_often_than_the_label_is_not_taken_for_the_truth(cli, tmp_path):
    (tmp_path / "truth.csv").write_text("id,label\n1,yes\n2,no\n3,yes\n")
    (tmp_path / "a.csv").write_text("id,label,target\n1,yes,yes\n2,no,yes\n3,no,no\n")
    status, _, message = cli("compare", *[tmp_path / "a.csv"] * 2, "--labels", tmp_path / "truth.csv")
    assert (status, "the column `label` could hold the true labels" in message) == (2, True)
