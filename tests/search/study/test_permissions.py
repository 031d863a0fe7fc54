"""Who may read downloaded pairs and study folders."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from nlichain.search.tracking.database import prepare_database
from nlichain.trainables import InputError
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.permissions import share_command

CSV = b"premise,hypothesis,label\na,b,entailment\nc,d,neutral\n"


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def sharing(*paths):
    return {path.stat().st_mode & 0o077 for path in paths}


def test_downloaded_pairs_are_private_and_so_is_a_cache_of_an_earlier_release(host, cli):
    data = host.caches / "nlichain/downloads/data"
    host.files["a.csv"] = CSV
    host.repositories["our/set"] = {"data/a.csv": CSV}
    assert cli("inspect", f"{host.url}/a.csv", "hf://datasets/our/set/data/a.csv", "--pairs")[0] == 0
    assert sharing(*data.rglob("*")) == {0}
    data.chmod(0o755)
    Downloads.of()
    assert sharing(data) == {0}


def test_a_fetched_cache_is_private_until_it_is_shared(host, cli, study, tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    host.files["a.csv"] = CSV
    arguments = ["fetch", study(target={"train": f"{host.url}/a.csv"}), "--cache", cache]
    assert share_command(cache) in cli(*arguments)[1]
    assert sharing(*cache.glob("downloads/data/*/**/*"), *cache.glob("downloads/data/*")) == {0}
    subprocess.run(share_command(cache), shell=True, check=True)
    assert cli(*arguments)[0] == 0
    assert sharing(*cache.glob("downloads/data/*/**/*")) == {0o040, 0o050}

    def refuse(path):
        raise PermissionError

    monkeypatch.setattr(Path, "read_bytes", refuse)
    with pytest.raises(InputError, match=f"private to another account.*chmod -R g.rX {cache}"):
        Downloads.of(cache)


@pytest.mark.parametrize("before", ["missing", "empty", "in use"])
def test_a_study_is_private_and_stays_shared_once_it_is_shared(study, here, cli, tmp_path, before):
    out = tmp_path / "out"
    if before != "missing":
        out.mkdir()
    if before == "in use":
        (out / "figures").mkdir()
    assert cli("run", study(search={"trials": 1}), "--out", out, "--with-text")[0] == 0
    prepare_database(out, Path.touch)
    assert sharing(*(path for path in out.rglob("*") if path.name != "figures")) == {0}
    assert sharing(out, *out.glob("figures")) == ({0} if before == "missing" else {0o077})
    if before == "in use":
        (out / "figures").rmdir()
    subprocess.run(share_command(out), shell=True, check=True)
    assert cli("run", study(search={"trials": 2}), "--out", out)[0] == 0
    assert sharing(*out.rglob("*")) == {0o040, 0o050}


def test_a_study_of_an_earlier_release_becomes_private_when_it_is_upgraded(here, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[2] / "fixtures/fetched", tmp_path / "old"))
    assert cli("run", "study.yaml", "--out", "out", "--cache", "cache")[0] == 0
    assert sharing(Path("out"), *Path("out").iterdir()) == {0}


def test_an_upgrade_leaves_the_permissions_of_the_users_own_files(here, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[2] / "fixtures/fetched", tmp_path / "old"))
    theirs = [Path("out"), Path("out/notes"), Path("out/figures"), Path("out/tables")]
    for folder in theirs:
        folder.mkdir(exist_ok=True)
        folder.chmod(0o775)
    assert cli("run", "study.yaml", "--out", "out", "--cache", "cache")[0] == 0
    assert (sharing(*theirs), sharing(Path("out/study.json"), *Path("out/tables").iterdir())) == ({0o075}, {0})


def test_an_export_keeps_the_permissions_of_the_empty_folder_that_it_fills(study, here, cli, tmp_path):
    (tmp_path / "model").mkdir(0o750)
    assert cli("run", study(search={"trials": 1}), "--out", tmp_path / "out")[0] == 0
    assert cli("export", tmp_path / "out", "--out", tmp_path / "model", "--no-log")[0] == 0
    assert sharing(tmp_path / "model") == {0o050}
