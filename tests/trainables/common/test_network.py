"""Faults of the hub, of web servers and of proxies, all on loopback."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from threading import Event
from types import SimpleNamespace

import pytest
from huggingface_hub import close_session, constants, get_session, hf_api

from nlichain.trainables import InputError
from nlichain.trainables.common import network
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.data.formats.remote import Remote
from nlichain.trainables.models import hub

CSV = b"premise,hypothesis,label\na,b,entailment\n"
ROUTES = {
    "model": lambda url: hub.find_folder("our/model"),
    "size": lambda url: hub.download_size("our/model"),
    "data set": lambda url: Remote("hf://datasets/our/set/a.csv", Downloads.of()).files(),
    "pattern": lambda url: Remote("hf://datasets/our/set/*.csv", Downloads.of()).files(),
    "web": lambda url: Remote(f"{url}/a.csv", Downloads.of()).files(),
}
every_route = pytest.mark.parametrize("download", ROUTES.values(), ids=ROUTES)


@pytest.fixture(autouse=True)
def files(host):
    host.repositories = {"our/model": {"config.json": b"{}", "model.safetensors": b"w"}, "our/set": {"a.csv": CSV}}
    host.files["a.csv"] = CSV


@every_route
@pytest.mark.parametrize("status", [429, 503])
def test_a_passing_fault_of_each_request_is_retried(host, download, status):
    seen = set()

    def fail_once(request):
        is_new = (request.command, request.path) not in seen
        seen.add((request.command, request.path))
        return is_new and request.reply(status)

    host.instead = fail_once
    assert download(host.url)


@every_route
@pytest.mark.parametrize("status", [429, 503])
def test_a_lasting_fault_is_named(host, download, status):
    host.instead = lambda request: request.reply(status)
    with pytest.raises(InputError, match=rf"returned {status} [\w ]+, which is a temporary fault\. Try again later\.$"):
        download(host.url)


def test_a_model_on_this_machine_serves_while_the_hub_has_a_fault(host):
    cached = hub.find_folder("our/model")
    host.instead = lambda request: request.reply(503)
    assert (hub.find_folder("our/model"), hub.download_size("our/model")) == (cached, 0)


@pytest.mark.parametrize(
    "header",
    [
        {"Retry-After": 25},
        {"Retry-After": formatdate(1025, usegmt=True)},
        {"RateLimit": '"api";r=0;t=25'},
    ],
)
def test_the_wait_that_a_server_asks_for_is_kept_to_up_to_a_minute(host, monkeypatch, header):
    waits = []
    clock = SimpleNamespace(sleep=waits.append, time=lambda: 1000, monotonic=time.monotonic)
    monkeypatch.setattr(network, "time", clock)
    host.instead = lambda request: request.reply(429, headers=header)
    with pytest.raises(InputError, match="Try again in 25 seconds"):
        ROUTES["web"](host.url)
    assert waits == [25, 25]


@pytest.mark.parametrize("route", ["model", "size", "data set", "pattern"])
@pytest.mark.parametrize(("status", "code"), [(401, "GatedRepo"), (403, "GatedRepo"), (401, ""), (403, "")])
@pytest.mark.parametrize("refused", ["/resolve/", "/"])
def test_a_gated_repository_asks_for_a_token(host, route, status, code, refused):
    host.instead = lambda request: refused in request.path and request.reply(status, headers={"X-Error-Code": code})
    with pytest.raises(InputError, match=r"gated.*set HF_TOKEN") as refusal:
        ROUTES[route](host.url)
    assert "Check the name" not in str(refusal.value)


@every_route
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_that_wants_a_login_is_named(host, monkeypatch, request, download, scheme):
    url = host.url.replace("http", scheme)
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", host.url)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(hf_api.api, "endpoint", url)
    close_session()  # the hub's client reads the proxy when it is created
    request.addfinalizer(close_session)
    host.instead = lambda request: request.reply(407)
    with pytest.raises(InputError, match=r"the proxy returned 407 Proxy Authentication Required\. .*HTTPS_PROXY"):
        download(url)


def test_half_of_a_file_on_the_hub_is_refused(host):
    host.instead = lambda request: "/resolve/" in request.path and request.reply(206, CSV, {"ETag": "a"})
    with pytest.raises(InputError, match="206 Partial Content in place of the whole file"):
        ROUTES["data set"](host.url)


def test_the_programs_own_requests_to_the_hub_are_left_alone(host):
    host.instead = lambda request: "our/set" in request.path and request.reply(202)
    with network.hub_requests("our/model", None), ThreadPoolExecutor() as pool:
        assert pool.submit(get_session().get, f"{host.url}/our/set/a.csv").result().status_code == 202


def test_downloads_in_overlapping_threads_leave_the_hubs_client_as_it_was(host):
    send = get_session().send
    first_has_ended = Event()

    def second():
        with network.hub_requests("our/model", None):
            first_has_ended.wait()

    with ThreadPoolExecutor() as pool:
        with network.hub_requests("our/model", None):
            call = pool.submit(second)
            time.sleep(0.3)
        first_has_ended.set()
    assert (call.result(), get_session().send) == (None, send)
