"""Compares folds with a hold-out, compares ways to export one model, and runs studies with shuffled or wrong labels.

Each draw samples its labelled pairs from a set's training file, and 1,000 further pairs that are in no fold: the
outside pairs. Defaults are chosen on the outside pairs, and the test split is only reported. Stages run without Ray,
as in the tests, which saves Ray's start-up time.
"""

import argparse
import csv
import json
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
from harness import DATA, ROOT, require_data, table, write_study
from recipe import SMALL
from sets import drawn, test_split, write_pairs

from nlichain.ensembling.selection.operators import Ensemble
from nlichain.ensembling.selection.selector import CV, Options, select_from
from nlichain.search.study.directory import StudyDirectory
from nlichain.trainables.common.environment import keep_private
from nlichain.trainables.data.reading.reader import read_pairs

DRAWS = {
    "holdout": {("SICK", 600): 20, ("HealthVer", 600): 5, ("COVID-Fact", 600): 5},
    "sizes": {("SICK", 60): 4},
}
SPLITS = {"hold-out": {"dev": 0.15, "stratify": True}, "folds": {"folds": 5}}  # the two that `run FILE` chooses from
OUTSIDE = 1000
Figures = dict[str, float]


def settings(target: dict[str, Any], trials: int = 4, rates: Any = (3e-4, 5e-4)) -> dict[str, Any]:
    return {
        "target": target,
        "intermediates": {"multinli": {"train": DATA / "multinli/train.tsv"}},
        "encoders": [SMALL],
        "chains": [["multinli"]],
        "search": {"trials": trials, "learning_rate": rates, "prune": False},
        "training": {"recipe": "anneal", "intermediate": {"learning_rate": 2e-4, "max_epochs": 2, "stop_on": "own"}},
        "resources": {"gpus_per_trial": 0},
    }


def run(study: dict[str, Any], out: Path, work: Path) -> tuple[dict[str, Any], float]:
    """Run a study in this process, and return its summary and the CPU time in seconds."""
    import pytest

    sys.path.append(str(ROOT / "tests"))
    from kit import without_ray

    from nlichain import run_study

    began = time.process_time()
    with pytest.MonkeyPatch.context() as patch:
        without_ray(patch, plots=False)
        summary = run_study(write_study(out.with_suffix(".yaml"), study), out, cache=work / "cache")
    return summary, time.process_time() - began


def rows_of(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def accuracy(out: Path, members: dict[str, int], operator: Any, part: str) -> float:
    """Return an ensemble's accuracy on the pairs of the study's test file whose ids begin with `part`."""
    gold = [row for row in rows_of(out / "predictions/test/labels.csv") if row["id"].startswith(part)]
    labels = sorted({row["label"] for row in gold})
    probabilities = {}
    for name in members:
        rows = {row["id"]: row for row in rows_of(out / f"predictions/test/{name}.csv")}
        probabilities[name] = np.array([[float(rows[row["id"]][label]) for label in labels] for row in gold])
    picks = tuple(name for name, times in members.items() for _ in range(times))
    predicted = Ensemble(operator, picks).predict(probabilities)
    return fmean(labels[index] == row["label"] for index, row in zip(predicted, gold, strict=True))


def single_models(folder: Path, best: dict[str, Any], work: Path) -> Figures:
    """Return the outside accuracy of the best trial's best fold model, its model soup, and a refit on all pairs."""
    from nlichain.ensembling.serving.export import Bundle
    from nlichain.ensembling.serving.predictor import Predictor
    from nlichain.ensembling.serving.single import single_model
    from nlichain.search.study.bundle import bundle_of
    from nlichain.search.study.candidates import trial_candidate

    directory = StudyDirectory(folder / "folds")
    pairs = read_pairs(folder / "outside.jsonl").pairs
    manifest = directory.manifest()
    name = best["id"]
    trial = next(trial for trial in directory.trials() if trial.id == name)
    bundle = bundle_of(directory, manifest, [trial_candidate(trial, manifest)], Ensemble("sum", (name,)), 1)
    member = bundle.config.members[name]
    best_fold = np.argmax([stage.outcome.best.accuracy for stage in trial.stages])
    fold = replace(member, checkpoints=(member.checkpoints[best_fold],))

    def scored(model: Bundle) -> float:
        predicted = Predictor(model).probabilities([(pair.premise, pair.hypothesis) for pair in pairs]).argmax(1)
        return fmean(model.config.meanings[index] == pair.label for index, pair in zip(predicted, pairs, strict=True))

    # The outside pairs serve as dev so that each epoch is scored. The last epoch is reported, so they select nothing.
    run(settings({"train": "train.jsonl", "dev": "outside.jsonl"}, 1, [best["learning_rate"]]), folder / "refit", work)
    return {
        "best fold": scored(replace(bundle, config=replace(bundle.config, members={name: fold}))),
        "soup": scored(single_model(bundle, name, 1, [])),
        "refit": StudyDirectory(folder / "refit").trials()[0].outcome.epochs[-1].accuracy,
    }


def draw(name: str, size: int, seed: int, work: Path) -> Figures:
    """Run one draw with a hold-out and with folds. Both score the outside pairs, and with 600 labels the test split."""
    folder = work / f"{name}-{size}-{seed}"
    saved = folder.with_suffix(".json")
    if saved.exists():
        return json.loads(saved.read_text())
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    labelled, outside = drawn(name, [size, OUTSIDE], seed)
    scored = {"outside": outside} | ({"test": test_split(name)} if size == 600 else {})
    for file, parts in {"train": {"train": labelled}, "outside": {"outside": outside}, "test": scored}.items():
        write_pairs(folder / f"{file}.jsonl", parts)
    figures: Figures = {}
    for kind, split in SPLITS.items():
        out = folder / kind
        target = {"train": "train.jsonl", "test": "test.jsonl"} | split
        summary, figures[f"{kind} seconds"] = run(settings(target), out, work)
        ensemble = summary["ensemble"]
        figures |= {f"{kind} {figure}": ensemble[f"{figure}_accuracy"] for figure in ("dev", "cv")}
        for part in scored:
            figures[f"{kind} {part}"] = accuracy(out, ensemble["members"], ensemble["operator"], part)
        for trial in summary["trials"]:
            figures[f"{kind} {trial['id']}"] = accuracy(out, {trial["id"]: 1}, "sum", "outside")
        figures[f"{kind} best"] = figures[f"{kind} {summary['best_single']['id']}"]
    best = next(trial for trial in summary["trials"] if trial["id"] == summary["best_single"]["id"])
    figures |= single_models(folder, best, work)
    saved.write_text(json.dumps(figures))
    shutil.rmtree(folder)
    return figures


def points(values: list[float]) -> str:
    """Return the mean and its standard error as text, in percentage points."""
    return f"{100 * fmean(values):+.2f} ± {100 * stdev(values) / len(values) ** 0.5:.2f}"


def difference(draws: list[Figures], first: str, second: str) -> str:
    return points([figures[first] - figures[second] for figures in draws])


def mean(draws: list[Figures], figure: str, digits: int = 3) -> str:
    return f"{fmean(figures[figure] for figures in draws):.{digits}f}"


def report(results: dict[tuple[str, int], list[Figures]]) -> None:
    tested = {name: draws for (name, size), draws in results.items() if size == 600}
    header = ["Set", "Draws", "Hold-out", "Folds", "Difference", "Seconds"]
    rows = [
        [
            name,
            len(draws),
            *(mean(draws, f"{kind} test") for kind in SPLITS),
            difference(draws, "folds test", "hold-out test"),
            ", ".join(mean(draws, f"{kind} seconds", 0) for kind in SPLITS),
        ]
        for name, draws in tested.items()
    ]
    table("Test accuracy with 600 labels", header, rows)
    estimates = [f"{kind} {figure}" for kind in SPLITS for figure in ("dev", "cv")]
    rows = []
    for estimate in estimates if "SICK" in tested else ():
        errors = [figures[estimate] - figures[f"{estimate.split()[0]} test"] for figures in tested["SICK"]]
        rows.append([estimate, points(errors), points([abs(error) for error in errors])])
    table("Estimates of SICK's test accuracy", ["Estimate", "Error", "Absolute error"], rows)
    header = ["Set", "Labels", "Draws", "Hold-out", "Folds", "One trial in folds", "Best fold", "Soup", "Refit"]
    rows = [
        [name, size, len(draws), mean(draws, "hold-out outside")]
        + [difference(draws, figure, "hold-out outside") for figure in ("folds outside", "folds t000")]
        + [difference(draws, figure, "folds outside") for figure in ("best fold", "soup", "refit")]
        for (name, size), draws in sorted(results.items())
    ]
    table("On the outside pairs: folds minus the hold-out, and single models minus the folds' ensemble", header, rows)


def relabelled(name: str, size: int, share: float, seed: int, work: Path) -> tuple[Path, set[str]]:
    """Write SICK pairs with a share of wrong labels. Return their folder and the changed ids. A share of 1 shuffles."""
    (pairs,) = drawn("SICK", [size], seed)
    random = np.random.default_rng(seed)
    labels = [pair.label for pair in pairs.pairs]
    changed = random.permutation(len(labels))[: round(share * len(labels))]
    if share == 1:
        labels = [labels[row] for row in changed]
    else:
        for row in changed:
            labels[row] = str(random.choice([label for label in pairs.labels if label != labels[row]]))
    folder = work / f"{name}-{seed}"
    folder.mkdir(exist_ok=True)
    rows = (
        {"id": row, "premise": pair.premise, "hypothesis": pair.hypothesis, "label": label}
        for row, (pair, label) in enumerate(zip(pairs.pairs, labels, strict=True))
    )
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder, set(map(str, changed))


def shuffled(seed: int, work: Path) -> list[object]:
    """Run a study on shuffled labels, and return a row that shows whether its estimates stay at chance."""
    from nlichain.search.config.loader import read_study
    from nlichain.search.study.data.corpus import read_target

    folder, _ = relabelled("shuffled", 300, 1, seed, work)
    study = settings({"train": "train.jsonl", "folds": 5}, 24, {"low": 1e-4, "high": 1e-3})
    summary, _ = run(study, folder / "out", work)
    folds = read_target(read_study(folder / "out.yaml").study).by_fold
    shared = sum(len({p.group for p in part.train.pairs} & {p.group for p in part.dev.pairs}) for part in folds)
    ensemble = summary["ensemble"]
    majority = summary["majority_baseline"]["dev_accuracy"]
    scored = select_from(folder / "out/predictions", Options()).ensemble_by_split[CV]
    _, guessed, pairs = scored.counts.sum(0)
    chance = guessed @ pairs / pairs.sum() ** 2  # the accuracy of the same predictions in a random order
    figures = (majority, chance, ensemble["dev_accuracy"], ensemble["cv_accuracy"], *ensemble["cv_accuracy_interval"])
    return [seed, *(f"{figure:.3f}" for figure in figures), shared]


def suspects(seed: int, work: Path) -> list[object]:
    """Run a study with 10% wrong labels, and return a row with how many of its top 50 suspects are among those."""
    folder, changed = relabelled("suspects", 1200, 0.1, seed, work)
    run(settings({"train": "train.jsonl", "folds": 5}), folder / "out", work)
    return [seed, sum(row["id"] in changed for row in rows_of(folder / "out/tables/suspect-labels.csv")[:50])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=[*DRAWS, "shuffled", "suspects"])
    parser.add_argument("--work", type=Path, help="a folder that keeps finished draws, so that a later run can resume")
    arguments = parser.parse_args()
    require_data()
    keep_private()
    work = arguments.work or Path(tempfile.mkdtemp())
    work.mkdir(exist_ok=True)
    draw("SICK", 60, 0, work)  # trains the prefix, so that its time is not counted in any draw
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        counts = {case: count for part in arguments.parts for case, count in DRAWS.get(part, {}).items()}
        jobs = {case: [pool.submit(draw, *case, seed, work) for seed in range(count)] for case, count in counts.items()}
        if jobs:
            report({case: [job.result() for job in futures] for case, futures in jobs.items()})
        if "shuffled" in arguments.parts:
            header = ["Seed", "Majority", "Chance", "Dev", "Cross-validated", "From", "To", "Groups on both sides"]
            table("Shuffled labels", header, pool.map(shuffled, range(2), [work] * 2))
        if "suspects" in arguments.parts:
            table("Changed labels among 50 suspects", ["Seed", "Changed"], pool.map(suspects, range(6), [work] * 6))
    if not arguments.work:
        shutil.rmtree(work)


if __name__ == "__main__":
    main()
