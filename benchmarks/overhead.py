"""Measures a study's overhead and the accuracy of its time estimates.

The arguments name the parts to run: start, fill, threads, estimates. Without arguments, all of them run.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from harness import DATA, NLICHAIN, ROOT, hardware, require_data, sick_study, table, timed, write_study

from nlichain.search.tuning.progress import Progress, ProgressState

FIRST_RELEASE = "c1a19c7"
TINY = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SICK = {"train": DATA / "sick/train_1000.tsv", "dev": DATA / "sick/SICK_trial.txt"}


class Update(NamedTuple):
    """One update of the progress display."""

    seconds: float  # since the process started
    running_stages: int
    seconds_left: float | None


class JsonProgress(Progress):
    """Prints each update of the progress display as a line of JSON."""

    def show(self, state: ProgressState | None) -> None:
        fields = [len(state.running), state.seconds_left] if state else [0, None]
        print(json.dumps([time.time(), *fields]), file=sys.__stdout__)


def run_with_updates(file: Path, out: Path) -> tuple[float, list[Update]]:
    """Run a study in a new process, and return its duration in seconds and the updates of its progress display."""
    started = time.time()
    result = timed([sys.executable, __file__, "--watch", file, out])
    lines = map(json.loads, result.output.splitlines())
    return result.seconds, [Update(when - started, running, left) for when, running, left in lines]


def copy_first_rows(source: Path, target: Path, count: int) -> Path:
    target.write_text("".join(source.read_text("utf-8").splitlines(keepends=True)[: count + 1]), "utf-8")
    return target


def start(scratch: Path) -> None:
    """Compare the duration of a tiny study, which is mostly start-up time, with the first release."""
    from nlichain.search.commands.demo import generated_pairs, write_pairs

    archive = subprocess.run(["git", "-C", ROOT, "archive", FIRST_RELEASE], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
    (scratch / ".links/nlichain/__init__.py").touch()  # Python prefers any regular package to a namespace package
    for name, count, seed in (("train", 400, 0), ("dev", 100, 1)):
        write_pairs(scratch / f"{name}.jsonl", generated_pairs(count, seed))
    study = {
        "target": {"train": "train.jsonl", "dev": "dev.jsonl"},
        "encoders": [ROOT / "tests/fixtures/format-1/encoder"],
        "search": {"trials": 12, "learning_rate": {"low": 1e-3, "high": 1e-2}, "prune": False},
        "training": {"max_epochs": 2},
    }
    command = [*NLICHAIN, "run", write_study(scratch / "study.yaml", study), "--out"]
    rounds = []
    for index in range(4):
        old = timed(["env", f"PYTHONPATH={scratch / '.links'}", *command, scratch / f"old-{index}"])
        new = timed([*command, scratch / f"new-{index}"])
        rounds.append((old.seconds, new.seconds))
    del rounds[0]  # the first round also compiles the old source
    lowest, middle, highest = sorted(new_seconds / old_seconds for old_seconds, new_seconds in rounds)
    medians = [f"{median(seconds):.1f}" for seconds in zip(*rounds, strict=True)]
    row = [*medians, f"{middle:.2f} ({lowest:.2f} to {highest:.2f})"]
    table("Twelve trials on 400 pairs", [f"{FIRST_RELEASE}, s", "Current code, s", "Ratio"], [row])


def fill(scratch: Path) -> None:
    """Measure the share of the cores' time that examples/sick.yaml spends on training and scoring.

    Scoring is counted at each stage's fastest rate, so the true share is a little higher.
    """
    out = scratch / "out"
    seconds, updates = run_with_updates(write_study(scratch / "study.yaml", sick_study()), out)
    active = [index for index, update in enumerate(updates) if update.running_stages]
    span = updates[active[-1] + 1].seconds - updates[max(active[0] - 1, 0)].seconds

    def count_pairs(split: str) -> int:
        return len((out / f"predictions/{split}/labels.csv").read_text().splitlines()) - 1

    busy = 0.0
    for path in (*out.glob("trials/*.json"), *out.glob("prefixes/*.json")):
        outcome = json.loads(path.read_text())["outcome"]
        scored_pairs = count_pairs("dev") * len(outcome["epochs"])
        if outcome["done"] and path.parent.name == "trials":
            scored_pairs += count_pairs("test")
        busy += sum(epoch["seconds"] for epoch in outcome["epochs"]) + scored_pairs * outcome["seconds_per_pair"]
    row = [f"{seconds:.0f}", f"{span:.0f}", f"{busy / span / len(os.sched_getaffinity(0)):.0%}"]
    table("examples/sick.yaml", ["Seconds", "From first stage to last", "Training and scoring"], [row])


def threads(scratch: Path) -> None:
    """Compare an epoch of a study's only trial on one core and on all cores."""

    def epoch_seconds(**resources: int) -> float:
        study = {"target": SICK, "encoders": [MINILM], "search": {"trials": 1}, "training": {"max_epochs": 1}}
        file = write_study(scratch / "study.yaml", study | {"resources": resources})
        out = tempfile.mkdtemp(dir=scratch)
        timed([*NLICHAIN, "run", file, "--out", out])
        return json.loads(Path(out, "trials/t000.json").read_text())["outcome"]["epochs"][0]["seconds"]

    rounds = [(epoch_seconds(cpus_per_trial=1), epoch_seconds()) for _ in range(3)]
    medians = [f"{median(seconds):.1f}" for seconds in zip(*rounds, strict=True)]
    speed_up = median(one_core / all_cores for one_core, all_cores in rounds)
    table(
        "Seconds for an epoch of one MiniLM trial",
        ["One core", "All cores", "Speed-up"],
        [[*medians, f"{speed_up:.2f}"]],
    )


def studies(scratch: Path) -> dict[str, dict[str, Any]]:
    """Return the studies whose time is estimated, by their description."""
    small_sick = {
        split: copy_first_rows(SICK[split], scratch / f"{split}.tsv", size)
        for split, size in (("train", 300), ("dev", 100))
    }
    long_pairs = copy_first_rows(DATA / "covidfact/train.tsv", scratch / "covid-train.tsv", 200)
    unpruned = {"prune": False, "learning_rate": {"low": 2e-5, "high": 1e-4}}
    return {
        "2-layer BERT, two chains, 8 trials, a large test set": {
            "target": SICK | {"test": DATA / "sick/SICK_test_annotated.txt"},
            "intermediates": {"snli": {"train": DATA / "snli/train.jsonl", "limit": 4000}},
            "encoders": [TINY],
            "chains": [[], ["snli"]],
            "search": unpruned | {"trials": 8, "batch_size": [16, 32]},
            "training": {"max_epochs": 3, "intermediate": {"max_epochs": 1}},
        },
        "MiniLM, long pairs, one trial in 3 folds": {
            "target": {"train": long_pairs, "folds": 3},
            "encoders": [MINILM],
            "search": unpruned | {"trials": 1},
            "training": {"max_epochs": 2},
        },
        "DeBERTa-v3-xsmall, zero-shot and 3 trials": {
            "target": small_sick,
            "encoders": [{"name": "cross-encoder/nli-deberta-v3-xsmall", "keep_head": True}],
            "search": unpruned | {"trials": 3},
            "training": {"max_epochs": 2},
        },
        "2-layer BERT, 12 trials that stop early or are pruned": {
            "target": SICK,
            "encoders": [TINY],
            "search": {"trials": 12, "learning_rate": {"low": 5e-5, "high": 1e-3}},
            "training": {"max_epochs": 15, "patience": 2},
        },
    }


def estimates(scratch: Path) -> None:
    """Compare each study's duration with the estimate of `check`, and with the time left that is shown half-way."""
    rows = []
    for index, (name, study) in enumerate(studies(scratch).items()):
        file = write_study(scratch / "study.yaml", study)
        checked = json.loads(timed([*NLICHAIN, "check", file, "--json"]).output)
        estimate = checked["estimated_seconds"]
        low, high = checked["estimated_seconds_interval"]
        seconds, updates = run_with_updates(file, scratch / str(index))
        halfway = min(updates, key=lambda update: abs(update.seconds - seconds / 2))
        display_error = "none"
        if halfway.seconds_left is not None:
            display_error = f"{halfway.seconds_left / (seconds - halfway.seconds) - 1:+.0%}"
        check_cells = [f"{estimate:.0f} ({low:.0f} to {high:.0f})", f"{estimate / seconds - 1:+.0%}"]
        rows.append([name, f"{seconds:.0f}", *check_cells, display_error])
        print(*rows[-1], sep=" | ", file=sys.stderr)
    table("Estimates", ["Study", "Seconds", "`check`", "Error of `check`", "Error of the display, half-way"], rows)


def main() -> None:
    if sys.argv[1:2] == ["--watch"]:
        import gc

        from nlichain.search.commands.run import run

        gc.set_threshold(100_000, 20, 100)  # as the command line does
        run(sys.argv[2], sys.argv[3], None, None, JsonProgress())
        return
    require_data()
    print(hardware())
    for part in (start, fill, threads, estimates):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))


if __name__ == "__main__":
    main()
