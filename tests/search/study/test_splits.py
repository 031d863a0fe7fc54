"""splits.json: which pair is where."""

import json
from collections import Counter

import pytest
from kit import rewrite, rows_of

from nlichain import InputError, run_study
from nlichain.search.study.data import splits

ONE_TRIAL = {"chains": [[]], "search": {"trials": 1}}


@pytest.mark.may_warn("Test scores leave out")  # generated pairs repeat
def test_each_pair_has_a_named_split_or_fold_and_no_group_is_divided(study, here, tmp_path):
    file = study(target={"train": "first.jsonl", "dev": None, "folds": 3, "test": 0.25, "limit": 240}, **ONE_TRIAL)
    run_study(file, tmp_path / "out")
    stored = json.loads((tmp_path / "out/splits.json").read_text())
    sizes = Counter(stored["names"])
    assert sizes.keys() == {"fold-1", "fold-2", "fold-3", "test", "over-limit"}
    assert (sizes.total(), sizes["fold-1"] + sizes["fold-2"] + sizes["fold-3"]) == (400, 240)
    ids = [json.loads(line)["id"] for line in (tmp_path / "first.jsonl").read_text().splitlines()]
    test_ids = [pair_id for pair_id, name in zip(ids, stored["names"], strict=True) if name == "test"]
    assert test_ids == [row["id"] for row in rows_of(tmp_path / "out/predictions/test/labels.csv")]
    used = {
        (group, name) for group, name in zip(stored["groups"], stored["names"], strict=True) if name != "over-limit"
    }
    assert len(used) == len({group for group, _ in used})


@pytest.mark.undertrained
def test_a_folder_keeps_its_splits_when_the_algorithm_changes(study, here, cli, tmp_path, monkeypatch):
    file, out = study(target={"dev": 0.25, "test": 0.25}, **ONE_TRIAL), tmp_path / "out"
    before, split = run_study(file, out), splits.split_stratified
    monkeypatch.setattr(
        splits, "split_stratified", lambda pairs, size, seed, spare: split(pairs, size, seed + 1, spare)
    )
    assert (run_study(file, out)["ensemble"], len(here)) == (before["ensemble"], 1)
    assert "changed" not in cli("report", out)[2]
    run_study(file, tmp_path / "new")
    assert (tmp_path / "new/splits.json").read_text() != (out / "splits.json").read_text()


@pytest.mark.undertrained
def test_stored_splits_hide_no_change_of_a_fraction_or_a_label(study, here, tmp_path):
    run_study(study(target={"dev": 0.25}, **ONE_TRIAL), tmp_path / "out")
    with pytest.raises(InputError, match=r"target\.dev changed"):
        run_study(study(target={"dev": 0.4}, **ONE_TRIAL), tmp_path / "out")
    rewrite(tmp_path / "train.jsonl", lambda pair: pair | {"label": "neutral"} if pair["id"].endswith("7") else pair)
    with pytest.raises(InputError, match="different study"):
        run_study(study(target={"dev": 0.25}, **ONE_TRIAL), tmp_path / "out")
