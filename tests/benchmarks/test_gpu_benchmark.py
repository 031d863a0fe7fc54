import importlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nlichain.trainables.models import memory
from nlichain.trainables.models.packed import kernels
from nlichain.trainables.models.packed.families import bert
from nlichain.trainables.training import devices

TOY = ["--cpu", "--models", "toy", "--batch", "4", "--batches", "1", "--rounds", "1"]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    module = importlib.import_module("gpu")
    # A process of its own would spend ten seconds on imports.
    monkeypatch.setattr(module, "ProcessPoolExecutor", lambda count, _: ThreadPoolExecutor(count))
    monkeypatch.setattr(devices, "prepare_process", lambda _: None)
    monkeypatch.setattr(memory, "free_memory", lambda: None)
    return module


def test_it_fills_its_tables_at_toy_size(script, capsys):
    script.main([*TOY, "--trials", "1"])
    rows = {row[0]: row[1:] for row in (line[2:-2].split(" | ") for line in capsys.readouterr().out.splitlines())}
    assert rows["toy"][-1] == "yes"
    assert rows["tuned Trainer"][1] == "1.00"
    assert float(rows["padding-free step"][1]) > 0
    assert [float(cell) > 0 for cell in rows["1"]] == [True] * 3


def test_it_fails_on_a_wrong_packed_step(script, monkeypatch):
    monkeypatch.setattr(bert, "linear", lambda *arguments: 1.5 * kernels.linear(*arguments))
    monkeypatch.setattr(script, "alone", lambda *_: None)
    with pytest.raises(SystemExit, match="padding-free step is wrong"):
        script.main([*TOY, "--trials"])
