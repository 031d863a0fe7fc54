"""Studies inside a program that has other threads, and settings of its own."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import pytest
import ray
from kit import eventually, started

from nlichain import RunError, run_study
from nlichain.search.commands.steps.training import StageRunner
from nlichain.search.execution.ray import cluster
from nlichain.search.tuning.schedule import Schedule

ONE_TRIAL = {"chains": [[]], "search": {"trials": 1}}
# It prints the names of the settings that differ after the calls.
PROGRAM = """
import csv, faulthandler, json, logging, os, random, resource, signal, sys
import huggingface_hub, numpy, rich.style, sklearn, torch, transformers
import nlichain

def state():
    return os.environ | {
        "excepthook": sys.excepthook, "streams": (sys.stdout, sys.stderr), "faulthandler": faulthandler.is_enabled(),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()], "csv": csv.field_size_limit(),
        "log records": logging.getLogRecordFactory(), "open files": resource.getrlimit(resource.RLIMIT_NOFILE),
        "random": random.getstate(), "torch": torch.get_rng_state().tolist(), "numpy": str(numpy.random.get_state()),
        "bars": (transformers.logging.is_progress_bar_enabled(), huggingface_hub.utils.are_progress_bars_disabled()),
        "verbosity": (transformers.logging.get_verbosity(), huggingface_hub.logging.get_verbosity()),
    }

resource.setrlimit(resource.RLIMIT_NOFILE, (1000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
before = state()
nlichain.run_study(sys.argv[1], "out")
open("new.csv", "w").write("premise,hypothesis\\na,b\\n")
nlichain.load("out").predict("new.csv")
after = state()
levels = [logging.getLogger(name).getEffectiveLevel() for name in ("ray", "ray.tune")]
print(json.dumps([sorted(name for name in before | after if before.get(name) != after.get(name)), levels]))
"""
FREEING_PROGRAM = """
import threading, time
from nlichain.search.execution.ray import cluster
import ray

def free():
    while references:
        time.sleep(0.0002)
        if not ray.is_initialized():
            references.pop()

with cluster.local_ray(cluster.Machines(1, 0)):
    references = [ray.put(number) for number in range(5000)]
    threading.Thread(target=free, daemon=True).start()
"""


@pytest.fixture(autouse=True)
def unguarded_starts(monkeypatch):
    """Records each start of Ray that is not nlichain's own, and refuses it."""
    starts = []

    def init(address=None, original=ray.init, **options):
        if address != "local":
            starts.append(options)
            raise ConnectionError("an unguarded start")
        return original(address, **options)

    monkeypatch.setattr(ray, "init", init)
    yield
    assert not starts


@pytest.fixture
def training(monkeypatch):
    """An event that is set when an epoch has ended."""
    event = threading.Event()

    def on_result(*arguments, original=Schedule.on_result):
        event.set()
        return original(*arguments)

    monkeypatch.setattr(Schedule, "on_result", on_result)
    return event


@pytest.mark.undertrained
def test_overlapping_studies_both_finish_and_leave_other_threads_alone(study, tmp_path, training, monkeypatch, capsys):
    file = study(**ONE_TRIAL)
    seen = set()

    def init(*arguments, original=ray.init, **options):
        seen.add((Path.home(), sys.stdout))
        return original(*arguments, **options)

    def on_result(*arguments, original=Schedule.on_result):
        seen.add((Path.home(), sys.stdout))
        return original(*arguments)

    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(Schedule, "on_result", on_result)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(run_study, file, tmp_path / "first")
        eventually(lambda: training.is_set() or first.done())
        second = pool.submit(run_study, file, tmp_path / "second")
    assert first.result()["ensemble"] == second.result()["ensemble"]
    assert (seen, capsys.readouterr().out) == ({(Path.home(), sys.stdout)}, "")


def test_the_process_is_as_it_was_after_a_study_and_a_prediction(study, tmp_path):
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "HF_HUB_OFFLINE") if name in os.environ}
    (tmp_path / "home").write_text("")  # a home folder in which Ray's token cannot be stored
    environment |= {"HOME": str(tmp_path / "home"), "MPLCONFIGDIR": str(tmp_path / "matplotlib")}
    command = [sys.executable, "-c", PROGRAM, study(**ONE_TRIAL)]
    with started(*command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as program:
        assert json.loads(program.communicate(timeout=300)[0]) == [[], [20, 20]]


@pytest.mark.parametrize("shutdown", [lambda: ray.shutdown(), ray.shutdown], ids=["looked up", "imported earlier"])
def test_a_shutdown_of_the_programs_ray_ends_the_study_with_a_message(study, tmp_path, training, shutdown):
    file = study(**ONE_TRIAL, training={"max_epochs": 5000, "patience": 5000})
    with cluster.local_ray(cluster.Machines(1, 0)), ThreadPoolExecutor() as pool:
        call = pool.submit(run_study, file, tmp_path / "out")
        eventually(lambda: training.is_set() or call.done())
        shutdown()
        with pytest.raises(RunError, match="shut Ray down while"):
            call.result()


@pytest.mark.parametrize("step", ["begin", "_prepare_inputs"])
def test_no_ray_starts_after_a_shutdown_before_training(study, tmp_path, monkeypatch, step):
    def then_shut_down(*arguments, original=getattr(StageRunner, step), **options):  # noqa: B008
        result = original(*arguments, **options)
        ray.shutdown()
        return result

    monkeypatch.setattr(StageRunner, step, then_shut_down)
    with cluster.local_ray(cluster.Machines(1, 0)), pytest.raises(RunError, match="shut Ray down while"):
        run_study(study(**ONE_TRIAL), tmp_path / "out")


def test_tune_does_not_start_a_ray():
    from ray import tune

    with cluster.joined(None), suppress(Exception):
        tune.run(Mock(), mode="neither")


def test_a_reference_left_from_another_threads_ray_does_not_delete_an_object_of_this_one():
    left = []

    def put_and_get():
        with cluster.local_ray(cluster.Machines(1, 0)):
            left[:] = [ray.put("tokens")]
            return ray.get(left[0], timeout=60)

    for _ in range(2):
        with ThreadPoolExecutor() as new_thread:
            assert new_thread.submit(put_and_get).result() == "tokens"


def test_the_process_survives_a_thread_that_frees_references_while_ray_stops():
    with started(sys.executable, "-c", FREEING_PROGRAM) as program:
        assert program.wait(120) == 0
