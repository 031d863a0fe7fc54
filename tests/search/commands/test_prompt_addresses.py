"""Which URL and headers a request is sent with. A mock transport in this process replaces every other host."""

import json

import pytest
from llm_server import refusal

from nlichain.search import run_prompts

pytestmark = pytest.mark.usefixtures("here")
AZURE = "https://clinic.example/openai/deployments/mine"


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"private-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private-team\nUser-Agent: private-agent")
    monkeypatch.setenv("OWN_KEY", "own")


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("https://api.openai.com/v1", True),
        ("http://localhost:8000/v1", True),
        ("http://127.0.0.2/v1", True),
        ("http://[::1]:8000/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example.org/v1", False),
        ("https://example.org/api.openai.com/v1", False),
        ("http://127.evil.example/v1", False),
        ("http://localhost.example/v1", False),
    ],
)
def test_what_is_meant_for_openai_goes_only_there_and_to_loopback(asking, elsewhere, url, sent):
    run_prompts(*asking({"endpoint": url}, limit=1))
    (request,) = elsewhere.requests
    private = {value for value in request.headers.values() if "private" in value}
    assert ("Bearer private-API_KEY" in private, "private-ORG_ID" in private, bool(private)) == (sent,) * 3


def test_another_host_gets_the_key_that_the_study_names(asking, elsewhere, cli, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer private")
    model = {"endpoint": "https://llm.example/v1"}
    answer = elsewhere.script
    file, out = asking(model, limit=1)
    assert "OPENAI_API_KEY is not sent there" in cli("check", file)[1]
    for status in (401, 403):
        elsewhere.script = lambda body, status=status: refusal(status, "Who?")
        exit_status, _, stderr = cli("prompt", file, "--out", out)
        assert (exit_status, "Who?" in stderr, "Add `api_key_env`" in stderr) == (2, True, True)
    elsewhere.script = answer
    for name, key in (("OWN_KEY", "own"), ("OPENAI_API_KEY", "private-API_KEY")):
        run_prompts(*asking(model | {"name": name, "api_key_env": name}, limit=1))
        headers = elsewhere.requests[-1].headers
        assert (headers["Authorization"], "OpenAI-Organization" in headers) == (f"Bearer {key}", False)


def test_a_server_reads_a_request_whose_headers_were_rebuilt(asking, server, monkeypatch):
    monkeypatch.setattr("nlichain.trainables.prompting.address.Address.trusted", False)
    assert run_prompts(*asking())["prompting"][0]["accuracy"] == 0.8
    assert (server.keys, server.heads[0][1]["Host"]) == ({"Bearer none"}, f"127.0.0.1:{server.server_port}")


@pytest.mark.parametrize(
    ("url", "key", "asked", "header"),
    [
        (f"{AZURE}?api-version=2024-10-21", "own", f"{AZURE}/chat/completions?api-version=2024-10-21", "own"),
        (f"{AZURE}/chat/completions?api-version=2025-01-01-preview", "own", None, "own"),
        (f"{AZURE}/chat/completions?api-version=preview", "eyJ.token", None, None),
        ("https://clinic.example/openai/v1/", "own", "https://clinic.example/openai/v1/chat/completions", None),
    ],
)
def test_azures_addresses_work(asking, elsewhere, monkeypatch, url, key, asked, header):
    monkeypatch.setenv("OWN_KEY", key)
    run_prompts(*asking({"endpoint": url, "api_key_env": "OWN_KEY"}, limit=1))
    (request,) = elsewhere.requests
    assert (str(request.url), request.headers.get("api-key")) == (asked or url, header)
    assert request.headers["Authorization"] == f"Bearer {key}"


@pytest.mark.parametrize(
    "url",
    [
        f"{AZURE}?api-key=hush",
        f"{AZURE}?api-version=2024-10-21&key=hush",
        f"{AZURE}?api-version=hush",
        f"{AZURE}#hush",
        "https://:hush@llm.example/v1",
        "https://llm.example:hush/v1",
    ],
)
def test_an_address_that_may_hold_a_key_is_refused_and_not_repeated(asking, cli, url):
    status, stdout, stderr = cli("check", asking({"endpoint": url})[0])
    assert (status, "`prompting.models.endpoint`" in stderr, "hush" in stdout + stderr) == (2, True, False)


def test_a_key_that_no_header_can_hold_is_refused(asking, server, cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "“hush”")
    file, out = asking()
    status, _, stderr = cli("prompt", file, "--out", out)
    assert (status, "OPENAI_API_KEY holds" in stderr, "hush" in stderr, server.bodies) == (2, True, False, [])


@pytest.mark.parametrize("model", [{}, {"window": 4096, "api_key_env": "OWN_KEY", "extra_body": {}}])
def test_a_reply_that_an_earlier_release_stored_is_found(asking, elsewhere, model):
    file, out = asking({"endpoint": "https://llm.example/v1/"} | model, limit=1)
    run_prompts(file, out)
    stored = out / "replies/4c/4cd9c51b4ab7c56cb286e1635c5272cf.json"
    assert list(out.glob("replies/*/*")) == [stored]
    reply = {"text": "not contain", "fault": None, "prompt_tokens": 7, "completion_tokens": 2, "seconds": 0.5}
    stored.write_text(written := json.dumps({"format": 1, **reply, "adapted": []}))
    (row,) = run_prompts(file, out)["prompting"]
    assert (row["accuracy"], row["prompt_tokens"], len(elsewhere.requests), stored.read_text()) == (1, 7, 1, written)
