"""A folder on a shared file system, where flock is of no use."""

import errno
import fcntl
import os
import subprocess
import sys
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest
from kit import eventually

from nlichain.search import InputError
from nlichain.search.study import claims, disks, lock
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.lock import locked


def mount(monkeypatch, **kinds):
    mounts = [SimpleNamespace(mountpoint=str(place), fstype=kind) for kind, place in kinds.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    mount(monkeypatch, ext4="/", lustre=tmp_path)
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(errno.ENOLCK, "No locks available")))
    monkeypatch.delenv("SLURM_RESTART_COUNT", raising=False)
    return tmp_path


def claim_from_elsewhere(folder, own_disk=False):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(claims.socket, "gethostname", lambda: "gpu-7.example")
        assert claims.Claim(folder, own_disk).make(60) is None
    return next(folder.glob(".claim*"))


def test_the_nearest_mount_decides_and_links_are_followed(tmp_path, monkeypatch):
    mount(monkeypatch, ext4="/", nfs4=tmp_path / "home", tmpfs=tmp_path / "home/fast", novel=tmp_path / "new")
    (tmp_path / "link").symlink_to(tmp_path / "home/me")
    shared = [disks.is_shared(tmp_path / name) for name in ("homely", "home/a", "home/fast/a", "link/a", "new")]
    assert shared == [False, True, False, True, True]


def test_scratch_is_neither_shared_nor_open_to_others(tmp_path, monkeypatch):
    monkeypatch.setattr(disks.tempfile, "gettempdir", lambda: str(tmp_path))
    mount(monkeypatch, ext4="/")
    first = disks.own_scratch()
    assert first.parent == tmp_path
    first.chmod(0o777)
    assert disks.own_scratch() != first
    first.rmdir()
    mount(monkeypatch, ext4="/", gpfs=tmp_path)
    assert disks.own_scratch() != first


def test_a_second_driver_is_refused_and_nothing_stays(folder):
    with (
        locked(StudyDirectory(folder)),
        pytest.raises(InputError, match="already running"),
        locked(StudyDirectory(folder)),
    ):
        pass
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("serves", ["neither", "this machine", "the other"])
def test_another_machines_driver_holds_it_until_it_falls_silent(folder, monkeypatch, serves):
    claim = claim_from_elsewhere(folder, own_disk=serves == "the other")
    if serves == "this machine":
        monkeypatch.undo()
    with pytest.raises(InputError, match=r"on gpu-7\.example .*clears within 60 s"), locked(StudyDirectory(folder)):
        pass
    assert list(folder.iterdir()) == [claim]
    os.utime(claim, (0, claim.stat().st_mtime - 61))
    with locked(StudyDirectory(folder)):
        assert not claim.exists()


@pytest.mark.parametrize("own_disk", [False, True])
def test_a_driver_that_died_on_this_machine_frees_it_at_once(folder, monkeypatch, own_disk):
    dies = f"import pathlib, {claims.__name__} as c; c.Claim(pathlib.Path(), {own_disk}).make(60)"
    subprocess.run([sys.executable, "-c", dies], cwd=folder, check=True)
    (claim,) = folder.iterdir()
    if own_disk:
        monkeypatch.undo()
    with locked(StudyDirectory(folder)):
        assert not claim.exists()


def test_a_requeued_job_outwaits_a_dead_driver_but_not_a_live_one(folder, monkeypatch):
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.3)
    claim = claim_from_elsewhere(folder)
    with locked(StudyDirectory(folder)):
        assert not claim.exists()
    os.utime(claim := claim_from_elsewhere(folder), (0, claim.stat().st_mtime + 3600))
    with pytest.raises(InputError, match="already running"), locked(StudyDirectory(folder)):
        pass


def test_a_driver_renews_its_claim_and_stops_once_it_has_lost_it(folder, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.2)
    monkeypatch.setattr(lock._thread, "interrupt_main", (stopped := threading.Event()).set)
    with locked(StudyDirectory(folder)):
        os.utime(claim := next(folder.iterdir()), (0, 0))
        eventually(lambda: claim.stat().st_mtime > 0, 60)
        assert not stopped.is_set()
        claim.unlink()
        assert stopped.wait(60)
