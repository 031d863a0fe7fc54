import pytest

from nlichain.trainables.common.store import Store


def test_the_first_marker_wins_in_a_folder_and_on_s3(tmp_path, bucket):
    for store in (Store(tmp_path / "odd [name]"), Store(f"{bucket}/prefix")):
        assert store.commit("a/b", {"file": b"first"})
        assert not store.commit("a/b", {"file": b"second"})
        assert store.load("a/b") == {"file": b"first"}
        assert len(store.sizes("a")) == 2
        store.discard("a/b")
        assert not store.has("a/b")
        assert store.sizes("a") == {}


@pytest.mark.parametrize("files", ["[]", "{}", '{"file": 3}', '{"file": {}}', "null"])
def test_a_marker_of_the_wrong_shape_counts_as_damage(tmp_path, files):
    store = Store(tmp_path)
    store.write("a/entry.json", f'{{"format": 1, "attempt": "x", "files": {files}}}'.encode())
    assert (store.has("a"), store.intact("a")) == (False, False)
    store.replace("a", {"file": b"new"})
    assert store.load("a") == {"file": b"new"}
