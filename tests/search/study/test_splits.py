"""splits.json: which pair is where."""

import json
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import LABELS, rows_of

from nlichain import InputError, run_study
from nlichain.search.config.schema import Target
from nlichain.search.study.data import splits
from nlichain.search.study.data.corpus import Corpus
from nlichain.search.study.data.known import split_settings
from nlichain.search.study.data.splits import Splits
from nlichain.trainables.data.pairs import Pair, PairSet

ONE_TRIAL = {"chains": [[]], "search": {"trials": 1}}


@pytest.mark.may_warn("Test scores leave out", "the folds overlap")  # generated pairs repeat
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
    before, hold_out = run_study(file, out), splits.hold_out
    monkeypatch.setattr(splits, "hold_out", lambda groups, share, _, *rest: hold_out(groups, share, "other", *rest))
    assert (run_study(file, out)["ensemble"], len(here)) == (before["ensemble"], 1)
    assert "changed" not in cli("report", out)[2]
    run_study(file, tmp_path / "new")
    assert (tmp_path / "new/splits.json").read_text() != (out / "splits.json").read_text()


@pytest.mark.undertrained
@pytest.mark.may_warn("the premise alone predicts")
def test_stored_splits_hide_no_change_of_a_fraction(study, here, tmp_path):
    run_study(study(target={"dev": 0.25}, **ONE_TRIAL), tmp_path / "out")
    with pytest.raises(InputError, match=r"target\.dev changed.*fractions.*may not change"):
        run_study(study(target={"dev": 0.4}, **ONE_TRIAL), tmp_path / "out")


def rows(count, rng, start=0):
    """Return (premise, hypothesis, label, patient) for pairs whose patients have about two pairs each."""
    patients = rng.integers(start // 2, (start + count) // 2, count)
    labels = rng.choice(LABELS, count, p=[0.2, 0.3, 0.5])
    return [(f"p{start + row}", "h", str(labels[row]), f"g{patients[row]}") for row in range(count)]


def split(pairs, target, stored=None, seed=0):
    """Return each premise's side, and the record that a study folder would store."""
    file = PairSet("file", [Pair(str(row), *pair) for row, pair in enumerate(pairs)], {name: name for name in LABELS})
    target = Target(train="file.csv", **target)
    assignment = splits.assign_splits(file, target, seed, stored)
    parts = {name: file.take(assignment.rows(name)) for name in ("train", *target.fractions)}
    corpus = Corpus(parts, assignment, file, split_settings(target.model_dump(), seed), assignment.folds)
    sides = {pair.premise: name for pair, name in zip(file.pairs, assignment.names, strict=True)}
    return sides, Splits.model_validate_json(assignment.replace(known=corpus.known).model_dump_json())


TARGETS = [{"folds": 5, "test": 0.2}, {"dev": 0.15, "test": 0.2}]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(3))
def test_in_a_new_folder_order_changes_nothing_and_one_row_or_label_changes_little(target, seed):
    rng = np.random.default_rng(seed)
    *pairs, extra = rows(401, rng)
    sides, _ = split(pairs, target, seed=seed)
    assert split([pairs[row] for row in rng.permutation(400)], target, seed=seed)[0] == sides
    relabelled = (*pairs[0][:2], LABELS[LABELS.index(pairs[0][2]) - 1], pairs[0][3])
    for changed in ([extra, *pairs], [relabelled, *pairs[1:]]):
        now, _ = split(changed, target, seed=seed)
        assert sum(now[premise] != side for premise, side in sides.items()) <= 20


def test_a_file_that_has_lost_its_patient_column_is_refused():
    pairs = rows(100, np.random.default_rng(0))
    _, stored = split(pairs, TARGETS[0])
    with pytest.raises(InputError, match="Restore that column"):
        split([(*pair[:3], pair[0]) for pair in pairs], TARGETS[0], stored)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([*TARGETS, {"dev": 0.15, "test": 0.2, "limit": 100}]))
def test_over_revisions_no_group_is_divided_and_no_pair_that_trained_reaches_test(seed, target):
    rng = np.random.default_rng(seed)
    pairs, removed, stored, ever_outside_test, last = rows(150, rng), [], None, set(), {}
    for revision in range(1, 6):
        sides, stored = split(pairs, target, stored, seed)
        of_group = defaultdict(set)
        for premise, *_, patient in pairs:
            of_group[patient].add(sides[premise])
        assert all(len(of_one - {"over-limit"}) <= 1 for of_one in of_group.values())
        assert not any({"test", "over-limit"} <= of_one for of_one in of_group.values())
        test = {premise for premise, side in sides.items() if side == "test"}
        assert not test & ever_outside_test
        assert 0.1 < len(test) / len(pairs) < 0.3
        for patient, (side, *_) in of_group.items():
            earlier = {last[premise] for premise, *_, of in pairs if of == patient and premise in last}
            assert len(earlier) != 1 or side in earlier or "over-limit" in {side, *earlier}
        ever_outside_test |= sides.keys() - test
        last |= sides

        pairs = [pairs[row] for row in rng.permutation(len(pairs))]
        pairs, removed = pairs[8:] + removed, pairs[:8]  # removed pairs come back one revision later
        pairs[:5] = [(premise, "h", str(rng.choice(LABELS)), patient) for premise, *_, patient in pairs[:5]]
        pairs[5:8] = [(*pair[:3], pairs[-1 - row][3]) for row, pair in enumerate(pairs[5:8])]  # these join two groups
        pairs += [(f"later {revision} {row}", *pair[1:]) for row, pair in enumerate(pairs[10:20])]
        pairs += rows(40, rng, 1000 * revision)
