"""The lease on a study folder, on a local disk and on S3, and the detection of shared file systems."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
from kit import eventually

from nlichain.search import InputError, RunError
from nlichain.search.study import disks, lock
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.lock import current_holder, locked

REMOTE_CLAIM = ".claim1-0123456789ab-77-0123abcd-gpu-7.example"
DRIVER = f"""
import sys
from {StudyDirectory.__module__} import StudyDirectory
from {lock.__name__} import locked
with locked(StudyDirectory(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def not_requeued(monkeypatch):
    monkeypatch.delenv("SLURM_RESTART_COUNT", raising=False)


@pytest.fixture(params=["folder", "s3"])
def directory(request, tmp_path):
    parent = request.getfixturevalue("bucket") if request.param == "s3" else tmp_path
    return StudyDirectory(f"{parent}/out")


@contextmanager
def another_driver(directory):
    command = [sys.executable, "-c", DRIVER, directory.store.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        try:
            assert driver.stdout.readline() == b"\n"
            yield driver
        finally:
            driver.kill()


def assert_refused(directory, message):
    before = directory.store.names()
    with pytest.raises(InputError, match=f"already running in this folder, {message}"), locked(directory):
        pass
    assert directory.store.names() == before


def assert_taken_over(directory):
    (old_claim,) = directory.store.names()
    with locked(directory):
        assert old_claim not in directory.store.names()
    assert directory.store.names() == []


def mount(monkeypatch, **types):
    mounts = [SimpleNamespace(mountpoint=str(path), fstype=name) for name, path in types.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)


def test_the_nearest_mount_decides_and_links_are_followed(tmp_path, monkeypatch):
    mount(monkeypatch, ext4="/", nfs4=tmp_path / "home", tmpfs=tmp_path / "home/fast", novel=tmp_path / "new")
    (tmp_path / "link").symlink_to(tmp_path / "home/me")
    shared = [disks.is_shared(tmp_path / name) for name in ("homely", "home/a", "home/fast/a", "link/a", "new")]
    assert shared == [False, True, False, True, True]


def test_scratch_is_neither_shared_nor_open_to_others(tmp_path, monkeypatch):
    monkeypatch.setattr(disks.tempfile, "gettempdir", lambda: str(tmp_path))
    mount(monkeypatch, ext4="/")
    first = disks.local_scratch()
    assert first.parent == tmp_path
    first.chmod(0o777)
    assert disks.local_scratch() != first
    first.rmdir()
    mount(monkeypatch, ext4="/", gpfs=tmp_path)
    assert disks.local_scratch() != first


def test_a_driver_on_this_machine_holds_the_lease_until_it_is_killed(directory):
    with another_driver(directory) as driver:
        assert_refused(directory, f"as process {driver.pid}")
        assert current_holder(directory).local_pid == driver.pid
        driver.kill()
        eventually(lambda: psutil.Process(driver.pid).status() == psutil.STATUS_ZOMBIE, 60)
        assert current_holder(directory) is None
        assert_taken_over(directory)


def test_a_driver_on_another_machine_holds_the_lease_until_it_expires(directory, monkeypatch):
    directory.store.write(REMOTE_CLAIM, b"")
    assert_refused(directory, r"on gpu-7\.example\. .*clears within 60 s")
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.01)
    time.sleep(1.1)  # S3 gives times in whole seconds
    assert_taken_over(directory)


def test_a_suspended_driver_on_this_machine_keeps_the_lease(tmp_path, monkeypatch):
    directory = StudyDirectory(tmp_path)
    with another_driver(directory) as driver:
        driver.send_signal(signal.SIGSTOP)
        monkeypatch.setattr(lock, "LEASE_SECONDS", 0)
        assert_refused(directory, f"as process {driver.pid}")


def test_an_expired_claim_whose_process_id_was_reused_is_taken_over(tmp_path):
    directory = StudyDirectory(tmp_path)
    with another_driver(directory):
        (claim,) = tmp_path.iterdir()
        os.utime(claim, (0, time.time() - 3600))
        assert_taken_over(directory)


def test_a_claim_without_a_scope_is_matched_to_its_process_by_the_host_name(tmp_path):
    directory = StudyDirectory(tmp_path)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as driver:
        (tmp_path / f".claim1-locked-{driver.pid}-0123abcd-{socket.gethostname()}").touch()
        assert_refused(directory, f"as process {driver.pid}")
    assert_taken_over(directory)
    (tmp_path / f".claim1-locked-{driver.pid}-0123abcd-file-server").touch()
    assert_refused(directory, "on file-server")


def test_a_container_with_the_same_host_name_keeps_the_lease_although_its_process_is_not_visible(tmp_path):
    with subprocess.Popen(["true"]) as ended:
        (tmp_path / f".claim1-0123456789ab-{ended.pid}-0123abcd-{socket.gethostname()}").touch()
    assert_refused(StudyDirectory(tmp_path), "on .*clears within")


def test_a_claim_in_a_newer_format_is_respected(tmp_path):
    (tmp_path / ".claim2-anything").touch()
    assert_refused(StudyDirectory(tmp_path), "on another machine")


def test_exactly_one_of_two_drivers_that_start_together_gets_the_lease(tmp_path, monkeypatch):
    claims = lock._claims
    both_have_claimed = threading.Barrier(2)
    collided = threading.Event()
    one_was_refused = threading.Event()

    def list_claims_together(store):
        if collided.is_set():
            return claims(store)
        both_have_claimed.wait(60)
        names = claims(store)
        both_have_claimed.wait(60)
        collided.set()
        return names

    def drive(_):
        try:
            with locked(StudyDirectory(tmp_path)):
                return "ran" if one_was_refused.wait(30) else "ran beside the other"
        except InputError:
            one_was_refused.set()
            return "refused"

    monkeypatch.setattr(lock, "_claims", list_claims_together)
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(drive, range(2))) == ["ran", "refused"]


def test_a_refused_command_leaves_no_folder_behind(tmp_path):
    with pytest.raises(InputError, match="bad input"), locked(StudyDirectory(tmp_path / "new/out")):
        raise InputError("bad input")
    assert list(tmp_path.iterdir()) == []


def test_a_folder_or_bucket_that_cannot_be_written_is_bad_input(tmp_path, bucket):
    (tmp_path / "file").touch()
    for out, remedy in ((tmp_path / "file/out", "Choose another --out"), (f"{bucket}-absent/out", "bucket's name")):
        with pytest.raises(InputError, match=f"cannot be written .*{remedy}"), locked(StudyDirectory(out)):
            pass


def test_the_lease_takes_no_disk_space(tmp_path):
    with locked(StudyDirectory(tmp_path)):
        assert [path.stat().st_size for path in tmp_path.iterdir()] == [0]


def test_a_requeued_job_waits_for_a_dead_drivers_lease_but_not_for_a_live_one(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.5)
    claim = tmp_path / REMOTE_CLAIM
    claim.touch()
    assert_taken_over(StudyDirectory(tmp_path))
    claim.touch()
    os.utime(claim, (0, time.time() + 3600))
    assert_refused(StudyDirectory(tmp_path), "on gpu-7")


def test_a_driver_renews_its_claim_and_stops_once_it_has_lost_it(directory, monkeypatch):
    stopped = threading.Event()
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.4)
    monkeypatch.setattr(lock._thread, "interrupt_main", stopped.set)
    store = directory.store
    with locked(directory):
        (claim,) = store.names()
        created = store.modified(claim)
        eventually(lambda: store.modified(claim) > created, 60)
        assert not stopped.is_set()
        eventually(lambda: store.remove(claim) or stopped.is_set(), 60)  # on S3, a renewal in flight can restore it
        assert store.names() == []


def test_a_lost_lease_stops_the_thread_that_held_it_and_not_the_main_one(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.2)

    def study():
        with locked(StudyDirectory(tmp_path)):
            next(tmp_path.glob(".claim*")).unlink()
            eventually(lambda: False, seconds=10)

    with ThreadPoolExecutor() as pool, pytest.raises(RunError, match="lost its lock"):
        pool.submit(study).result()
