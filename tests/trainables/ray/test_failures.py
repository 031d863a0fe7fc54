"""What a worker's errors mean for the study: a full GPU, a missing one, and NCCL."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from kit import LABELS, first_job, random_examples, tiny_model
from pretend_gpu import GIB, needs_gpu
from torch.distributed import DistBackendError

from nlichain import RunError, run_study
from nlichain.search.execution.ray import cluster, tune
from nlichain.trainables.common.store import Store
from nlichain.trainables.models.memory import free_memory
from nlichain.trainables.models.packed.classifier import Packed
from nlichain.trainables.ray import workers
from nlichain.trainables.stage import Failure
from nlichain.trainables.training import devices, run_stage, stepper
from nlichain.trainables.training.batches import gold_key, tokens_key

OUT_OF_MEMORY = torch.OutOfMemoryError("CUDA out of memory.")
NCCL = (
    "NCCL error in: NCCLUtils.cpp:77, unhandled system error (run with NCCL_DEBUG=INFO for details)\n"
    "ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error. \n"
    "Last error:\nError while creating shared memory segment /dev/shm/nccl-3kX (size 9637888)\n"
    "Exception raised from create at NCCLUtils.cpp:77 (most recent call first):\nframe #0: c10::Error"
)
PLACES = {
    "start": (torch, "manual_seed"),
    "loading": (torch.nn.Module, "to"),
    "optimizer": (stepper.ClippingAdamW, "step"),
    "pair": (Packed, "forward"),
}


def fail_in(monkeypatch, place, error=OUT_OF_MEMORY):
    def fail(*arguments, **options):
        raise error.with_traceback(None)

    monkeypatch.setattr(*PLACES[place], fail)


@pytest.fixture
def card(card, monkeypatch):
    """The pretend GPU, with the stages that are given it training on the CPU."""
    monkeypatch.setattr(run_stage, "new_accelerator", lambda *_: devices.new_accelerator("fp32", False))
    return card


@pytest.fixture
def first_step(monkeypatch, tmp_path, request):
    """Returns a function that trains one epoch in a worker with this share of a GPU, and returns the result."""
    monkeypatch.setattr(workers.Worker, "_fetch", lambda _, values, key: values[key])
    monkeypatch.setattr(workers.Worker, "_heartbeat", lambda *_: None)
    width = 2**18 if request.node.get_closest_marker("gpu") else 48  # too large for what torch has cached on a GPU
    job = first_job(Store(tmp_path), tiny_model("bert", intermediate_size=width))
    examples = random_examples(9)
    values = {tokens_key("", 64, name): examples.tokens for name in ("train", "validation")}
    values |= {gold_key(name, LABELS): examples.gold for name in ("train", "validation")}

    def step(gpus=1):
        worker = workers.Worker(1)
        worker.begin(replace(job, gpus=gpus), values)
        try:
            return worker.step()
        finally:
            worker.end()

    return step


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("free", "message"), [(GIB, "hold 79.0 GiB, so 1.0 of 80.0 GiB are free"), (0, "CUDA to start")]
)
def test_out_of_memory_on_a_full_gpu_is_retried(card, first_step, monkeypatch, place, free, message):
    card.free = free
    fail_in(monkeypatch, place)
    failure = first_step()
    assert (failure.kind, message in failure.reason, "max_length" in failure.reason) == ("busy", True, False)


@pytest.mark.parametrize(
    ("place", "error", "gpus", "kind", "remedy"),
    [
        ("pair", OUT_OF_MEMORY, 1, "memory", "lower training.max_length"),
        ("loading", OUT_OF_MEMORY, 1, "lost", "a larger GPU"),
        ("optimizer", OUT_OF_MEMORY, 1, "lost", "a larger GPU"),
        ("pair", OUT_OF_MEMORY, 0.5, "busy", "raise resources.gpus_per_trial"),
        ("pair", RuntimeError("DefaultCPUAllocator: can't allocate memory"), 1, "busy", "on its machine"),
        ("pair", MemoryError(), 0, "busy", "on its machine"),
    ],
)
def test_only_one_pair_on_our_own_gpu_is_final(card, first_step, monkeypatch, place, error, gpus, kind, remedy):
    card.free = card.total - GIB // 2  # our own context
    fail_in(monkeypatch, place, error)
    failure = first_step(gpus)
    assert (failure.kind, remedy in failure.reason) == (kind, True)


def test_a_gpu_that_admits_one_process_and_has_one_is_busy(card, first_step, monkeypatch):
    card.free = 0
    fail_in(monkeypatch, "loading", RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"))
    assert first_step().kind == "busy"


@pytest.mark.undertrained
@pytest.mark.may_warn("dropped from the search")
@pytest.mark.parametrize("stored_as_final", [False, True])
def test_a_study_that_met_a_full_gpu_trains_when_it_is_run_again(
    card, here, study, cli, tmp_path, monkeypatch, stored_as_final
):
    file = study(resources={"gpus_per_trial": 1}, search={"trials": 2}, training={"max_epochs": 1})
    out = tmp_path / "out"
    card.free = 1000
    assert "ran out of memory on the GPU: other processes hold 80.0 GiB" in cli("check", file)[1]
    with monkeypatch.context() as patch:
        fail_in(patch, "loading")
        with pytest.raises(RunError, match=r"0.0 of 80.0 GiB are free, 3 times in a row; free the GPU"):
            run_study(file, out)
    if stored_as_final:
        old = {"retry": False, "reason": "ran out of memory, even one pair at a time; lower training.max_length"}
        for path in [*out.glob("trials/*.json"), *out.glob("prefixes/*.json")]:
            path.write_text(json.dumps(json.loads(path.read_text()) | old))
    card.free = card.total
    assert [trial["status"] for trial in run_study(file, out)["trials"]] == ["finished"] * 2


@pytest.mark.undertrained
def test_under_ray_the_stages_move_from_a_full_gpu_to_the_free_one(study, tmp_path, monkeypatch):
    class FirstGpuIsFull(tune.StageTrainable):
        def setup(self, config, object_refs):
            def new_accelerator(*_):
                if os.environ["CUDA_VISIBLE_DEVICES"] == "0":
                    raise torch.OutOfMemoryError
                return devices.new_accelerator("fp32", False)

            run_stage.new_accelerator = new_accelerator
            super().setup(config, object_refs)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(tune, "StageTrainable", FirstGpuIsFull)
    monkeypatch.setattr(cluster, "this_machine", lambda: [cluster.Machines(2, 2)])
    file = study(chains=[[]], resources={"gpus_per_trial": 1}, training={"precision": "fp32"})
    assert [trial["status"] for trial in run_study(file, tmp_path / "out")["trials"]] == ["finished"] * 4


@pytest.mark.parametrize("error_type", [DistBackendError, RuntimeError])
def test_an_nccl_error_keeps_its_message_and_names_the_remedy(first_step, monkeypatch, error_type):
    fail_in(monkeypatch, "optimizer", error_type(NCCL))
    failure = first_step(0)
    assert (failure.kind, "frame #0" in failure.reason) == ("lost", False)
    assert all(part in failure.reason for part in ("unhandled system error", "/dev/shm/nccl-3kX", "--shm-size"))


def test_a_group_that_cannot_form_returns_the_reason(card, monkeypatch):
    def fail(*arguments, **options):
        raise DistBackendError(NCCL)

    def actor(cpus):
        worker = workers.Worker(cpus)
        calls = {"location": lambda: ("host", ["0"], 1), "join_process_group": worker.join_process_group}
        return SimpleNamespace(**{name: SimpleNamespace(remote=call) for name, call in calls.items()})

    killed = []
    actors = SimpleNamespace(options=lambda **_: SimpleNamespace(remote=actor))
    ray = SimpleNamespace(remote=lambda _: actors, get=lambda value: value, kill=killed.append)
    ray.wait = lambda pending: (pending[:1], pending[1:])
    ray.util = SimpleNamespace(get_current_placement_group=lambda: None)
    monkeypatch.setattr(workers, "ray", ray)
    monkeypatch.setattr(workers.os, "environ", dict(workers.os.environ))
    monkeypatch.setattr(torch.distributed, "init_process_group", fail)
    for capabilities, message in [([(9, 0)], "/dev/shm/nccl-3kX"), ([], "sees no GPU")]:
        card.capabilities = capabilities
        job = SimpleNamespace(workers=2, cpus=1, gpus=1)
        group = workers.WorkerGroup(job)
        group.begin(job, {})
        assert message in group.step().reason
    assert len(killed) == 4


@pytest.mark.parametrize("gpus", [1, 0.25])
@pytest.mark.parametrize("visible", ["", "0"])
def test_a_worker_that_sees_no_gpu_fails_the_stage(first_step, monkeypatch, gpus, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setenv("PATH", "")  # no nvidia-smi
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    failure = first_step(gpus)
    assert isinstance(failure, Failure)
    assert (failure.kind, f"sees no GPU, with CUDA_VISIBLE_DEVICES='{visible}'" in failure.reason) == ("error", True)


def test_accelerates_own_variable_cannot_move_a_stage_to_the_cpu(card, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    with pytest.raises(RunError, match="Unset ACCELERATE_USE_CPU"):
        devices.new_accelerator("fp32", True)


@pytest.mark.gpu
@needs_gpu
def test_a_real_gpu_that_another_process_fills_is_busy_and_then_trains(first_step):
    script = """
import torch
held = []
for size in (2**33, 2**28, 2**24, 2**21):
    try:
        while True:
            held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        pass
print(flush=True)
input()
"""
    free_memory()
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        try:
            failure = first_step()
        finally:
            other.communicate(b"\n")
    assert (failure.kind, "other processes" in failure.reason) == ("busy", True), failure
    assert len(first_step().epochs) == 1


@pytest.mark.gpu
@needs_gpu
def test_one_pair_that_does_not_fit_on_a_real_gpu_of_our_own_is_final(first_step, monkeypatch):
    monkeypatch.setattr(Packed, "forward", lambda *_: torch.empty(2**40, device="cuda"))
    failure = first_step()
    assert failure.kind == "memory", failure
