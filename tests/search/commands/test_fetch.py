"""`fetch`, and a machine without a network."""

import gc
import math
import os
import shlex
import shutil
import time
from pathlib import Path

import pytest
from kit import summary_of

from nlichain.search.config import presets
from nlichain.search.config.loader import read_study
from nlichain.search.study.data.corpus import read_corpus
from nlichain.search.tuning.artifacts import ArtifactCache
from nlichain.trainables.common import network


@pytest.fixture
def remote(host, study, encoder, tmp_path, monkeypatch):
    """A study whose encoder, training pairs and intermediate set are all elsewhere."""
    monkeypatch.chdir(tmp_path)
    file = study(
        target={"train": f"{host.url}/train.jsonl"},
        intermediates={"first": {"train": "hf://datasets/our/set@v1/first.jsonl"}},
        encoders=["our/model"],
        search={"trials": 2},
    )
    host.publish("our/model", encoder)
    host.files["train.jsonl"] = (tmp_path / "train.jsonl").read_bytes()
    host.repositories["our/set"] = {"first.jsonl": (tmp_path / "first.jsonl").read_bytes()}
    return file


def command_in(message):
    return next(shlex.split(line)[1:] for line in message.splitlines() if line.startswith("  nlichain fetch"))


def test_a_copied_cache_serves_every_command_and_no_host_is_asked(remote, host, here, cli, tmp_path):
    assert cli("run", remote, "--out", "online")[0] == 0
    (tmp_path / "dev.jsonl").rename("patients")  # they stay in the hospital
    assert cli("fetch", remote, "--cache", "fetched")[0] == 0
    (tmp_path / "patients").rename("dev.jsonl")
    assert not any(path.is_symlink() for path in (tmp_path / "fetched").rglob("*"))
    shutil.move("fetched", "the copy")
    shutil.rmtree(host.caches)
    host.asked.clear()
    assert cli("fetch", remote, "--cache", "the copy")[0] == 0
    for command in ("check", "run", "check"):
        status, _, said = cli(command, remote, "--out", "out", "--cache", "the copy")
        assert status == 0, said
    status, _, said = cli("export", "out", "--out", "model", "--no-log")
    assert status == 0 and "cannot be read again" not in said
    assert cli("predict", "model", "test.jsonl", "--out", "new.csv")[0] == 0
    assert summary_of(tmp_path / "out")["trials"] == summary_of(tmp_path / "online")["trials"]
    assert "cannot be read again" in cli("report", "online")[2]  # whose downloads are gone
    assert host.asked == []


def test_a_study_keeps_to_its_fetched_cache_without_the_flag(remote, host, here, cli, tmp_path):
    assert cli("fetch", remote, "--cache", "cache")[0] == cli("run", remote, "--out", "out", "--cache", "cache")[0] == 0
    shutil.rmtree(host.caches)
    host.asked.clear()
    remote.write_text(remote.read_text().replace('"trials": 2', '"trials": 3'))
    for command in ("run", "check", "run"):
        assert cli(command, remote, "--out", "out")[0] == 0
    assert cli("predict", "out", f"{host.url}/train.jsonl", "--out", "new.csv")[0] == 0
    assert (host.asked, len(summary_of(tmp_path / "out")["trials"])) == ([], 3)
    remote.write_text(remote.read_text().replace('"target": {', '"target": {"limit": 20, '))
    assert f"with --cache {tmp_path}/cache it reuses" in cli("check", remote, "--out", "out")[2]
    assert "is a study folder" in cli("fetch", "out", "--cache", "cache")[2]


def test_the_command_for_a_signed_address_leaves_the_signature_out(host, cli):
    host.stop()
    status, _, said = cli("check", f"{host.url}/a.csv?sig=secret")
    assert (status, command_in(said)[1], "secret" in said) == (2, f"{host.url}/a.csv?THE-SAME-QUERY", False)


def test_a_stored_cache_and_its_study_open_as_they_are(here, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[2] / "fixtures/fetched", tmp_path / "old"))
    before = summary_of(Path("out"))
    assert cli("export", "out", "--out", "model", "--no-log")[0] == 0
    assert cli("run", "study.yaml", "--out", "out", "--cache", "cache")[0] == 0
    assert (here, summary_of(Path("out"))["ensemble"]) == ([], before["ensemble"])
    assert cli("run", "study.yaml", "--out", "new", "--cache", "cache")[0] == 0  # its server no longer exists


def test_without_a_network_all_that_is_missing_is_listed_with_the_command(remote, host, cli, tmp_path):
    host.stop()
    status, _, said = cli("run", remote, "--out", "out")
    assert (status, (tmp_path / "out").exists()) == (2, False)
    for name in (f"{host.url}/train.jsonl", "hf://datasets/our/set@v1/first.jsonl", "the model our/model"):
        assert f"\n  {name}" in said
    assert command_in(said) == ["fetch", str(remote), "--cache", "cache"]


def test_a_copy_that_was_cut_short_is_repaired_by_the_command_that_it_names(remote, host, cli, tmp_path):
    cli("fetch", remote, "--cache", "my cache")
    next((tmp_path / "my cache").rglob("*.safetensors")).write_bytes(b"half")
    host.asked.clear()
    status, _, said = cli("check", remote, "--cache", "my cache")
    assert (status, host.asked) == (2, [])
    assert "the model our/model" in said and "train.jsonl" not in said
    assert cli(*command_in(said))[0] == 0
    assert cli("check", remote, "--cache", "my cache")[0] == 0


def test_check_takes_an_offline_study_that_run_would_resume(remote, study, host, here, cli):
    file = study(encoders=["our/model"], search={"trials": 2})
    assert cli("run", file, "--out", "out")[0] == 0
    host.stop()
    shutil.rmtree(host.caches)
    file = study(encoders=["our/model"], search={"trials": 3}, prompting={"models": ["our/generator"]})
    status, printed, said = cli("check", file, "--out", "out")
    assert status == 0 and "for what is left" in printed and "`nlichain prompt` cannot run here" in printed, said
    status, _, said = cli("prompt", file, "--out", "out")
    assert (status, "the model our/generator" in said, "our/model" in said) == (2, True, False)
    assert cli("run", file, "--out", "out")[0] == 0


def test_a_file_of_pairs_needs_only_its_preset_fetched(remote, host, encoder, here, cli):
    names = presets.encoders_of_plans()[::-1]
    assert cli("fetch", "--cache", "cache")[0] == 2  # none of them is there
    host.publish(names[0], encoder)
    status, _, said = cli("fetch", "not-here.csv", "--cache", "cache")
    assert status == 0 and f"Warning: The optional encoder {names[1]} was skipped" in said
    host.asked.clear()
    assert cli("run", "first.jsonl", "--out", "out", "--cache", "cache", "--folds", 0)[0] == 0
    status, _, said = cli("check", f"{host.url}/train.jsonl", "--cache", "cache", "--preset", "fast")
    assert (status, host.asked) == (2, [])
    assert cli(*command_in(said))[0] == 0
    assert cli("check", f"{host.url}/train.jsonl", "--cache", "cache", "--folds", 0)[0] == 0


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["study.yaml", "--cache", "s3://bucket/cache"], "only write to a local folder"),
        (["study.yml", "--cache", "cache"], "no such file"),
        (["study", "--cache", "cache"], "no such study file"),
        (["study.yaml", "--cache", "cache", "--preset", "fast"], "is a study file"),
        (["study.yaml", "--cache", "train.jsonl"], "not a writable folder"),
    ],
)
def test_a_wrong_argument_fetches_nothing(remote, host, cli, tmp_path, arguments, said):
    status, _, errors = cli("fetch", *arguments)
    assert (status, said in errors, host.asked, (tmp_path / "cache").exists()) == (2, True, [], False)


def test_a_mirror_that_lists_no_files_serves_check_run_and_fetch(host, study, encoder, here, cli, tmp_path):
    host.publish("our/model", encoder)
    host.not_served = ["/tree"]
    file = study(encoders=["our/model"], chains=[[]], search={"trials": 1})
    for arguments in (["check"], ["run", "--out", tmp_path / "out"], ["fetch", "--cache", tmp_path / "fetched"]):
        shutil.rmtree(host.caches, ignore_errors=True)
        status, _, said = cli(arguments[0], file, *arguments[1:])
        assert status == 0, said
    assert summary_of(tmp_path / "out")["trials"][0]["status"] == "finished"
    fetched = tmp_path / "fetched/downloads/models/our--model/files"
    assert {path.name for path in fetched.iterdir()} == {path.name for path in encoder.iterdir()}


def test_fetch_keeps_only_what_it_can_read(remote, host, cli, tmp_path):
    pairs = host.files["train.jsonl"]
    for source in (remote, f"{host.url}/train.jsonl"):
        host.files["train.jsonl"] = b'{"error": "expired", "code": 401}'
        status, _, said = cli("fetch", source, "--cache", "cache")
        assert (status, f"{host.url}/train.jsonl" in said, list(tmp_path.glob("cache/**/*.jsonl"))) == (2, True, [])
    host.files["train.jsonl"] = pairs
    assert cli("fetch", remote, "--cache", "cache")[0] == 0
    text = remote.read_text()
    remote.write_text(text.replace('"target": {', '"target": {"columns": {"premise": "typo"}, '))
    host.stop()
    assert cli("check", remote, "--cache", "cache")[0] == 2
    cli("fetch", remote, "--cache", "cache")
    remote.write_text(text)
    assert cli("fetch", remote, "--cache", "cache")[0] == cli("check", remote, "--cache", "cache")[0] == 0


def test_fetch_keeps_a_table_with_unknown_columns_and_a_label_file(remote, host, encoder, study, cli):
    host.publish(presets.preset("fast")["encoders"][0]["name"], encoder)
    host.files |= {"own.csv": b"x,y,z\na,b,neutral\nc,d,neutral\n", "labels.csv": b"id,label\n1,neutral\n"}
    for n_requests in (1, 2):
        status, _, said = cli("fetch", f"{host.url}/own.csv", "--preset", "fast", "--cache", "cache")
        assert (status, "own.csv is kept, but" in said, host.asked.count("/own.csv")) == (0, True, n_requests)
    file = study(target={"test_labels": f"{host.url}/labels.csv"})
    assert cli("fetch", file, "--cache", "cache")[0] == cli("fetch", file, "--cache", "cache")[0] == 0
    assert host.asked.count("/labels.csv") == 1


def test_a_read_only_fetched_cache_supplies_the_downloads(remote, host, here, cli, tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    assert cli("fetch", remote, "--cache", cache)[0] == 0
    before = {path: path.stat().st_mtime_ns for path in cache.rglob("*")}
    host.stop()
    access = os.access  # permissions do not stop root, who may be running the tests
    monkeypatch.setattr(os, "access", lambda path, mode: access(path, mode) and (path, mode) != (cache, os.W_OK))
    for arguments in (["check", "--cache", cache], ["run", "--cache", cache], ["run"]):
        status, printed, said = cli(arguments[0], remote, "--out", "out", *arguments[1:])
        assert status == 0 and "is read-only" in printed + said, said
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*")} == before


def test_a_cache_that_was_moved_is_reported(remote, host, here, cli, tmp_path):
    assert cli("fetch", remote, "--cache", "cache")[0] == cli("run", remote, "--out", "out", "--cache", "cache")[0] == 0
    shutil.move("cache", "moved")
    gone = f"{tmp_path}/cache, is no longer there"
    assert gone in cli("report", "out")[2]
    assert gone in cli("check", remote, "--out", "out")[1]
    assert gone in cli("check", remote, "--out", "out", "--cache", "cache")[1]
    assert gone not in cli("run", remote, "--out", "out", "--cache", "moved")[2]
    shutil.move("moved", "cache")
    assert f"{tmp_path}/moved, is no longer there" in cli("run", remote, "--out", "out")[2]


def trickling(name, content):
    return lambda request: (
        request.command == "GET" and request.path.endswith(name) and request.reply(200, content, pause=0.05)
    )


@pytest.mark.parametrize(
    ("name", "in_file"), [("train.jsonl", False), ("first.jsonl", True), ("model.safetensors", False)]
)
def test_the_time_limit_stops_a_slow_download(remote, host, here, cli, monkeypatch, name, in_file):
    monkeypatch.setattr(network, "GRACE_SECONDS", 2.0)
    host.instead = trickling(name, b"x" * 10_000)
    if in_file:
        remote.write_text(remote.read_text().replace('"target": {', '"time_limit": "1s", "target": {'))
    status, _, said = cli("run", remote, "--out", "out", *([] if in_file else ["--time-limit", "1s"]))
    assert (status, "did not finish within the time limit" in said) == (1, True), said
    gc.collect()  # a download that was never read is removed with the command's objects
    assert not [*host.caches.rglob("*.incomplete"), *host.caches.rglob("*.part")]


def test_the_time_limit_stops_a_file_of_pairs_that_stalls(host, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(network, "GRACE_SECONDS", 0.1)
    host.answering.clear()
    status, _, said = cli("run", f"{host.url}/a.csv", "--out", tmp_path / "out", "--time-limit", "1s")
    assert (status, "a.csv: the download did not finish within the time limit" in said) == (1, True)


def test_an_optional_encoder_survives_a_passing_fault_and_is_named_if_it_is_slow_or_the_fault_lasts(
    host, study, encoder, monkeypatch
):
    names = ["our/first", "our/second"]
    file = read_study(study(encoders=[{"name": name, "optional": True} for name in names]))

    def skipped(instead, seconds=math.inf):
        shutil.rmtree(host.caches, ignore_errors=True)
        host.instead = lambda request: "our/second" in request.path and instead(request)
        artifacts = ArtifactCache(file)
        assert names[0] in artifacts.load_encoders({}, read_corpus(file.study), time.monotonic() + seconds)
        return artifacts.skipped.get(names[1], "")

    for name in names:
        host.publish(name, encoder)
    assert skipped(lambda request: host.asked.count(request.path) == 1 and request.reply(429)) == ""
    assert "returned 503 Service Unavailable" in skipped(lambda request: request.reply(503))
    monkeypatch.setattr(network, "GRACE_SECONDS", 1.0)
    assert "time limit" in skipped(trickling("model.safetensors", b"x" * 10_000), 6)
