import os

import pytest

from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.drafts import atomically


def write_file(path):
    path.write_text("new")


def write_folder(path):
    (path / "inner").mkdir(parents=True)
    (path / "first").write_text("new")
    (path / "inner/second").write_text("new")


@pytest.mark.parametrize("write", [write_file, write_folder])
def test_every_file_is_synced_before_the_result_appears(tmp_path, monkeypatch, write):
    final = tmp_path / "final"
    synced = {}
    monkeypatch.setattr(os, "fsync", lambda file: synced.update({os.fstat(file).st_ino: final.exists()}))
    with atomically(final) as draft:
        write(draft)
    assert synced == {path.stat().st_ino: False for path in tmp_path.rglob("*") if path.is_file()}
    assert list(tmp_path.iterdir()) == [final]


@pytest.mark.parametrize("write", [write_file, write_folder])
def test_an_interrupted_write_leaves_the_old_file_and_no_draft(tmp_path, write):
    final = tmp_path / "final"
    final.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomically(final) as draft:
        write(draft)
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [final]
    assert final.read_text() == "old"


def test_a_download_that_another_command_finished_first_is_kept_until_it_is_added_again(tmp_path):
    downloads = Downloads(tmp_path)

    def fill_slowly(folder):
        downloads.add("model", lambda other: (other / "file").write_text("first"))
        (folder / "file").write_text("later")

    (file,) = downloads.add("model", fill_slowly).files
    assert file.read_text() == "first"
    downloads.add("model", lambda folder: (folder / "file").write_text("newer"))
    assert file.read_text() == "newer"
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]
