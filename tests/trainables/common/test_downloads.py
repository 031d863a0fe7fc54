"""What enters the cache of downloads, and what leaves it."""

import gzip
import hashlib
import io
import json
import shutil
import zlib
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

import nlichain
from nlichain.trainables import InputError
from nlichain.trainables.common import downloads, drafts
from nlichain.trainables.common.downloads import READ_MARKER, Downloads
from nlichain.trainables.data.formats.remote import Remote
from nlichain.trainables.data.reading.reader import read_pairs

FRAME = pd.DataFrame({"id": range(500), "premise": [f"p {n**7}" for n in range(500)], "hypothesis": "h", "label": "a"})
CSV = FRAME.to_csv(index=False).encode()
HALF = CSV[: CSV.index(b"\n", len(CSV) // 2) + 1]
PACKED = gzip.compress(CSV)
GZIP = {"Content-Encoding": "gzip"}


def read(address, sha256=None):
    return read_pairs(Remote(address, Downloads.of(), sha256))


def kept(host):
    return [path for path in (host.caches / "nlichain").rglob("*") if path.is_file()]


def saved(write):
    stream = io.BytesIO()
    write(stream, index=False)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((206, HALF, {"Content-Range": f"bytes 0-{len(HALF) - 1}/{len(CSV)}"}), "206 Partial Content in place of"),
        ((200, HALF, {"Content-Range": f"bytes 0-{len(HALF) - 1}/{len(CSV)}"}), "returned a part in place of"),
        ((206, HALF), "206 Partial Content"),
        ((202, HALF), "202 Accepted"),
        ((304, b""), "304 Not Modified"),
        ((200, PACKED[:1500], GZIP), "was interrupted"),
        ((200, zlib.compress(CSV)[:1500], {"Content-Encoding": "deflate"}), "was interrupted"),
        ((200, PACKED[:1500]), "cannot be read"),
        ((200, b"<form>Sign in</form>"), "requests the file again"),
        ((200, b'{"error": "expired"}'), "requests the file again"),
        ((200, b"premise,hypothesis,label\n"), "holds no pairs"),
    ],
)
def test_a_response_that_is_not_the_file_is_not_kept(host, cli, reply, message):
    host.files["pairs.csv"] = CSV
    host.instead = lambda request: len(host.asked) == 1 and request.reply(*reply)
    status, _, said = cli("inspect", f"{host.url}/pairs.csv?token=secret", "--json")
    assert (status, kept(host)) == (2, [])
    assert message in said and f"{host.url}/pairs.csv" in said and "secret" not in said and ".part" not in said
    assert json.loads(cli("inspect", f"{host.url}/pairs.csv?token=secret", "--json")[1])["pairs"] == 500


@pytest.mark.parametrize(
    ("name", "reply", "file"),
    [
        ("a.csv.gz", (200, PACKED, GZIP), PACKED),
        ("a.csv.gz", (200, gzip.compress(PACKED), GZIP), PACKED),
        ("a.csv.gz", (200, CSV), CSV),
        ("a.csv", (200, PACKED, GZIP), CSV),
        ("a.csv", (200, gzip.compress(HALF) + gzip.compress(CSV[len(HALF) :]), GZIP), CSV),
        ("a.csv", (200, zlib.compress(CSV), {"Content-Encoding": "deflate"}), CSV),
        ("a.csv", (206, CSV, {"Content-Range": f"bytes 0-{len(CSV) - 1}/{len(CSV)}"}), CSV),
        ("get", (200, PACKED, GZIP | {"Content-Disposition": "attachment; filename*=UTF-8''%C3%A9.csv.gz"}), PACKED),
    ],
    ids=range(8),
)
def test_a_compressed_response_has_the_checksum_of_the_file(host, name, reply, file):
    host.instead = lambda request: request.reply(*reply)
    assert len(read(f"{host.url}/{name}", hashlib.sha256(file).hexdigest())) == 500


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize(("suffix", "write"), [("parquet", FRAME.to_parquet), ("xlsx", FRAME.to_excel)])
def test_an_address_without_a_suffix_is_read_in_its_format(host, suffix, write, is_named):
    headers = {"Content-Disposition": f'attachment; filename="../../set.{suffix}"'} if is_named else {}
    host.instead = lambda request: request.reply(200, saved(write), headers)
    assert len(read(f"{host.url}/download.php?id=7")) == 500
    assert [path.parent.name for path in host.caches.rglob(f"*.{suffix}")] == ["files"]


def test_every_file_of_a_failed_command_is_requested_again(host, cli, study):
    target = {"train": f"{host.url}/a.csv", "test": "hf://datasets/our/set/b.csv", "test_labels": f"{host.url}/c.csv"}
    file = study(target=target | {"dev": 0.2}, intermediates={}, chains=[[]])
    train = CSV.replace(b"1,h,a", b"1,h,b")
    contents = [b"Please sign in"] * 3
    for index, mended in enumerate([train, CSV, FRAME[["id", "label"]].to_csv(index=False).encode()]):
        host.files = {"a.csv": contents[0], "c.csv": contents[2]}
        host.repositories["our/set"] = {"b.csv": contents[1]}
        status, _, said = cli("check", file)
        assert status == 2 and list(target.values())[index] in said.splitlines()[-1]
        contents[index] = mended
    host.files["c.csv"] = contents[2]
    assert cli("check", file)[0] == 0
    host.stop()
    assert cli("check", file)[0] == 0


def test_a_file_of_questions_is_kept_once_it_is_converted(host, cli, tmp_path):
    arguments = ["convert-qa", f"{host.url}/qa.json", "--out", tmp_path / "pairs.jsonl"]
    host.files["qa.json"] = b'{"error": "expired"}'
    status, _, said = cli(*arguments)
    assert (status, f"{host.url}/qa.json: " in said, kept(host)) == (2, True, [])
    question = {"id": "1", "question": "Is there fever?", "answers": [{"text": "fever", "answer_start": 9}]}
    paragraph = {"context": "There is fever. There is no rash.", "qas": [question]}
    host.files["qa.json"] = json.dumps({"data": [{"paragraphs": [paragraph]}]}).encode()
    assert (cli(*arguments)[0], cli(*arguments)[0], len(host.asked)) == (0, 0, 2)


@pytest.mark.parametrize("was_marked_as_read", [True, False])
@pytest.mark.parametrize("typo", [("--column", "premise=typo"), ("--where", "typo=1"), ("--where", "label=typo")])
def test_a_wrong_option_does_not_lose_a_kept_download(host, cli, typo, was_marked_as_read):
    host.files["a.csv"] = CSV
    read(f"{host.url}/a.csv")
    if not was_marked_as_read:  # as in a cache of an earlier release
        next(host.caches.rglob(READ_MARKER)).unlink()
    assert cli("inspect", f"{host.url}/a.csv", *typo)[0] == 2
    assert (len(read(f"{host.url}/a.csv")), len(host.asked)) == (500, 1)


def test_a_bad_download_that_an_earlier_release_kept_is_replaced(host):
    remote = Remote(f"{host.url}/a.csv", Downloads.of())
    remote.downloads.stage(remote.cache_key, lambda folder: (folder / "a.csv").write_text("Please sign in"))
    remote.downloads.keep(remote.cache_key)
    for _ in range(2):  # the second attempt gets a 404
        with pytest.raises(InputError, match="next command requests the file again"):
            read(remote.address)
    host.files["a.csv"] = CSV
    assert (len(read(remote.address)), len(read(remote.address)), len(host.asked)) == (500, 500, 2)


def test_each_file_of_a_command_is_requested_once(host, cli, named, tmp_path):
    host.files = dict.fromkeys(["a.csv", "b.csv", "c.csv"], CSV.replace(b"1,h,a", b"1,h,b"))
    flags = ["--test", f"{host.url}/b.csv", "--intermediate", f"{host.url}/c.csv", "--folds", 0]
    assert cli("check", f"{host.url}/a.csv", *flags)[0] == 0
    assert (host.asked, len(list(host.caches.rglob(READ_MARKER)))) == (["/a.csv", "/b.csv", "/c.csv"], 3)


def test_two_commands_may_keep_the_same_download_at_the_same_moment(host, monkeypatch):
    def publish_second(draft, final):
        monkeypatch.setattr(downloads, "publish", drafts.publish)
        read(f"{host.url}/a.csv")
        drafts.publish(draft, final)

    host.files["a.csv"] = CSV
    monkeypatch.setattr(downloads, "publish", publish_second)
    assert (len(read(f"{host.url}/a.csv")), len(read(f"{host.url}/a.csv")), len(host.asked)) == (500, 500, 2)
    assert not list(host.caches.rglob("*.part"))


@pytest.mark.filterwarnings("ignore:.*many tokens are unknown")
@pytest.mark.parametrize("route", ["command", "python"])
def test_a_file_to_predict_is_kept_once_it_is_read(host, cli, tmp_path, route):
    model = shutil.copytree(Path(__file__).parents[2] / "fixtures/format-5/export", tmp_path / "model")

    def predicts():
        if route == "command":
            return cli("predict", model, f"{host.url}/a.csv", "--out", tmp_path / "out.csv")[0] == 0
        with suppress(InputError):
            return len(nlichain.load(model).predict(f"{host.url}/a.csv")) == 2
        return False

    host.files["a.csv"] = b"Please sign in"
    assert (predicts(), kept(host)) == (False, [])
    host.files["a.csv"] = b"premise,hypothesis\na,b\nc,d\n"
    assert (predicts(), predicts(), len(host.asked)) == (True, True, 2)


@pytest.mark.parametrize("columns", [["id", "label"], list(FRAME)])
def test_the_labels_for_a_comparison_may_be_at_an_address(host, cli, tmp_path, columns):
    labelled = FRAME.assign(label=["a", "b"] * 250)
    labelled[["id", "label"]].to_csv(tmp_path / "a.csv", index=False)
    arguments = ["compare", tmp_path / "a.csv", tmp_path / "a.csv", "--labels", f"{host.url}/true.csv"]
    host.files["true.csv"] = b"Please sign in"
    status, _, said = cli(*arguments)
    assert (status, f"{host.url}/true.csv" in said, kept(host)) == (2, True, [])
    host.files["true.csv"] = labelled[columns].to_csv(index=False).encode()
    assert (cli(*arguments)[0], cli(*arguments)[0], len(host.asked)) == (0, 0, 2)


@pytest.mark.parametrize("split", ["train", "test"])
def test_fetch_does_not_read_the_rows_that_a_study_leaves_out(host, cli, study, tmp_path, split):
    other_task = FRAME.assign(task="qa", label=FRAME["premise"])
    host.files["a.csv"] = pd.concat([FRAME.assign(task="nli"), other_task]).to_csv(index=False).encode()
    file = study(target={split: {"file": f"{host.url}/a.csv", "where": {"task": "nli"}}})
    for _ in range(2):
        status, _, said = cli("fetch", file, "--cache", tmp_path / "cache")
        assert (status, "Warning" in said, len(host.asked)) == (0, False, 1)
