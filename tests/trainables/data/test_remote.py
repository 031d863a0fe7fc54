"""Data at an address."""

import gzip
import hashlib
import io
import json
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nlichain.search.config.loader import read_study
from nlichain.search.study.data.corpus import read_corpus, read_target
from nlichain.trainables import InputError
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
    rows, stream = (
        [{"premise": each, "hypothesis": "h", "label": at % 2} for at, each in enumerate(premises)],
        io.BytesIO(),
    )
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
def test_a_checksum_is_held_to_and_a_spoilt_copy_is_fetched_again(host, keys):
    host.files["pairs.csv"], given = CSV.replace(b"a,b", b"x,b"), keys(f"{host.url}/pairs.csv")
    with pytest.raises(InputError, match=f"{host.url}/pairs.csv: its SHA-256 is .* says {SUM}"):
        train_of(**given)
    assert kept(host) == []
    host.files["pairs.csv"] = CSV
    train_of(**given)
    next(host.caches.rglob("pairs.csv")).write_bytes(CSV.replace(b"a,b", b"z,b"))
    assert train_of(**given).pairs[0].premise == "a"


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (lambda host, patch: host.files.clear(), "says 404"),
        (lambda host, patch: setattr(host, "withheld", 10), "broke off"),
        (lambda host, patch: host.files.update({"pairs.csv": b"\n<!DOCTYPE html><p>Sign in"}), "is a web page"),
        (lambda host, patch: host.files.update({"pairs.csv": b"\xef\xbb\xbf<!-- a --><html>"}), "is a web page"),
        (lambda host, patch: host.files.update({"pairs.csv": b""}), "an empty file"),
        (lambda host, patch: patch.setattr(remote, "MAX_FILE_BYTES", 10), "larger than the limit"),
        (lambda host, patch: host.stop(), "does not answer"),
    ],
)
def test_an_address_that_fails_is_named_and_nothing_is_kept(host, cli, monkeypatch, fault, said):
    host.files["pairs.csv"] = CSV
    fault(host, monkeypatch)
    status, _, errors = cli("inspect", f"{host.url}/pairs.csv?token=secret")
    assert (status, kept(host)) == (2, [])
    assert re.search(f"{host.url}/pairs.csv: .*{said}", errors) and "secret" not in errors


def test_a_download_that_holds_no_pairs_names_its_address_and_how_to_get_it_anew(host, cli):
    host.files["pairs.csv"] = b'{"error": "expired"}'
    status, _, said = cli("inspect", f"{host.url}/pairs.csv?token=secret")
    assert (status, f"the download of {host.url}/pairs.csv. " in said, "secret" in said) == (2, True, False)
    host.files["pairs.csv"] = CSV
    shutil.rmtree(re.search(r"delete (.*)\.$", said)[1])
    assert cli("inspect", f"{host.url}/pairs.csv?token=secret")[0] == 0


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
    ("keys", "said"),
    [
        ({"train": "https://me:secret@127.0.0.1/a.csv"}, r"belongs in ~/\.netrc"),
        ({"train": "https://me:secret/more@127.0.0.1/a.csv"}, "should be https://"),
        ({"train": Path("https://127.0.0.1/a.csv?sig=secret")}, "should be https://"),
        ({"train": {"file": "https://127.0.0.1/a.csv", "sha256": SUM}, "sha256": SUM}, "Keep one"),
        ({"train": "hf://datasets/our/set"}, "OWNER/NAME@REVISION/FILE"),
        ({"train": "s3://bucket/a.csv"}, "should be https://"),
        ({"train": "a.csv", "sha256": SUM}, "goes with an https://"),
        ({"train": "https://127.0.0.1/a.csv", "sha256": "abc"}, "64 characters"),
        ({"train": ["https://127.0.0.1/a.csv", "https://127.0.0.1/b.csv"], "sha256": SUM}, "for each address"),
    ],
)
def test_what_is_no_usable_address_is_refused_before_any_request(keys, said):
    with pytest.raises(InputError, match=said) as refusal:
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
    rows = [{"premise": f"p{at}", "hypothesis": "h", "label": "ab"[at % 2] if at % 50 else "rare"} for at in range(500)]

    def corpus(limit):
        target = {"train": rows, "dev": 0.2, "test": 0.2, "stratify": True, "limit": limit}
        return read_target(read_study({"target": target, "encoders": ["x"]}).study)

    whole, some, few = corpus(None), corpus(40), corpus(3)
    assert (len(some.train), some.dev, some.test, few.train.labels) == (40, whole.dev, whole.test, ("a", "b", "rare"))
    assert set(few.train.pairs) < set(some.train.pairs) < set(whole.train.pairs)
    with pytest.raises(InputError, match="cannot hold all 3 labels"):
        corpus(2)
