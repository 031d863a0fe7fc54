"""Against a stand-in for the hub, on loopback."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants, hf_api

from nlichain.trainables import InputError
from nlichain.trainables.models import hub

COMMIT = "c" * 40
FILES = {"config.json": b"{}", "pytorch_model.bin": b"w" * 100, "tf_model.h5": b"t" * 1000, "onnx/config.json": b"[ ]"}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.answering.wait()
        path = self.path.split("?")[0]
        if "/tree/" in path:
            listed = [{"type": "file", "path": name, "size": len(data), "oid": name} for name, data in FILES.items()]
            body = json.dumps(listed).encode()
        elif path.startswith("/api/"):
            body = json.dumps({"id": "our/model", "sha": COMMIT}).encode()
        else:
            body = FILES[path.split(f"{COMMIT}/")[1]]
        self.send_response(200 if "our/model" in path else 404)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def answering(tmp_path, monkeypatch):
    """Clear it, and the hub accepts connections and says nothing."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.answering, url = threading.Event(), f"http://127.0.0.1:{server.server_port}"
        server.answering.set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(hf_api.api, "endpoint", url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(hub, "_silent_until", 0.0)
        yield server.answering
        server.answering.set()
        server.shutdown()


def test_the_size_is_that_of_the_files_still_to_come(answering, tmp_path):
    assert hub.download_size("our/model") == 102
    assert not list(tmp_path.rglob("*.bin"))
    hub.find_folder("our/model", weights=False)
    assert hub.download_size("our/model") == 100
    folder, commit = hub.find_folder("our/model")
    assert (hub.download_size("our/model"), hub.download_size(str(folder)), commit) == (0, 0, COMMIT)
    with pytest.raises(InputError, match="cannot be fetched"):
        hub.download_size("our/typo")


def test_a_silent_hub_is_waited_for_once_and_the_cache_still_serves(answering, monkeypatch):
    cached = hub.find_folder("our/model")
    answering.clear()
    monkeypatch.setattr(hub, "PATIENCE", 0.3)
    with pytest.raises(InputError, match="did not answer"):
        hub.find_folder("our/other")
    monkeypatch.setattr(hub, "PATIENCE", 30)
    began = time.monotonic()
    assert (hub.find_folder("our/model"), hub.download_size("our/model")) == (cached, 0)
    with pytest.raises(InputError, match="did not answer"):
        hub.download_size("our/other")
    assert time.monotonic() - began < 30
