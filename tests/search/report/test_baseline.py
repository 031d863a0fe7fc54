"""Tests that a study scores, selects and exports its zero-shot models."""

import json

import numpy as np
import pytest
import torch
import transformers
from kit import rewrite, rows_of, summary_of, warnings_of

from nlichain import InputError, predict_pairs, run_study
from nlichain.search.commands.demo import generated_pairs


@pytest.fixture
def keeping(study, nli_encoder):
    base = {"encoders": [{"name": str(nli_encoder), "keep_head": True}], "chains": [[]]}
    return lambda **changes: study(**base | {"target": {"strip_deid": False}, "search": {"trials": 1}} | changes)


@pytest.mark.undertrained
@pytest.mark.parametrize("two_way", [False, True])
def test_it_scores_as_transformers_does_and_exports(keeping, nli_encoder, here, cli, tmp_path, two_way):
    file = keeping()
    for name in ("train", "dev", "test") if two_way else ():
        rewrite(
            tmp_path / f"{name}.jsonl",
            lambda p: p | {"label": "entailment" if p["label"] == "entailment" else "not_entailment"},
        )
    run_study(file, tmp_path / "out")
    pairs = [json.loads(line) for line in (tmp_path / "test.jsonl").read_text().splitlines()]
    texts = [(pair["premise"], pair["hypothesis"]) for pair in pairs]
    inputs = transformers.AutoTokenizer.from_pretrained(nli_encoder)(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = transformers.AutoModelForSequenceClassification.from_pretrained(nli_encoder)(**inputs).logits
    neutral, entailment, contradiction = logits.softmax(1).numpy().T
    expected = {"contradiction": contradiction, "entailment": entailment, "neutral": neutral}
    if two_way:
        expected = {"entailment": entailment, "not_entailment": neutral + contradiction}
    right = [max(expected, key=lambda name: expected[name][row]) == pair["label"] for row, pair in enumerate(pairs)]
    (row,) = summary_of(tmp_path / "out")["zero_shot"]
    assert (row["encoder"], row["test_accuracy"]) == (str(nli_encoder), np.mean(right))
    stored = rows_of(tmp_path / f"out/predictions/test/{row['id']}.csv")
    for name, values in expected.items():
        np.testing.assert_allclose([float(cells[name]) for cells in stored], values, atol=1e-5)
    page = (tmp_path / "out/report.html").read_text()
    assert page.index("<td>Zero-shot model</td>") < page.index("Scores, with 95% intervals")

    assert cli("select", tmp_path / "out", "--members", row["id"])[0] == 0
    assert cli("export", tmp_path / "out", "--out", tmp_path / "model", "--no-log")[0] == 0
    found = np.array([[row[name] for name in expected] for row in predict_pairs(tmp_path / "model", texts)])
    assert found.argmax(1).tolist() == np.stack(list(expected.values()), 1).argmax(1).tolist()


def test_it_is_scored_once_and_a_kept_head_is_part_of_the_study(keeping, nli_encoder, here, tmp_path):
    run_study(keeping(), tmp_path / "out")
    summary = run_study(keeping(search={"trials": 2}), tmp_path / "out")
    assert [job.stage.is_zero_shot for job in here] == [True, False, False]
    assert [trial["id"] for trial in summary["trials"]] == ["t000", "t001"]
    with pytest.raises(InputError, match="keep_head"):
        run_study(keeping(encoders=[str(nli_encoder)]), tmp_path / "out")


def test_a_head_that_does_not_fit_is_refused_unless_keep_head_is_auto(keeping, encoder, here, tmp_path):
    with pytest.raises(InputError, match="LABEL_0"):
        run_study(keeping(encoders=[{"name": str(encoder), "keep_head": True}]), tmp_path / "out")
    for name in ("train", "dev", "test"):
        rewrite(tmp_path / f"{name}.jsonl", lambda pair: pair | {"label": pair["label"][:3]})
    with pytest.raises(InputError, match=r"do not match the target's \(con, ent, neu\)"):
        run_study(keeping(), tmp_path / "out")
    automatic = json.loads(keeping().read_text())["encoders"][0] | {"keep_head": "auto"}
    assert run_study(keeping(encoders=[automatic]), tmp_path / "out")["zero_shot"] == []
    assert [job.stage.keep_head for job in here] == [False]


@pytest.mark.parametrize(("pairs", "kept"), [(63, False), (64, True)])
def test_auto_keeps_a_head_only_with_pairs_enough_to_move_it(keeping, nli_encoder, here, tmp_path, pairs, kept):
    file = keeping(encoders=[{"name": str(nli_encoder), "keep_head": "auto"}])
    (tmp_path / "train.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in generated_pairs(pairs, 7)))
    assert len(run_study(file, tmp_path / "out")["zero_shot"]) == 1
    assert [job.stage.keep_head for job in here] == [True, kept]


@pytest.mark.may_warn("DO NOT REPORT")
def test_a_target_that_the_checkpoint_has_seen_heads_the_report(keeping, here, tmp_path):
    keeping()
    (tmp_path / "test.jsonl").rename(tmp_path / "snli_1.0_test.jsonl")
    (warning,) = warnings_of(run_study(keeping(target={"test": "snli_1.0_test.jsonl"}), tmp_path / "out"))
    page = (tmp_path / "out/report.html").read_text()
    assert "was trained on SNLI" in warning
    assert page.index("DO NOT REPORT") < page.index("<h1>")
