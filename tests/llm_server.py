"""A scripted OpenAI-compatible server on loopback, and a study that prompts it."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx2
import openai
import pytest

from nlichain.trainables.prompting import endpoint

USAGE = {"prompt_tokens": 100, "completion_tokens": 2}
COST = (100 * 2.5 + 2 * 10) / 1e6


def completion(text, finish="stop", usage=USAGE, **message):
    return 200, {
        "choices": [{"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}],
        "usage": usage,
    }


def refusal(status, message="", headers=None, **error):
    return status, {"error": {"message": message, **error}}, headers or {}


def number(body):
    return int(re.findall(r"Sentence: note (\d+)", body["messages"][0]["content"])[-1])


def oracle(body):
    """Return the correct answer, except for every fifth pair, which gets the wrong label."""
    words = (
        ("contain", "not contain")
        if '"contain"' in body["messages"][0]["content"]
        else ("entailment", "not entailment")
    )
    return completion(f"Because. Answer: {words[(number(body) % 2) ^ (number(body) % 5 == 0)]}")


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            served.bodies.append(body)
            served.heads.append((self.path, self.headers))
            served.keys.add(self.headers["Authorization"])
            if (reply := served.script(body)) is None:
                return self.connection.close()
            self.send_response(reply[0])
            for header in ({"Content-Type": "application/json"} | (reply[2] if len(reply) > 2 else {})).items():
                self.send_header(*header)
            self.end_headers()
            return self.wfile.write(json.dumps(reply[1]).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.bodies = []
        served.keys = set()
        served.script = oracle
        served.handle_error = lambda *_: None
        served.heads = []
        threading.Thread(target=served.serve_forever, args=(0.02,), daemon=True).start()
        yield served
        served.shutdown()


@pytest.fixture
def asking(study, server, tmp_path, monkeypatch):
    monkeypatch.setattr(endpoint, "FIRST_WAIT", 0.01)
    for name, numbers in {"train": range(100, 140), "dev": range(200, 210), "test": range(20)}.items():
        pairs = [
            {
                "premise": f"note {n}",
                "hypothesis": "What is seen?",
                "label": "not_" * (n % 2) + "entailment",
                "rouge1": n % 10 / 20,
            }
            for n in numbers
        ]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, pairs)))

    def write(model=None, **changes):
        defaults = {
            "name": "scripted",
            "endpoint": f"http://127.0.0.1:{server.server_port}/v1",
            "price_per_million": {"prompt": 2.5, "completion": 10},
        }
        one_way = {
            "models": [defaults | (model or {})],
            "shots": [0],
            "chain_of_thought": [False],
            "aligned_answers": [True],
            "repeats": 1,
        }
        return study(
            chains=[[]], prompting=one_way | changes, curve={"sizes": [10, "all"], "seeds": 2, "min_steps": 5}
        ), tmp_path / "out"

    return write


@pytest.fixture
def elsewhere(monkeypatch):
    """Answer the requests to every host within this process, so that no name is looked up and no socket is opened."""

    def answer(request):
        served.requests.append(request)
        status, body, *_ = served.script(json.loads(request.content))
        return httpx2.Response(status, json=body)

    served = SimpleNamespace(requests=[], script=lambda body: completion("contain"))
    client = openai.DefaultHttpxClient
    offline = {"transport": httpx2.MockTransport(answer), "trust_env": False}
    monkeypatch.setattr(openai, "DefaultHttpxClient", lambda **settings: client(**settings | offline))
    return served
