"""Accuracy on SICK. Name parts to run only those: steps (packed against stock), seeds (single against ensembles)."""

import json
import sys
import tempfile
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from harness import NLICHAIN, require_data, sick_study, table, timed, write_study


def run(study: dict[str, Any], out: Path) -> dict[str, Any]:
    timed([*NLICHAIN, "run", write_study(out.with_suffix(".yaml"), study), "--out", out])
    return json.loads((out / "summary.json").read_text())


def steps(scratch: Path) -> None:
    rows = []
    for step in ("tuned", "stock"):
        study = sick_study() | {"chains": [[]], "search": {"trials": 5, "learning_rate": [4e-4], "prune": False}}
        study["training"]["step"] = step
        del study["target"]["test"]
        scores = [trial["dev_accuracy"] for trial in run(study, scratch / step)["trials"]]
        rows.append([step, f"{mean(scores):.3f}", f"{stdev(scores) / len(scores) ** 0.5:.3f}"])
    table("Five seeds, direct, learning rate 4e-4, batch 16", ["Step", "Mean dev accuracy", "Standard error"], rows)


def seeds(scratch: Path) -> None:
    found: dict[str, list[list[float]]] = {"Best single": [], "At most three": [], "Ensemble": []}
    for seed in range(3):
        out = scratch / f"seed-{seed}"
        whole = run(sick_study() | {"seed": seed}, out)
        three = json.loads(
            timed([*NLICHAIN, "select", out, "--max-members", 3, "--json", "--out", scratch / "three"]).output
        )
        for name, figures in zip(found, (whole["best_single"], three["ensemble"], whole["ensemble"]), strict=True):
            members = figures.get("members") or [figures["id"]]
            cost = sum(
                json.loads((out / f"trials/{key}.json").read_text())["outcome"]["seconds_per_pair"] for key in members
            )
            found[name].append(
                [*(figures[f"{split}_accuracy"] for split in ("dev", "cv", "test")), len(members), 1000 * cost]
            )
        print(seed, {name: own[-1] for name, own in found.items()}, file=sys.stderr)
    rows = []
    for name, own in found.items():
        *scores, members, cost = zip(*own, strict=True)
        rows.append(
            [name, *(f"{mean(s):.3f} ± {stdev(s):.3f}" for s in scores), f"{mean(members):.1f}", f"{mean(cost):.2f}"]
        )
    table(
        "Three study seeds, mean ± SD",
        ["Model", "Dev", "Cross-validated", "Test", "Members", "Seconds for 1,000 pairs"],
        rows,
    )


if __name__ == "__main__":
    require_data()
    for part in (steps, seeds):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
