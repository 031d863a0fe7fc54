"""Data files at a web or hub address."""

import gzip
import hashlib
import io
import json
import logging
import os
import re
import ssl
import subprocess
import threading
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nlichain.search.config.loader import read_study
from nlichain.search.study.data.corpus import read_corpus, read_target
from nlichain.trainables import InputError
from nlichain.trainables.common import network
from nlichain.trainables.common.network import Unreachable
from nlichain.trainables.data.formats import remote

CSV = b"premise,hypothesis,label\na,b,entailment\nc,d,neutral\n"
SUM = hashlib.sha256(CSV).hexdigest()
EXAMPLES = Path(__file__).parents[3] / "examples"


def train_of(train, **keys):
    study = {"target": {"train": train, "dev": [{"premise": "x", "hypothesis": "y", "label": "neutral"}]} | keys}
    return read_target(read_study(study | {"encoders": ["x"]}).study).train


def kept(host):
    return [path.name for path in (host.caches / "nlichain").rglob("*") if path.is_file() or ".part" in path.name]


def parquet(*premises):
    rows = [{"premise": premise, "hypothesis": "h", "label": index % 2} for index, premise in enumerate(premises)]
    stream = io.BytesIO()
    features = {"label": {"_type": "ClassLabel", "names": ["entailment", "neutral"]}}
    pq.write_table(
        pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": {"features": features}})}), stream
    )
    return stream.getvalue()


def test_a_file_is_fetched_once_and_its_signature_is_not_shown(host):
    host.files["my pairs.csv.gz"] = gzip.compress(CSV)
    for _ in range(2):
        pairs = train_of(f"{host.url}/my%20pairs.csv.gz?signature=secret")
    assert ([pair.premise for pair in pairs.pairs], pairs.source) == (["a", "c"], f"{host.url}/my%20pairs.csv.gz")
    assert len(host.asked) == 1


@pytest.mark.parametrize(
    "keys", [lambda url: {"train": url, "sha256": SUM}, lambda url: {"train": {"file": url, "sha256": SUM.upper()}}]
)
def test_a_checksum_is_enforced_and_a_corrupted_copy_is_fetched_again(host, keys):
    host.files["pairs.csv"] = CSV.replace(b"a,b", b"x,b")
    given = keys(f"{host.url}/pairs.csv")
    with pytest.raises(InputError, match=f"{host.url}/pairs.csv: its SHA-256 is .* expects {SUM}"):
        train_of(**given)
    assert kept(host) == []
    host.files["pairs.csv"] = CSV
    train_of(**given)
    next(host.caches.rglob("pairs.csv")).write_bytes(CSV.replace(b"a,b", b"z,b"))
    assert train_of(**given).pairs[0].premise == "a"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda host, patch: host.files.clear(), "returned 404"),
        (lambda host, patch: setattr(host, "withheld", 10), "was interrupted"),
        (lambda host, patch: host.files.update({"pairs.csv": b"\n<!DOCTYPE html><p>Sign in"}), "is a web page"),
        (lambda host, patch: host.files.update({"pairs.csv": b"\xef\xbb\xbf<!-- a --><html>"}), "is a web page"),
        (lambda host, patch: host.files.update({"pairs.csv": b""}), "an empty file"),
        (lambda host, patch: patch.setattr(remote, "MAX_FILE_BYTES", 10), "larger than the limit"),
        (lambda host, patch: host.stop(), "does not answer"),
    ],
)
def test_an_address_that_fails_is_named_and_nothing_is_kept(host, cli, monkeypatch, fault, message):
    host.files["pairs.csv"] = CSV
    fault(host, monkeypatch)
    status, _, errors = cli("inspect", f"{host.url}/pairs.csv?token=secret")
    assert (status, kept(host)) == (2, [])
    assert re.search(f"{host.url}/pairs.csv: .*{message}", errors) and "secret" not in errors


@contextmanager
def web_server(redirect_to=None, tls=None):
    """Serve `CSV`, or a redirect, on loopback. Yield the port and a list of each request's (path, Authorization)."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append((self.path, self.headers["Authorization"]))
            self.send_response(302 if redirect_to else 200)
            self.send_header("Location", redirect_to or "")
            self.end_headers()
            self.wfile.write(CSV)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port, received
        finally:
            server.shutdown()


@pytest.fixture
def environment(host, monkeypatch, tmp_path):
    """Clear the machine's proxies, CA bundles and logins. Return a function that sets an environment variable."""
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    return monkeypatch.setenv


@pytest.mark.parametrize("second_login", [None, "second:two"])
def test_after_a_redirect_each_host_gets_only_its_own_login(environment, tmp_path, second_login):
    second_entry = "machine 127.0.0.1 login second password two" if second_login else ""
    (tmp_path / "netrc").write_text(f"machine localhost login first password one\n{second_entry}")
    with web_server() as (port, second), web_server(f"http://127.0.0.1:{port}/b.csv") as (first_port, first):
        assert len(train_of(f"http://localhost:{first_port}/a.csv")) == 2
    assert first == [("/a.csv", f"Basic {b64encode(b'first:one').decode()}")]
    assert second == [("/b.csv", f"Basic {b64encode(b'second:two').decode()}" if second_login else None)]


def test_endless_redirects_are_refused(environment):
    with web_server("/a.csv") as (port, received), pytest.raises(InputError, match="TooManyRedirects"):
        train_of(f"http://127.0.0.1:{port}/a.csv")
    assert len(received) == 31


def test_the_proxy_of_the_environment_is_used_unless_the_host_is_excepted(environment, host):
    host.files["b.csv"] = CSV
    with web_server() as (port, received):
        environment("HTTP_PROXY", f"http://127.0.0.1:{port}")
        train_of(f"{host.url}/a.csv")
        environment("NO_PROXY", "127.0.0.1")
        train_of(f"{host.url}/b.csv")
    assert (received, host.asked) == ([(f"{host.url}/a.csv", None)], ["/b.csv"])


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_a_private_certificate_is_trusted_only_through_the_ca_bundle(environment, tmp_path, variable):
    certificate = tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", tmp_path / "key", "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, tmp_path / "key")
    with web_server(tls=tls) as (port, _):
        with pytest.raises(InputError, match=r"certificate is not trusted.*REQUESTS_CA_BUNDLE"):
            train_of(f"https://127.0.0.1:{port}/a.csv")
        environment(variable, str(tmp_path / "missing.pem"))
        with pytest.raises(InputError, match=f"cannot be loaded.*{variable}"):
            train_of(f"https://127.0.0.1:{port}/a.csv")
        environment(variable, str(certificate))
        assert len(train_of(f"https://127.0.0.1:{port}/a.csv")) == 2


def test_a_server_that_stalls_is_unreachable(host, monkeypatch):
    monkeypatch.setattr(network, "STALL_SECONDS", 0.2)
    host.answering.clear()
    with pytest.raises(Unreachable, match="does not answer"):
        train_of(f"{host.url}/a.csv")


def test_a_signature_is_not_logged(host, caplog):
    host.files["a.csv"] = CSV
    with caplog.at_level(logging.INFO, "httpx2"):
        train_of(f"{host.url}/a.csv?signature=secret")
    assert "secret" not in caplog.text


@pytest.mark.parametrize("pattern", ["data/train-*.csv", "*/train-*.csv", "data/**/*.csv", "*.csv"])
def test_a_pattern_on_the_hub_matches_what_it_would_on_disk(host, tmp_path, pattern):
    names = ["top.csv", "data/train-0.csv", "data/train-1.csv", "data/train-old/train-2.csv"]
    host.repositories["our/set"] = {name: CSV.replace(b"a,b", f"{name},b".encode()) for name in names}
    for name, content in host.repositories["our/set"].items():
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name).write_bytes(content)
    assert train_of(f"hf://datasets/our/set/{pattern}").pairs == train_of(f"{tmp_path}/set/{pattern}").pairs


def test_the_hubs_files_and_patterns_keep_their_order_and_class_names(host):
    shards = {"data/train-10.parquet": parquet("c", "d"), "data/train-9.parquet": parquet("a", "b")}
    host.repositories["our/set"] = shards | {"data/test-0.parquet": parquet("t", "u")}
    pairs = train_of("hf://datasets/our/set@v1/data/train-*.parquet")
    assert ([pair.premise for pair in pairs.pairs], pairs.labels) == (list("abcd"), ("entailment", "neutral"))
    assert len(train_of("hf://datasets/our/set@v1/data/test-0.parquet")) == 2
    assert any("/v1" in path for path in host.asked)
    before = kept(host)
    for wrong in ("our/set/data/dev-0.parquet", "our/set/dev-*", "our/typo/a.csv"):
        with pytest.raises(InputError, match=re.escape(f"hf://datasets/{wrong}: ")):
            train_of(f"hf://datasets/{wrong}")
    assert kept(host) == before
    host.stop()
    assert train_of("hf://datasets/our/set@v1/data/train-*.parquet") == pairs


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"train": "https://me:secret@127.0.0.1/a.csv"}, r"belongs in ~/\.netrc"),
        ({"train": "https://me:secret/more@127.0.0.1/a.csv"}, "should be https://"),
        ({"train": Path("https://127.0.0.1/a.csv?sig=secret")}, "should be https://"),
        ({"train": {"file": "https://127.0.0.1/a.csv", "sha256": SUM}, "sha256": SUM}, "is set twice"),
        ({"train": "hf://datasets/our/set"}, "OWNER/NAME@REVISION/FILE"),
        ({"train": "s3://bucket/a.csv"}, "should be https://"),
        ({"train": "a.csv", "sha256": SUM}, "applies only to an https://"),
        ({"train": "https://127.0.0.1/a.csv", "sha256": "abc"}, "64 characters"),
        ({"train": ["https://127.0.0.1/a.csv", "https://127.0.0.1/b.csv"], "sha256": SUM}, "for each address"),
    ],
)
def test_an_unusable_address_is_refused_before_any_request(keys, message):
    with pytest.raises(InputError, match=message) as refusal:
        train_of(**keys)
    assert "secret" not in str(refusal.value)


def test_the_sick_example_reads_the_real_files_by_their_checksums(host, data, tmp_path):
    text = (EXAMPLES / "sick.yaml").read_text()
    host.files = {path.name: path.read_bytes() for path in (data / "sick").glob("SICK_*")}
    for repository, name in re.findall(r"hf://datasets/(\S+)@[0-9a-f]{40}/(\S+)", text):
        host.repositories.setdefault(repository, {})[name] = parquet(name, "b")
    (tmp_path / "sick.yaml").write_text(re.sub(r"https://\S+/[0-9a-f]{8,}/\S+/", f"{host.url}/", text))
    corpus = read_corpus(read_study(tmp_path / "sick.yaml").study)
    assert [len(pairs) for pairs in (*corpus.splits.values(), *corpus.intermediates.values())] == [
        1000,
        500,
        4927,
        2,
        4,
    ]
    assert corpus.train.label_counts == {"contradiction": 148, "entailment": 289, "neutral": 563}  # as of all 4,500


def test_a_limit_leaves_dev_and_test_alone_and_keeps_a_rare_label():
    rows = [{"premise": f"p{n}", "hypothesis": "h", "label": "ab"[n % 2] if n % 50 else "rare"} for n in range(500)]

    def corpus(limit):
        target = {"train": rows, "dev": 0.2, "test": 0.2, "stratify": True, "limit": limit}
        return read_target(read_study({"target": target, "encoders": ["x"]}).study)

    whole, some, few = corpus(None), corpus(40), corpus(3)
    assert (len(some.train), some.dev, some.test, few.train.labels) == (40, whole.dev, whole.test, ("a", "b", "rare"))
    assert set(few.train.pairs) < set(some.train.pairs) < set(whole.train.pairs)
    with pytest.raises(InputError, match="cannot include all 3 labels"):
        corpus(2)
