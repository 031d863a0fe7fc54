"""Against a stand-in for the hub, on loopback."""

import os
import time

import pytest
from hub_server import COMMIT

from nlichain.trainables import InputError
from nlichain.trainables.common import network
from nlichain.trainables.models import hub

FILES = {"config.json": b"{}", "pytorch_model.bin": b"w" * 100, "tf_model.h5": b"t" * 1000, "onnx/config.json": b"[ ]"}


@pytest.fixture
def answering(host):
    host.repositories["our/model"] = FILES
    return host.answering


def test_the_size_is_that_of_the_files_still_to_come(answering, tmp_path):
    assert hub.download_size("our/model") == 102
    assert not list(tmp_path.rglob("*.bin"))
    hub.find_folder("our/model", weights=False)
    assert hub.download_size("our/model") == 100
    folder, commit = hub.find_folder("our/model")
    assert (hub.download_size("our/model"), hub.download_size(str(folder)), commit) == (0, 0, COMMIT)
    with pytest.raises(InputError, match="could not be downloaded"):
        hub.download_size("our/typo")


def test_a_silent_hub_is_waited_for_once_and_the_cache_still_serves(answering, monkeypatch):
    cached = hub.find_folder("our/model")
    answering.clear()
    monkeypatch.setattr(network, "PATIENCE", 0.3)
    with pytest.raises(InputError, match="did not answer"):
        hub.find_folder("our/other")
    monkeypatch.setattr(network, "PATIENCE", 30)
    began = time.monotonic()
    assert (hub.find_folder("our/model"), hub.download_size("our/model")) == (cached, 0)
    with pytest.raises(InputError, match="did not answer"):
        hub.download_size("our/other")
    assert time.monotonic() - began < 30


@pytest.mark.parametrize("not_served", ["/tree", "/api/"])
def test_sharded_weights_come_from_a_mirror_that_lists_no_files(host, not_served):
    index = b'{"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}}'
    files = {"config.json": b"{}", "vocab.txt": b"a", "model.safetensors.index.json": index}
    files |= {"model-1.safetensors": b"1", "model-2.safetensors": b"2"}
    host.repositories["our/model"], host.not_served = files | {"pytorch_model.bin": b"unused"}, [not_served]
    assert hub.download_size("our/model") is None
    folder, commit = hub.find_folder("our/model")
    assert ({path.name: path.read_bytes() for path in folder.iterdir()}, commit) == (files, COMMIT)
    assert hub.download_size("our/model") == 0
    with pytest.raises(InputError, match="our/typo"):
        hub.find_folder("our/typo")


def test_what_a_killed_download_left_in_the_hubs_cache_is_removed_once_it_is_idle(answering):
    blobs = hub.find_folder("our/model")[0].parents[1] / "blobs"
    for name in ("old", "new"):
        (blobs / f"{name}.0123abcd.incomplete").touch()
    os.utime(blobs / "old.0123abcd.incomplete", (0, 0))
    hub.find_folder("our/model")
    assert [path.name for path in blobs.glob("*.incomplete")] == ["new.0123abcd.incomplete"]
