"""A Slurm job's memory limit, and kills by the kernel, whose counters are files in a temporary folder."""

from unittest.mock import Mock

import psutil
import pytest
import ray

from nlichain import RunError, run_study
from nlichain.search.execution import memory
from nlichain.search.execution.ray import cluster
from nlichain.search.tuning import schedule
from nlichain.trainables.ray import patches


@pytest.mark.parametrize(
    ("variables", "mebibytes"),
    [
        ({"SLURM_MEM_PER_NODE": "4000", "SLURM_CPUS_ON_NODE": "2"}, 4000),
        ({"SLURM_MEM_PER_CPU": "1000", "SLURM_CPUS_ON_NODE": "2"}, 2000),
        ({"SLURM_MEM_PER_GPU": "1000", "SLURM_GPUS_ON_NODE": "3"}, 3000),
        ({"SLURM_MEM_PER_NODE": "0"}, 0),
    ],
)
def test_ray_gets_the_jobs_memory_on_one_node_and_on_several(monkeypatch, variables, mebibytes):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(ray, "init", Mock())
    monkeypatch.setattr("ray._private.node.Node", node := Mock())
    monkeypatch.setattr(cluster, "logging", Mock())
    with cluster.local_ray(cluster.Machines(1, 0)):
        options = ray.init.call_args.kwargs
    cluster.start_node("127.0.0.1", None, "/tmp")
    settings = node.call_args.args[0]
    assert (settings.memory, settings.object_store_memory) == (options["_memory"], options["object_store_memory"])
    assert (settings.memory or 0) + (settings.object_store_memory or 0) == mebibytes * 2**20


@pytest.mark.parametrize(
    ("groups", "counter"),
    [
        ("0::/slurm/job_7/step_0/task_0", "sys/fs/cgroup/slurm/job_7/step_0/memory.events"),
        ("4:memory:/slurm/job_7\n3:cpuset:/\n0::/", "sys/fs/cgroup/memory/slurm/job_7/memory.oom_control"),
        ("0::/", "sys/fs/cgroup/memory.events"),
        ("0::/", "proc/vmstat"),
    ],
)
def test_kills_are_counted_in_the_nearest_control_group(tmp_path, monkeypatch, groups, counter):
    files = {"proc/self/cgroup": groups, "proc/vmstat": "oom_kill 9", counter: "oom_kill_disable 0\noom_kill 2\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "ROOT", tmp_path)
    assert memory.kernel_kills() == 2


@pytest.mark.parametrize(
    ("groups", "limits", "job", "usable"),
    [
        ("0::/pod/box", {"pod/box/memory.max": "max", "pod/memory.max": "3000000"}, "0", 3_000_000),
        ("4:memory:/box\n0::/", {"memory/box/memory.limit_in_bytes": "2000000"}, "0", 2_000_000),
        ("0::/", {"memory.max": "3000000"}, "1", 2**20),
        ("0::/", {"memory.max": "max"}, "0", psutil.virtual_memory().total),
    ],
)
def test_the_lowest_limit_of_machine_container_and_job_is_usable(tmp_path, monkeypatch, groups, limits, job, usable):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()} | {"proc/self/cgroup": groups}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "ROOT", tmp_path)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", job)
    assert memory.usable_memory() == usable


def test_only_a_death_that_the_kernel_counted_is_blamed_on_it(study, tmp_path, monkeypatch):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/vmstat").write_text("oom_kill 5")
    monkeypatch.setattr(memory, "ROOT", tmp_path)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "4096")
    monkeypatch.setitem(schedule.MAX_ATTEMPTS, "lost", 1)
    resources = []

    def kill_workers(key, original=patches.get_value):
        resources.append(ray.cluster_resources())
        (tmp_path / "proc/vmstat").write_text("oom_kill 6")
        for child in psutil.Process().children(recursive=True):
            if "".join(child.as_dict(["cmdline"])["cmdline"] or []).endswith(".train"):
                child.kill()
        return original(key)

    monkeypatch.setattr(patches, "get_value", kill_workers)
    with pytest.raises(RunError, match="more than its 4 GB with --mem") as failure:
        run_study(study(chains=[[]], search={"trials": 2}), tmp_path / "out")
    assert "1 × the kernel killed its process for lack of memory" in str(failure.value)
    assert "1 × its process died" in str(failure.value)
    assert resources[0]["memory"] + resources[0]["object_store_memory"] == 4 * 2**30
