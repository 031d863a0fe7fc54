"""examples/study.sbatch under a real Slurm. `.ci/slurm` starts one and runs this file, which `make test` omits."""

import json
import os
import re
import signal
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from kit import NLICHAIN, eventually, free_port, small_study, started, summary_of

from nlichain.search.commands.demo import generated_pairs, write_pairs
from nlichain.search.study.directory import StudyDirectory

SCRIPT = Path(__file__).parents[2] / "examples/study.sbatch"
NODES, NOBODY, PATIENCE = ("n1", "n2"), 65534, 900
SHORT = {"training": {"max_epochs": 4, "patience": 4}, "search": {"trials": 2}}
# Slurm looks at time limits every 30 s, so this must train for well over a minute.
LONG = {"training": {"max_epochs": 40, "patience": 40, "intermediate": {"max_epochs": 8}}, "search": {"trials": 4}}
NEIGHBOUR = """
import sys
from nlichain.trainables.common.environment import local_ray_home, variables
with local_ray_home() as private, variables(private | {"RAY_TMPDIR": private["HOME"]}):
    import ray
    from ray._private.node import Node
    from ray.cluster_utils import Cluster
    Node.start_api_server = lambda *_, **__: None
    head = {"gcs_server_port": 6379, "temp_dir": private["HOME"] + "/ray", "no_monitor": True}
    cluster = Cluster(True, True, head)
    print("up", flush=True)
    sys.stdin.readline()
    print("answers", ray.get(ray.remote(lambda: 6 * 7).remote()), flush=True)
    cluster.shutdown()
"""


def output(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def on(node):
    """Return a node's processes. Each node has a process table of its own, which the login node can see."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            found.append((process, Path(f"/proc/{process.pid}/ns/pid").readlink()))
    table = next(table for process, table in found if process.pid == slurmd(node).pid)
    return [process for process, each in found if each == table]


def slurmd(node):
    daemons = (each for each in psutil.process_iter(["name"]) if each.info["name"] == "slurmd")
    return next(each for each in daemons if each.environ()["SLURM_TEST_ROLE"] == node)


def commands_on(node):
    """Return the command line of each process on the node, except the node's daemons and the other user's."""
    found = {}
    for process in on(node):
        with suppress(psutil.Error):
            if process.name() not in ("bash", "bindfs", "slurmd") and process.uids().real != NOBODY:
                found[process] = " ".join(process.cmdline())
    return found


def running(node, word):
    return [process for process, command in commands_on(node).items() if word in command]


def outside_connection_attempts(node):
    """A node has no route beyond the cluster, and the kernel counts each try."""
    names, values = (line.split() for line in Path(f"/proc/{slurmd(node).pid}/net/snmp").read_text().splitlines()[:2])
    return int(values[names.index("OutNoRoutes")])


class Job:
    def __init__(self, file, out, *flags, arguments=()):
        self.out, self._log_file = out, out.with_name(f"{out.name}.log")
        command = ["sbatch", "--parsable", "--cpus-per-task=1", f"--output={self._log_file}", *flags, SCRIPT]
        self.id = output(*command, file, "--out", out, *arguments).strip()

    def __getitem__(self, field):
        return re.search(rf"\b{field}=(\S*)", output("scontrol", "show", "job", self.id))[1]

    @property
    def log(self):
        return self._log_file.read_text() if self._log_file.exists() else ""

    @property
    def epochs(self):
        directory = StudyDirectory(self.out)
        return sum(len(record.outcome.epochs) for record in (*directory.trials(), *directory.prefixes()))

    @property
    def over(self):
        return self.id not in output("squeue", "--noheader", "--format=%i").split()

    def until(self, condition):
        eventually(lambda: condition() or self.over, PATIENCE)
        assert condition(), self.log

    def trains(self):
        """Waits for two more epochs."""
        before = self.epochs
        self.until(lambda: self.epochs > before + 1)

    def nears_its_limit(self):
        """Slurm's own warning follows."""
        _, minutes, _ = map(int, self["RunTime"].split(":"))
        output("scontrol", "update", f"JobId={self.id}", f"TimeLimit={minutes + 3}")

    def is_requeued(self, times):
        self.until(lambda: (self["Restarts"], self["JobState"]) == (str(times), "PENDING"))
        assert not (self.out / "summary.json").exists(), "the study is too short for this machine"
        output("scontrol", "update", f"JobId={self.id}", "TimeLimit=60")

    def ends(self):
        eventually(lambda: self.over, PATIENCE)
        print(self.log)
        assert "Traceback" not in self.log
        return self["JobState"], int(self["Restarts"])


def preempt(node):
    """Returns the job that takes the whole node."""
    flags = ["--parsable", "--partition=urgent", f"--nodelist={node}", "--cpus-per-task=4", "--output=/dev/null"]
    return output("sbatch", *flags, "--wrap=exec sleep 3600").strip()


def nothing_is_left(nodes=NODES):
    with suppress(AssertionError):
        eventually(lambda: not any(map(commands_on, nodes)), 20)
    assert [command for node in nodes for command in commands_on(node).values()] == []
    scratches = [Path(f"/proc/{slurmd(node).pid}/root/run/scratch") for node in nodes]
    folders = [folder for scratch in scratches for folder in scratch.glob("nlichain-*") if folder.stat().st_uid == 0]
    assert [path for folder in folders for path in folder.rglob("*")] == []


@pytest.fixture(autouse=True)
def idle_cluster(monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME")  # the other tests keep it on loopback, and a job would inherit that
    eventually(lambda: output("sinfo", "--noheader", "--partition=urgent", "--format=%t") == "idle\n", 60)
    before = list(map(outside_connection_attempts, NODES))
    yield
    output("scancel", "--user=root")
    eventually(lambda: not output("squeue", "--noheader"))
    nothing_is_left()
    assert list(map(outside_connection_attempts, NODES)) == before


@pytest.fixture(scope="module")
def long_study(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("long") / "it's a $STUDY"
    folder.mkdir()
    write_pairs(folder / "train.jsonl", generated_pairs(1600, 7))
    return small_study(folder, encoder, **LONG)


@pytest.fixture(scope="module")
def undisturbed(long_study):
    output(*NLICHAIN, "run", long_study, "--out", out := long_study.with_name("undisturbed"))
    return summary_of(out)


def served_runs(port):
    def post(path, body):
        address, headers = f"http://127.0.0.1:{port}/api/2.0/mlflow/{path}", {"Content-Type": "application/json"}
        with urllib.request.urlopen(urllib.request.Request(address, json.dumps(body).encode(), headers)) as reply:
            return json.load(reply)

    ids = [each["experiment_id"] for each in post("experiments/search", {"max_results": 9})["experiments"]]
    return [run["info"]["status"] for run in post("runs/search", {"experiment_ids": ids}).get("runs", [])]


def databases_of(process):
    return {
        file.path for each in (process, *process.children(True)) for file in each.open_files() if ".db" in file.path
    }


def test_one_node_requeued_at_the_limit_and_by_preemption_ends_as_an_undisturbed_study(long_study, undisturbed):
    job = Job(long_study, long_study.with_name("one node"), arguments=["--cache", long_study.with_name('a "cache"')])
    job.trains()
    (raylet,) = running(job["BatchHost"], "raylet/raylet")
    assert re.search(r"\bCPU,1\b", " ".join(raylet.cmdline()))
    job.nears_its_limit()
    job.is_requeued(1)
    nothing_is_left()

    job.trains()
    preempt(first := job["BatchHost"])
    job.is_requeued(2)

    job.trains()
    assert (second := job["BatchHost"]) != first
    refused = subprocess.run([*NLICHAIN, "report", job.out], capture_output=True, text=True)
    assert (refused.returncode, f"already running in this folder, on {second}" in refused.stderr) == (2, True)
    with started(*NLICHAIN, "ui", job.out, "--no-browser", "--port", port := free_port(), stdout=subprocess.PIPE) as ui:
        assert "MLflow UI" in ui.stdout.readline()
        assert job.ends() == ("COMPLETED", 2)
        eventually(lambda: served_runs(port) == ["FINISHED"] * 6, 60)
        assert {path.split("/")[2] for path in databases_of(psutil.Process(ui.pid))} == {"scratch"}
        ui.terminate()
        assert ui.wait() == 0
    assert summary_of(job.out) == undisturbed
    assert [cause in job.log for cause in ("The time limit is near", "Slurm has requeued")] == [True, True]


def test_two_nodes_requeued_at_the_limit_and_within_a_grace_time_end_as_an_undisturbed_study(long_study, undisturbed):
    job = Job(long_study, long_study.with_name("two nodes"), "--nodes=2", "--partition=grace")
    job.trains()
    urgent = preempt("n2")
    job.is_requeued(1)
    output("scancel", urgent)
    job.trains()
    job.until(lambda: all(running(node, "StageTrainable") for node in NODES) or job.epochs > 50)
    job.nears_its_limit()
    job.is_requeued(2)
    nothing_is_left()
    assert job.ends() == ("COMPLETED", 2)
    assert summary_of(job.out) == undisturbed
    assert [cause in job.log for cause in ("The time limit is near", "was pre-empted")] == [True, True]


def test_a_job_keeps_to_its_share_beside_another_job_and_another_users_ray(long_study, study, tmp_path):
    as_nobody = ["setpriv", f"--reuid={NOBODY}", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    enter = ["nsenter", "--target", slurmd("n1").pid, "--net", "--mount", "--uts", "--pid"]
    command = [*enter, *as_nobody, "env", "HOME=/run/scratch", sys.executable, "-c", NEIGHBOUR]
    with started(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as neighbour:
        assert neighbour.stdout.readline() == "up\n"
        other = Job(long_study, tmp_path / "other", "--nodes=2", "--gres=gpu:2", "--cpus-per-task=2")
        other.trains()
        job = Job(study(**SHORT, resources={"workers_per_trial": 2}), tmp_path / "out", "--nodes=2")
        job.until(lambda: all(len(running(node, "raylet/raylet")) == 2 for node in NODES))
        for node in NODES:
            shares, tokens = {}, set()
            for raylet in running(node, "raylet/raylet"):
                cpus, variables = re.search(r"\bCPU,(\d+)", " ".join(raylet.cmdline()))[1], raylet.environ()
                shares[variables["SLURM_JOB_ID"]] = cpus, variables["CUDA_VISIBLE_DEVICES"]
                tokens.add(variables["RAY_AUTH_TOKEN"])
            assert (shares, len(tokens)) == ({other.id: ("2", "0,1"), job.id: ("1", "2")}, 2)
        output("scancel", other.id)
        assert other.ends() == ("CANCELLED", 0)
        assert job.ends() == ("COMPLETED", 0)
        assert [(each["status"], each["workers"]) for each in summary_of(job.out)["trials"]] == [("finished", 2)] * 2
        assert neighbour.communicate("\n", PATIENCE)[0] == "answers 42\n"


def test_a_job_without_a_gpu_sees_none_and_comes_back_from_a_preemption_that_cancels(long_study, tmp_path):
    job = Job(long_study, tmp_path / "out", "--gres=none", "--partition=cancel")
    job.trains()
    assert running(job["BatchHost"], "raylet/raylet")[0].environ()["CUDA_VISIBLE_DEVICES"] == ""
    preempt(job["BatchHost"])
    job.is_requeued(1)
    job.trains()
    output("scancel", job.id)
    assert job.ends() == ("CANCELLED", 1)


def test_a_dead_predecessor_on_another_node_does_not_hold_the_folder(long_study, tmp_path):
    job = Job(long_study, tmp_path / "out")
    job.trains()
    (driver,) = running(first := job["BatchHost"], "nlichain.search.cli")
    driver.suspend()
    preempt(first)
    job.until(lambda: job["JobState"] != "RUNNING")
    driver.send_signal(signal.SIGKILL)
    job.is_requeued(1)
    (claim,) = job.out.glob(".claim*")
    job.until(lambda: job["JobState"] == "RUNNING")
    os.utime(claim)  # as if it had died this moment
    job.trains()
    assert (job["BatchHost"] != first, claim.exists()) == (True, False)


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_faulty_study_is_not_requeued(study, tmp_path, nodes):
    job = Job(study(target={"train": "absent.csv"}), tmp_path / "out", f"--nodes={nodes}")
    assert (job.ends(), job["ExitCode"], "absent.csv" in job.log) == (("FAILED", 0), "2:0", True)


def test_a_limit_in_which_no_epoch_ends_is_not_requeued(study, tmp_path):
    write_pairs(tmp_path / "train.jsonl", generated_pairs(100_000, 7))
    job = Job(study(chains=[[]], search={"batch_size": [1]}), tmp_path / "out", "--time=2")
    assert (job.ends(), "a longer --time" in job.log) == (("FAILED", 0), True)
