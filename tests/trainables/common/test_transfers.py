"""Transfers to and from moto's S3 server, through a relay on loopback that drops connections."""

import os
import select
import socket
import socketserver
import struct
import threading
from contextlib import suppress

import numpy as np
import pytest

from nlichain.trainables.common import transfers
from nlichain.trainables.common.errors import StoreError
from nlichain.trainables.common.store import Store

LARGE = np.random.default_rng(0).bytes(51 * 2**20)  # above s3fs's 50 MiB


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.target) as upstream, suppress(OSError):
            other, passed = {upstream: self.request, self.request: upstream}, 0
            while data := (source := select.select(list(other), [], [])[0][0]).recv(2**16):
                passed += len(data)
                if passed > 2**20 and (cut := next(self.server.cuts, None)):
                    if cut == "reset":
                        self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                        self.request.close()
                    return
                other[source].sendall(data)


@pytest.fixture
def relay(bucket, monkeypatch):
    """Yield the relay. Each item of its `cuts`, "close" or "reset", ends one connection after 1 MiB."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads, server.cuts = True, iter(())
        server.target = "127.0.0.1", int(os.environ["AWS_ENDPOINT_URL"].rsplit(":", 1)[1])
        monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.server_address))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_large_file_survives_dropped_downloads(bucket, relay):
    store = Store(bucket)
    store.commit("a", {"file": LARGE})
    (name,) = set(store.sizes("a")) - {"a/entry.json"}
    for read in (lambda: store.load("a")["file"], lambda: store.read(name)):
        relay.cuts = iter(["close", "reset"])
        assert (read() == LARGE, list(relay.cuts)) == (True, [])


def test_a_file_of_many_parts_survives_a_dropped_upload(bucket, relay, monkeypatch):
    monkeypatch.setattr(transfers, "PARTS_AT_ONCE", 2)
    store, data, relay.cuts = Store(bucket), LARGE[: 2 * transfers.PART_BYTES + 1], iter(["reset"])
    assert store.commit("a", {"file": [memoryview(data)]})
    assert list(relay.cuts) == []
    with store.opened("a") as files:
        assert (files["file"].read() == data) is True


def test_a_download_that_always_drops_is_the_stores_fault_and_no_damage(bucket, relay):
    store = Store(bucket)
    store.commit("a", {"file": LARGE[: 2**21]})
    store.fs.retries, relay.cuts = 2, iter(["close"] * 100)
    with pytest.raises(StoreError, match=f"Cannot read {bucket}/a/"):
        store.intact("a")
