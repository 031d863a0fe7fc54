import os
import subprocess
import sys
import time

import pytest

from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.lock import locked
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.drafts import IDLE_SECONDS, atomically, scratch_folder
from nlichain.trainables.migrations.drafts import remove_old_drafts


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
    def add(fill):
        downloads = Downloads(tmp_path)
        downloads.stage("model", fill)
        downloads.keep("model")

    def fill_slowly(folder):
        add(lambda other: (other / "file").write_text("first"))
        (folder / "file").write_text("later")

    add(fill_slowly)
    (file,) = Downloads(tmp_path).find("model").files
    assert file.read_text() == "first"
    add(lambda folder: (folder / "file").write_text("newer"))
    assert file.read_text() == "newer"
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]


WRITER = """
import pathlib, sys
from nlichain.trainables.common.drafts import atomically
with atomically(pathlib.Path(sys.argv[1], "final")) as draft:
    draft.mkdir(parents=True)
    (draft / "pairs.csv").write_text("a,b")
    print(draft, flush=True)
    sys.stdin.read()
"""


def age(path):
    for part in (path, *path.rglob("*")):
        os.utime(part, (time.time() - 2 * IDLE_SECONDS,) * 2)


def write_beside(folder):
    with atomically(folder / "other") as draft:
        draft.touch()


def lock_study(folder):
    with locked(StudyDirectory(folder)):
        pass


def use_scratch(folder):
    with scratch_folder(folder):
        pass


@pytest.mark.parametrize(
    ("place", "command"),
    [
        (".", write_beside),
        (".", use_scratch),
        ("downloads/data", lambda folder: Downloads(folder / "downloads")),
        ("downloads/models", lambda folder: Downloads(folder / "downloads", fetched=True)),
        ("stages/key/weights", lock_study),
        (".", lambda folder: lock_study(folder / "study")),
    ],
)
def test_a_draft_is_removed_once_its_writer_is_killed_and_not_before(tmp_path, place, command):
    program = [sys.executable, "-c", WRITER, tmp_path / place]
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        draft = tmp_path / writer.stdout.readline().strip()
        age(draft)
        command(tmp_path)
        assert (draft / "pairs.csv").exists()
        writer.kill()
    os.utime(draft)
    command(tmp_path)
    assert not draft.exists()


def test_drafts_of_other_machines_and_releases_are_removed_when_idle_and_a_users_files_never(tmp_path):
    ours = [f".{'a' * 32}.part", f".{'a' * 32}-{'b' * 12}-1.part", ".export-ab_12345/model", ".demo-ab_12345/generated"]
    theirs = ["notes.part", ".notes.part", ".export-settings/mine", ".export-old/model"]
    for name in ours + theirs:
        write_folder(tmp_path / name)
    (tmp_path / ".export-12345678").write_text("a file")

    def left():
        write_beside(tmp_path)
        remove_old_drafts(tmp_path)
        return [name for name in ours + theirs if (tmp_path / name).exists()]

    age(tmp_path)
    for name in ours:
        (tmp_path / name / "inner/second").write_text("still being written")
    assert left() == ours + theirs
    age(tmp_path)
    assert left() == theirs and (tmp_path / ".export-12345678").exists()


def test_a_study_does_not_search_the_users_own_subfolders(tmp_path):
    draft = tmp_path / f"projects/.{'a' * 32}.part"
    write_folder(draft)
    age(tmp_path)
    lock_study(tmp_path)
    assert draft.exists()
