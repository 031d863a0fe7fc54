"""A new searchable hyperparameter needs only its declaration and its use in the training loop."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
DECLARATION = '    damping: Annotated[float, Searchable("damping", {"ge": 0, "le": 1}, "linear")] = 0.0\n'
SCRIPT = """
import json, pathlib, kit, pytest, nlichain
jobs, found = kit.without_ray(pytest.MonkeyPatch()), {}
base = json.loads(pathlib.Path("study.yaml").read_text())
for name, changes in {
    "as it was": {},
    "fixed": {"training": {"damping": 0.5}},
    "out of bounds": {"search": {"damping": [0, 2]}},
    "without the old value": {"search": {"damping": [0.5]}},
    "listed": {"search": {"damping": [0, 1], "trials": 4}},
    "a range": {"search": {"damping": {"low": 0, "high": 1}, "trials": 5}},
}.items():
    pathlib.Path("study.yaml").write_text(json.dumps(kit.merged(base, changes)))
    jobs.clear()
    try:
        found[name] = nlichain.run_study("study.yaml", "out")["trials"], [job.stage.settings.damping for job in jobs]
    except nlichain.InputError as error:
        found[name] = str(error)
print(json.dumps(found))
"""


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
def test_a_setting_that_is_only_declared_is_searched_and_leaves_old_folders_as_they_are(tmp_path):
    source = shutil.copytree(ROOT / ".links", tmp_path / "source") / "nlichain/trainables"
    edit(source / "hyperparameters.py", "    min_steps: int", f"{DECLARATION}    min_steps: int")
    edit(source / "training/loop.py", "learning_rate * factor", "learning_rate * factor * (1 - settings.damping)")
    folder = shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "old")
    stored = json.loads((folder / "out/summary.json").read_text())["trials"]
    variables = os.environ | {"PYTHONPATH": f"{tmp_path / 'source'}:{ROOT / 'tests'}"}
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["as it was"] == [stored, []]
    assert "training.damping changed" in found["fixed"]
    assert "`search.damping`: the value should be less than or equal to 1" in found["out of bounds"]
    assert "search.damping changed" in found["without the old value"]
    trials, trained = found["listed"]
    assert (trials[:2], [trial["damping"] for trial in trials[2:]], trained) == (stored, [1, 1], [1, 1])
    assert 0 < found["a range"][0][-1]["damping"] < 1
    assert "Damping against accuracy" in (folder / "out/report.html").read_text()
    assert ",damping," in (folder / "out/tables/trials.csv").read_text()
