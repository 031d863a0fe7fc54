"""A stand-in for the hub and for any web server, on loopback."""

import hashlib
import json
import re
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from huggingface_hub import constants, hf_api

from nlichain.trainables.common import network

COMMIT = "c" * 40


class Handler(BaseHTTPRequestHandler):
    def find(self, path):
        if found := re.fullmatch(r"/api/(?:models|datasets)/([^/]+/[^/]+)(/tree)?.*", path):
            files = self.server.repositories.get(found[1])
            if files is None or any(part in path for part in self.server.not_served):
                return None
            listed = [{"type": "file", "path": name, "size": len(data), "oid": name} for name, data in files.items()]
            return json.dumps(listed if found[2] else {"id": found[1], "sha": COMMIT}).encode()
        if found := re.fullmatch(r"(?:/datasets)?/([^/]+/[^/]+)/resolve/\w+/(.+)", path):
            return self.server.repositories.get(found[1], {}).get(found[2])
        return self.server.files.get(path[1:])

    def do_GET(self):
        self.server.asked.append(self.path)
        self.server.answering.wait()
        if self.server.instead(self):
            return
        body = self.find(unquote(self.path.split("?")[0]))
        self.send_response(404 if body is None else 200)
        body = body or b""
        self.send_header("Content-Length", str(len(body) + self.server.withheld))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_CONNECT = do_GET

    def reply(self, status, body=b"", headers=None, pause=0):
        """Send a response, with `pause` seconds before each byte of its body. Return True, as `instead` must."""
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(OSError):
            for part in [body[at : at + 1] for at in range(len(body))] if pause else [body]:
                time.sleep(pause)
                self.wfile.write(part if self.command == "GET" else b"")
        return True

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.files, self.repositories, self.asked = f"http://127.0.0.1:{self.server_port}", {}, {}, []
        self.not_served = ()  # parts of the API's paths that get 404, as on a mirror
        self.instead = lambda request: False  # it returns True if it has answered the request itself
        self.withheld = 0  # bytes that each reply promises and never sends
        self.answering = threading.Event()  # clear it, and connections are accepted and hear nothing
        self.answering.set()

    def publish(self, name, folder):
        self.repositories[name] = {path.name: path.read_bytes() for path in folder.iterdir()}

    def stop(self):
        self.answering.set()
        self.shutdown()
        self.server_close()


@contextmanager
def serving(caches, monkeypatch):
    server = Server()
    server.caches = caches
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(hf_api.api, "endpoint", server.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(caches / "hub"))
    monkeypatch.setattr(network, "_silent_until", 0.0)
    monkeypatch.setattr(network, "RETRY_WAITS", (0.01,) * 3)
    monkeypatch.setenv("XDG_CACHE_HOME", str(caches))
    try:
        yield server
    finally:
        server.stop()
