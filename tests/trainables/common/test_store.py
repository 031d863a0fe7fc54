import errno
import itertools
import os
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nlichain.trainables.common import drafts
from nlichain.trainables.common.errors import StoreError
from nlichain.trainables.common.store import Damaged, Store


@pytest.fixture
def no_links(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)


def the_first_marker_wins(store):
    assert store.commit("a/b", {"file": b"first"})
    assert not store.commit("a/b", {"file": b"second"})
    assert not store.commit("a/b", {"file": [memoryview(b"third")]})
    assert store.load("a/b") == {"file": b"first"}
    assert len(store.sizes("a")) == 2
    store.discard("a/b")
    assert not store.has("a/b")
    assert store.sizes("a") == {}


def test_the_first_marker_wins_in_a_folder_and_on_s3(tmp_path, bucket):
    for store in (Store(tmp_path / "odd [name]"), Store(f"{bucket}/prefix")):
        the_first_marker_wins(store)


def test_the_first_marker_wins_without_hard_links(tmp_path, no_links):
    the_first_marker_wins(Store(tmp_path))


def test_without_hard_links_one_of_many_writers_wins(tmp_path, no_links):
    store, start = Store(tmp_path), threading.Barrier(4)

    def commit(entry, number):
        start.wait()
        return store.commit(entry, {"file": [memoryview(bytes([number]))]})

    with ThreadPoolExecutor(4) as pool:
        for entry in map(str, range(20)):
            won = list(pool.map(commit, [entry] * 4, range(4)))
            assert won.count(True) == 1
            assert store.load(entry) == {"file": bytes([won.index(True)])}


def test_without_hard_links_a_writer_waits_for_one_that_is_about_to_finish(tmp_path, no_links):
    (tmp_path / ".file.part").touch()
    finish = threading.Timer(0.2, (tmp_path / "file").write_bytes, [b"first"])
    finish.start()
    with pytest.raises(FileExistsError):
        Store(tmp_path).write("file", b"second", exclusive=True)
    finish.join()
    assert Store(tmp_path).read("file") == b"first"


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("linking", [True, False])
def test_a_writer_that_dies_at_any_point_leaves_a_whole_entry_or_none(tmp_path, monkeypatch, request, linking):
    if not linking:
        request.getfixturevalue("no_links")
    monkeypatch.setattr(drafts, "GUARD_SECONDS", 0.05)
    first, outcomes = {"small": b"1", "large": b"22"}, []
    for dying in itertools.count(1):
        store = Store(tmp_path / str(dying))
        if not (child := os.fork()):
            calls = itertools.count(1)
            for name in ("fsync", "link", "open", "replace", "unlink"):
                real = getattr(os, name)
                setattr(os, name, lambda *a, r=real, c=calls, d=dying: os._exit(1) if next(c) == d else r(*a))
            try:
                store.commit("a", first | {"large": [memoryview(b"2")] * 2})
            finally:
                os._exit(0)
        survived = os.waitpid(child, 0)[1] == 0
        whole = store.read("a/entry.json") is not None
        outcomes.append(whole)
        assert store.commit("a", {"next": b"3"}) != whole
        assert store.load("a") == (first if whole else {"next": b"3"})
        if survived:
            break
    assert outcomes == sorted(outcomes)
    assert min(outcomes.count(False), 3 * outcomes.count(True)) >= 6


def test_a_prepared_entry_holds_its_pieces_as_they_were_and_exists_once_it_is_ended(tmp_path, bucket):
    for store in (Store(tmp_path), Store(bucket)):
        changing = bytearray(b"then")
        finish = store.prepare("a", {"file": [memoryview(changing)] * 2, "empty": []})
        changing[:] = b"now!"
        assert not store.has("a")
        assert (finish(), store.has("a")) == (True, True)
        with store.opened("a") as files:
            assert {name: file.read() for name, file in files.items()} == {"file": b"thenthen", "empty": b""}


def test_an_attempt_that_another_study_sweeps_away_just_loses(tmp_path):
    store = Store(tmp_path)
    finish = store.prepare("a/b", {"file": [memoryview(b"late")]})
    store.remove("a")
    assert (finish(), store.sizes("a")) == (False, {})


def test_a_disk_that_is_found_full_only_at_the_sync_leaves_nothing(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    store = Store(tmp_path)
    finish = store.prepare("a", {name: [memoryview(b"piece")] for name in ("one", "two")})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreError, match="No space left"):
        finish()
    assert store.sizes("a") == {}


def test_a_file_that_is_not_the_markers_is_damage_however_it_is_read(tmp_path, bucket):
    for store, left in itertools.product((Store(tmp_path), Store(bucket)), (None, b"", b"wh0le", b"whole and more")):
        store.replace("a", {"file": b"whole"})
        (name,) = set(store.sizes("a")) - {"a/entry.json"}
        if left is None:
            store.remove(name)
        else:
            store.write(name, left)
        assert not store.intact("a")
        with pytest.raises(Damaged):
            store.load("a")
        with pytest.raises(Damaged), store.opened("a"):
            pass


def test_a_full_temporary_folder_is_named(bucket, monkeypatch):
    store = Store(bucket)
    store.commit("a", {"file": b"whole"})
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "w+b"))  # noqa: PTH123, SIM115
    with pytest.raises(StoreError, match=r"No space left.*Set TMPDIR"):
        store.commit("b", {"file": [memoryview(b"piece")]})
    with pytest.raises(StoreError, match=r"No space left.*Set TMPDIR"), store.opened("a"):
        pass
    assert store.names() == ["a"]


@pytest.mark.parametrize("files", ["[]", "{}", '{"file": 3}', '{"file": {}}', "null"])
def test_a_marker_of_the_wrong_shape_counts_as_damage(tmp_path, files):
    store = Store(tmp_path)
    store.write("a/entry.json", f'{{"format": 1, "attempt": "x", "files": {files}}}'.encode())
    assert (store.has("a"), store.intact("a")) == (False, False)
    store.replace("a", {"file": b"new"})
    assert store.load("a") == {"file": b"new"}
