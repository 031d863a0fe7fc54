"""Folds against a hold-out, and which single model to export. Also shuffled and mistaken labels.

Each draw takes its labelled pairs from a set's training file, and 1,000 others that lie outside every fold. Defaults
are chosen on those others; the test split is only reported. Stages run without Ray, as in the tests, to save its start.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from harness import DATA, ROOT, write_study
from recipe import SMALL
from sets import drawn, test_split, write_pairs

DRAWS = {"SICK": 20, "HealthVer": 5, "COVID-Fact": 5}
SPLITS = {"hold-out": {"dev": 0.15, "stratify": True}, "folds": {"folds": 5}}  # the two that `run FILE` chooses from
OUTSIDE = 1000


def settings(target: dict[str, Any], trials: int = 4) -> dict[str, Any]:
    return {
        "target": target,
        "intermediates": {"multinli": {"train": DATA / "multinli/train.tsv"}},
        "encoders": [SMALL],
        "chains": [["multinli"]],
        "search": {"trials": trials, "learning_rate": [3e-4, 5e-4], "prune": False},
        "training": {"recipe": "anneal", "intermediate": {"learning_rate": 2e-4, "max_epochs": 2, "stop_on": "own"}},
        "resources": {"gpus_per_trial": 0},
    }


def run(study: dict[str, Any], out: Path, work: Path) -> tuple[dict[str, Any], float]:
    """The summary, and the processor's seconds."""
    import pytest

    sys.path.append(str(ROOT / "tests"))
    from kit import without_ray

    from nlichain import run_study

    began = time.process_time()
    with pytest.MonkeyPatch.context() as patch:
        without_ray(patch, plots=False)
        summary = run_study(write_study(out.with_suffix(".yaml"), study), out, cache=work / "cache")
    return summary, time.process_time() - began


def draw(name: str, size: int, seed: int, work: Path) -> Path:
    """Trains both studies of one draw. Their test file is the outside pairs, and at 600 labels the test split too."""
    folder = work / f"{name}-{size}-{seed}"
    if not (folder / "seconds.json").exists():
        folder.mkdir(exist_ok=True)
        labelled, outside = drawn(name, [size, OUTSIDE], seed)
        write_pairs(folder / "train.jsonl", {"train": labelled})
        write_pairs(folder / "test.jsonl", {"outside": outside} | ({"test": test_split(name)} if size == 600 else {}))
        files, seconds = {"train": "train.jsonl", "test": "test.jsonl"}, {}
        for kind, split in SPLITS.items():
            seconds[kind] = run(settings(files | split), folder / kind, work)[1]
        (folder / "seconds.json").write_text(json.dumps(seconds))
    return folder
