"""Several Ray nodes on this machine, each in a folder of its own, and an S3 server."""

import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

import psutil
import pytest
from kit import NLICHAIN, eventually, started
from ray import __version__ as ray_version
from ray import get_runtime_context
from ray.cluster_utils import Cluster

from nlichain.search import RunError, run_study
from nlichain.search.config.loader import read_study
from nlichain.search.execution.ray import cluster
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.tuning.allocation import ResourceAllocation
from nlichain.search.tuning.schedule import Schedule
from nlichain.trainables.common.environment import local_ray_home, variables


@pytest.fixture
def nodes(bucket, tmp_path):
    """A head that cannot train, and two workers."""
    with local_ray_home() as private, variables(private):
        ray, workers = Cluster(), []
        for number, cpus in enumerate((0, 1, 2)):
            (folder := tmp_path / f"node{number}").joinpath("ray").mkdir(parents=True)
            head = {"include_dashboard": False, "temp_dir": private["HOME"] + "/ray"} if number == 0 else {}
            with chdir(folder), variables({"TMPDIR": str(folder)}):
                workers.append(ray.add_node(num_cpus=cpus, object_store_memory=10**8, **head))
        try:
            yield ray, workers[1:]
        finally:
            ray.shutdown()


def training_on(node):
    raylet = node.all_processes["raylet"][0].process.pid
    processes = psutil.process_iter(["ppid", "cmdline"])
    return [
        child for child in processes if child.info["ppid"] == raylet and ".train" in (child.info["cmdline"] or [""])[0]
    ]


def test_a_study_on_s3_survives_a_lost_node_and_a_frozen_worker(study, nodes, bucket):
    (ray, (doomed, other)), directory = nodes, StudyDirectory(f"{bucket}/out")
    training, resources = {"max_epochs": 20, "patience": 20}, {"stall_timeout": "45s"}
    file = study(
        target={"train": "first.jsonl"}, chains=[[]], search={"trials": 3}, training=training, resources=resources
    )
    command = [
        *NLICHAIN,
        "run",
        file,
        "--out",
        directory.store.url,
        "--cache",
        f"{bucket}/cache",
        "--address",
        ray.address,
    ]
    with started(*command, stderr=subprocess.PIPE) as driver:
        eventually(
            lambda: sum(bool(trial.outcome.epochs) for trial in directory.trials()) == 3 or driver.poll() is not None
        )
        eventually(lambda: training_on(other))[0].send_signal(signal.SIGSTOP)
        eventually(lambda: training_on(doomed))
        ray.remove_node(doomed, allow_graceful=False)
        errors = driver.communicate(timeout=300)[1]
    assert driver.returncode == 0, errors
    assert ("its machine was lost" in errors, "it stalled" in errors) == (True, True), errors
    assert [(t["status"], t["epochs"]) for t in directory.store.read_json("summary.json")["trials"]] == [
        ("finished", 20)
    ] * 3
    assert directory.store.read("report.html")

    # Each process has a working folder of its own, so this path is a folder that the other nodes cannot see.
    unseen = [*NLICHAIN, "run", file, "--out", "/proc/self/cwd/out", "--address", ray.address]
    refused = subprocess.run(unseen, cwd=tempfile.mkdtemp(dir=file.parent), capture_output=True, text=True)
    assert (refused.returncode, "not every node of the cluster can read" in refused.stderr) == (2, True)


def test_a_wide_prefix_then_trials_in_reused_processes_until_the_time_limit(study, tmp_path, monkeypatch):
    """The limit strikes once three trials have ended, however long this machine takes over them."""
    directory = StudyDirectory(tmp_path / "out")
    out_of_time = property(lambda _: len(directory.store.names("predictions/dev")) > 3)
    trainable_pids = set()

    def on_result(schedule, key, result, original=Schedule.on_result):
        children = psutil.Process().children(recursive=True)
        titles = {child.pid: " ".join(child.as_dict(["cmdline"])["cmdline"] or []) for child in children}
        trainable_pids.update(pid for pid, title in titles.items() if title.startswith("ray::StageTrainable"))
        return original(schedule, key, result)

    monkeypatch.setattr(Schedule, "on_result", on_result)
    monkeypatch.setattr(Schedule, "out_of_time", out_of_time)
    file = study(chains=[["first"]], time_limit="1h", search={"trials": 500}, resources={"workers_per_intermediate": 2})
    with cluster.local_ray(cluster.Machines(2, 0)):
        summary = run_study(file, tmp_path / "out")
    assert 3 <= len(summary["trials"]) < 10
    assert len(trainable_pids) in (2, 3)  # the prefix's coordinator, and at most one process for each CPU
    assert summary["ensemble"]["members"]
    assert ([prefix.outcome.workers for prefix in directory.prefixes()], summary["trials"][0]["workers"]) == ([2], 1)


def test_capacity_that_never_comes_ends_the_run(study, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "allocate", lambda *_: ResourceAllocation(64, 0, 1, 1, 1))
    with pytest.raises(RunError, match="No machine with 64 CPUs"):
        run_study(study(resources={"capacity_timeout": "2s"}), tmp_path / "out")


def test_a_head_without_a_gpu_neither_trains_nor_refuses(study, tmp_path, monkeypatch):
    @contextmanager
    def launched():
        with local_ray_home() as private:
            shutil.copy(Path(__file__).parents[3] / "cluster.yaml", Path(private["HOME"], "ray_bootstrap_config.yaml"))
            yield private

    monkeypatch.setattr(cluster, "local_ray_home", launched)
    file = study(resources={"gpus_per_trial": None, "capacity_timeout": "2s"})
    with cluster.local_ray(cluster.Machines(2, 0)):
        assert cluster.allocate(read_study(file).study, cluster.cluster_machines()) == ResourceAllocation(
            1, 1, 1, 1, slots=8
        )
        with pytest.raises(RunError, match="No worker node became available"):
            run_study(file, tmp_path / "out")


def test_a_dead_address_is_refused(study, cli, tmp_path):
    status, _, errors = cli("check", study(), "--address", "127.0.0.1:9")
    assert (status, "no Ray answers" in errors) == (2, True)


def test_a_cluster_of_other_versions_is_refused_with_all_four(study):
    program = """
import sys, ray._private.utils, nlichain.search.cli
ray._private.utils.compute_version_info = lambda: ("2.55.1", "3.12.1")
sys.exit(nlichain.search.cli.main(sys.argv[1:]))
"""
    with cluster.local_ray(cluster.Machines(1, 0)):
        command = [sys.executable, "-c", program, "check", study(), "--address", get_runtime_context().gcs_address]
        refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode == 2
    assert (
        f"the cluster runs Ray {ray_version} on Python {platform.python_version()}, "
        "and this process runs Ray 2.55.1 on Python 3.12.1"
    ) in refused.stderr
