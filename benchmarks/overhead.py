"""What a study spends beside its training, and how well it foretells its time. Parts: start, fill, spare, estimates."""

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
TINY, MINILM = "google/bert_uncased_L-2_H-128_A-2", "sentence-transformers/all-MiniLM-L6-v2"
SICK = {"train": DATA / "sick/train_1000.tsv", "dev": DATA / "sick/SICK_trial.txt"}


class Watched(NamedTuple):
    seconds: float
    states: list[tuple[float, int, float | None]]  # when, the stages that ran, and the seconds said to be left


class Watcher(Progress):
    def show(self, state: ProgressState | None) -> None:
        print(
            json.dumps([time.time(), len(state.running) if state else 0, state and state.seconds_left]),
            file=sys.__stdout__,
        )


def watched(file: Path, out: Path) -> Watched:
    began = time.time()
    found = timed([sys.executable, __file__, "--watch", file, out])
    states = map(json.loads, found.output.splitlines())
    return Watched(found.seconds, [(when - began, running, left) for when, running, left in states])


def write_rows(path: Path, source: Path, count: int) -> Path:
    path.write_text("".join(source.read_text("utf-8").splitlines(keepends=True)[: count + 1]), "utf-8")
    return path


def start(scratch: Path) -> None:
    from nlichain.search.commands.demo import generated_pairs, write_pairs

    archive = subprocess.run(["git", "-C", ROOT, "archive", FIRST_RELEASE], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
    (scratch / ".links/nlichain/__init__.py").touch()  # else today's package wins over a namespace package
    for name, count, seed in (("train", 400, 0), ("dev", 100, 1)):
        write_pairs(scratch / f"{name}.jsonl", generated_pairs(count, seed))
    study = {
        "target": {"train": "train.jsonl", "dev": "dev.jsonl"},
        "encoders": [ROOT / "tests/fixtures/format-1/encoder"],
        "search": {"trials": 12, "learning_rate": {"low": 1e-3, "high": 1e-2}, "prune": False},
        "training": {"max_epochs": 2},
    }
    command = [*NLICHAIN, "run", write_study(scratch / "study.yaml", study), "--out"]
    sides = {"old": ["env", f"PYTHONPATH={scratch / '.links'}"], "new": []}
    rounds = [
        [timed([*own, *command, scratch / f"{at}{side}"]).seconds for side, own in sides.items()] for at in range(4)
    ]
    old, new = zip(*rounds[1:], strict=True)  # the first round compiles the old source
    ratios = sorted(ours / theirs for theirs, ours in rounds[1:])
    cells = [f"{median(old):.1f}", f"{median(new):.1f}", "{1:.2f} ({0:.2f} to {2:.2f})".format(*ratios)]
    table("Twelve trials on 400 pairs", [f"{FIRST_RELEASE}, s", "Today, s", "Ratio"], [cells])


def fill(scratch: Path) -> None:
    """Scoring counts at each stage's fastest rate, so the share errs low."""
    found, out = watched(write_study(scratch / "study.yaml", sick_study()), scratch / "out"), scratch / "out"
    active = [at for at, (_, running, _) in enumerate(found.states) if running]
    span, busy = found.states[active[-1] + 1][0] - found.states[max(active[0] - 1, 0)][0], 0.0
    dev, test = (
        len((out / f"predictions/{split}/labels.csv").read_text().splitlines()) - 1 for split in ("dev", "test")
    )
    for path in (*out.glob("trials/*.json"), *out.glob("prefixes/*.json")):
        outcome = json.loads(path.read_text())["outcome"]
        scored = dev * len(outcome["epochs"]) + test * (outcome["done"] and path.parent.name == "trials")
        busy += sum(epoch["seconds"] for epoch in outcome["epochs"]) + scored * outcome["seconds_per_pair"]
    cells = [f"{found.seconds:.0f}", f"{span:.0f}", f"{busy / span / len(os.sched_getaffinity(0)):.0%}"]
    table("examples/sick.yaml", ["Seconds", "From first stage to last", "Training and scoring"], [cells])


def spare(scratch: Path) -> None:
    def epoch(**resources: int) -> float:
        study = {"target": SICK, "encoders": [MINILM], "search": {"trials": 1}, "training": {"max_epochs": 1}}
        file, out = write_study(scratch / "study.yaml", study | {"resources": resources}), tempfile.mkdtemp(dir=scratch)
        timed([*NLICHAIN, "run", file, "--out", out])
        return json.loads(Path(out, "trials/t000.json").read_text())["outcome"]["epochs"][0]["seconds"]

    rounds = [(epoch(cpus_per_trial=1), epoch()) for _ in range(3)]
    cells = [*(f"{median(each):.1f}" for each in zip(*rounds, strict=True)), f"{median(a / b for a, b in rounds):.2f}"]
    table("Seconds for an epoch of a lone MiniLM trial", ["One core", "With the spare ones", "Faster by"], [cells])


def studies(scratch: Path) -> dict[str, dict[str, Any]]:
    few = {name: write_rows(scratch / f"{name}.tsv", SICK[name], size) for name, size in (("train", 300), ("dev", 100))}
    health = {
        name: write_rows(scratch / f"covid-{name}.tsv", DATA / f"covidfact/{name}.tsv", size)
        for name, size in (("train", 200), ("dev", 60))
    }
    fixed = {"prune": False, "learning_rate": {"low": 2e-5, "high": 1e-4}}
    return {
        "2-layer BERT, two chains, 8 trials, a large test set": {
            "target": SICK | {"test": DATA / "sick/SICK_test_annotated.txt"},
            "intermediates": {"snli": {"train": DATA / "snli/train.jsonl", "limit": 4000}},
            "encoders": [TINY],
            "chains": [[], ["snli"]],
            "search": fixed | {"trials": 8, "batch_size": [16, 32]},
            "training": {"max_epochs": 3, "intermediate": {"max_epochs": 1}},
        },
        "MiniLM, long pairs, one trial in 3 folds": {
            "target": {"train": health["train"], "folds": 3},
            "encoders": [MINILM],
            "search": fixed | {"trials": 1},
            "training": {"max_epochs": 2},
        },
        "DeBERTa-v3-xsmall, untouched and 3 trials": {
            "target": few,
            "encoders": [{"name": "cross-encoder/nli-deberta-v3-xsmall", "keep_head": True}],
            "search": fixed | {"trials": 3},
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
    lines = []
    for at, (name, study) in enumerate(studies(scratch).items()):
        file = write_study(scratch / "study.yaml", study)
        said = json.loads(timed([*NLICHAIN, "check", file, "--json"]).output)
        found = watched(file, scratch / str(at))
        when, _, left = min(found.states, key=lambda state: abs(state[0] - found.seconds / 2))
        estimate = "{:.0f} ({:.0f} to {:.0f})".format(said["estimated_seconds"], *said["estimated_seconds_interval"])
        halfway = "none" if left is None else f"{left / (found.seconds - when) - 1:+.0%}"
        lines.append(
            [name, f"{found.seconds:.0f}", estimate, f"{said['estimated_seconds'] / found.seconds - 1:+.0%}", halfway]
        )
        print(*lines[-1], sep=" | ", file=sys.stderr)
    table("Estimates", ["Study", "Seconds", "`check`", "Its error", "The display's, at half-way"], lines)


def main() -> None:
    if sys.argv[1:2] == ["--watch"]:
        import gc

        from nlichain.search.commands.run import run

        gc.set_threshold(100_000, 20, 100)  # as the command line does
        run(sys.argv[2], sys.argv[3], None, None, Watcher())
        return
    require_data()
    print(hardware())
    for part in (start, fill, spare, estimates):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))


if __name__ == "__main__":
    main()
