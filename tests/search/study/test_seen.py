"""What a study and its exports record of the pairs that trained or selected them."""

import json
import shutil

import pytest
from kit import files_in, small_study

from nlichain.search.commands.predict import open_bundle
from nlichain.search.commands.steps.session import opened, read_study_for
from nlichain.search.study.data import seen_pairs
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.fingerprints import Fingerprints, fingerprints_of


def pairs_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def fingerprints_in(folder, *names):
    pairs = [pair for name in names for pair in pairs_in(folder / f"{name}.jsonl")]
    return Fingerprints(fingerprints_of((pair["premise"], pair["hypothesis"]) for pair in pairs)).encoded()


def begun(file, out):
    """Open a study as `run` does, write its records without training, and return its fingerprints."""
    with opened(read_study_for(file, out, None, Progress()), out, Progress()) as session:
        session.begin(session.check_data())
        return session.corpus.seen.fingerprints.encoded()


def test_a_study_and_its_exports_know_train_dev_and_the_used_intermediate_sets(finished, cli):
    expected = fingerprints_in(finished, "train", "dev", "first")
    for path in finished.glob("*.jsonl"):
        path.unlink()
    assert cli("export", finished / "out", "--out", finished / "all", "--no-log")[0] == 0
    assert cli("export", finished / "out", "--out", finished / "one", "--no-log", "--single")[0] == 0
    assert [open_bundle(str(finished / name), print).seen.encoded() for name in ("out", "all", "one")] == [expected] * 3
    assert "can confirm" in (finished / "one/README.md").read_text()
    (finished / "one/seen.txt").write_text(expected[32:])
    with pytest.raises(InputError, match=r"seen\.txt is missing or damaged"):
        open_bundle(str(finished / "one"), print)


@pytest.mark.parametrize("content", [None, "damaged", "my own notes"])
def test_a_folder_without_the_record_gets_it_from_unchanged_files(finished, cli, content):
    out = finished / "out"
    record = out / "seen.json"
    expected = fingerprints_in(finished, "train", "dev", "first")
    original = record.read_text()
    record.unlink()
    if content:
        record.write_text(original.replace(expected[:8], "A" * 8) if content == "damaged" else content)
    before = files_in(out)
    assert (open_bundle(str(out), print).seen.encoded(), files_in(out)) == (expected, before)
    intermediate = (finished / "first.jsonl").read_bytes()
    shutil.copy(finished / "second.jsonl", finished / "first.jsonl")
    assert open_bundle(str(out), print).seen.encoded() == fingerprints_in(finished, "train", "dev")
    (finished / "first.jsonl").write_bytes(intermediate)
    assert cli("report", out)[0] == 0
    (finished / "first.jsonl").unlink()
    assert open_bundle(str(out), print).seen.encoded() == expected
    assert record.read_text() == (content if content == "my own notes" else original)


def test_the_record_only_grows_and_each_set_is_hashed_once(finished, encoder, monkeypatch):
    hashed = []
    monkeypatch.setattr(
        seen_pairs, "fingerprints_of", lambda texts: hashed.append(len(texts)) or fingerprints_of(texts)
    )
    expected = fingerprints_in(finished, "train", "dev", "first", "second")
    assert begun(small_study(finished, encoder, chains=[[], ["first"], ["second"]]), finished / "out") == expected
    assert begun(small_study(finished, encoder), finished / "out") == expected
    assert hashed == [48]


def test_a_first_attempt_without_a_result_is_forgotten(study, here, tmp_path):
    begun(study(target={"train": "test.jsonl"}), tmp_path / "out")
    assert begun(study(), tmp_path / "out") == fingerprints_in(tmp_path, "train", "dev", "first")
