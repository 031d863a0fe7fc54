"""Folds against a hold-out, and which single model to export. Also shuffled and mistaken labels.

Each draw takes its labelled pairs from a set's training file, and 1,000 others that lie outside every fold. Defaults
are chosen on those others; the test split is only reported. Stages run without Ray, as in the tests, to save its start.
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
from nlichain.ensembling.selection.selector import Options, select_from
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


def rows_of(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def accuracy(out: Path, members: dict[str, int], operator: Any, part: str) -> float:
    """On the pairs of the study's test file whose ids begin with `part`."""
    gold = [row for row in rows_of(out / "predictions/test/labels.csv") if row["id"].startswith(part)]
    labels, found = sorted({row["label"] for row in gold}), {}
    for name in members:
        rows = {row["id"]: row for row in rows_of(out / f"predictions/test/{name}.csv")}
        found[name] = np.array([[float(rows[row["id"]][label]) for label in labels] for row in gold])
    picks = tuple(name for name, times in members.items() for _ in range(times))
    predicted = Ensemble(operator, picks).scores(found).argmax(1)
    return fmean(labels[at] == row["label"] for at, row in zip(predicted, gold, strict=True))


def single_models(folder: Path, best: dict[str, Any], work: Path) -> Figures:
    """Three ways to one model from the best trial, on the outside pairs."""
    from nlichain.ensembling.serving.export import Bundle
    from nlichain.ensembling.serving.predictor import Predictor
    from nlichain.ensembling.serving.single import single_model
    from nlichain.search.study.bundle import bundle_of, require_selection

    directory, pairs = StudyDirectory(folder / "folds"), read_pairs(folder / "outside.jsonl").pairs
    trials, name = directory.trials(), best["id"]
    choice = require_selection(directory).replace(ensemble=Ensemble("sum", (name,)))
    bundle = bundle_of(directory, directory.manifest(), choice, trials)
    held_out = [stage.outcome.best.accuracy for trial in trials if trial.id == name for stage in trial.stages]
    fold = replace(bundle.config.members[name], checkpoints=(bundle.config.checkpoints(name)[np.argmax(held_out)],))

    def scored(model: Bundle) -> float:
        found = Predictor(model).probabilities([(pair.premise, pair.hypothesis) for pair in pairs]).argmax(1)
        return fmean(model.config.meanings[at] == pair.label for at, pair in zip(found, pairs, strict=True))

    # The outside pairs are this study's dev only so that each epoch is scored. The last counts, so they choose nothing.
    run(settings({"train": "train.jsonl", "dev": "outside.jsonl"}, 1, [best["learning_rate"]]), folder / "refit", work)
    return {
        "best fold": scored(replace(bundle, config=replace(bundle.config, members={name: fold}))),
        "soup": scored(single_model(bundle, name, 1, [])),
        "refit": StudyDirectory(folder / "refit").trials()[0].outcome.epochs[-1].accuracy,
    }


def draw(name: str, size: int, seed: int, work: Path) -> Figures:
    """Both studies of one draw. Their test file is the outside pairs, and at 600 labels the test split too."""
    folder = work / f"{name}-{size}-{seed}"
    if (kept := folder.with_suffix(".json")).exists():
        return json.loads(kept.read_text())
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    labelled, outside = drawn(name, [size, OUTSIDE], seed)
    scored = {"outside": outside} | ({"test": test_split(name)} if size == 600 else {})
    for file, parts in {"train": {"train": labelled}, "outside": {"outside": outside}, "test": scored}.items():
        write_pairs(folder / f"{file}.jsonl", parts)
    found: Figures = {}
    for kind, split in SPLITS.items():
        out, target = folder / kind, {"train": "train.jsonl", "test": "test.jsonl"} | split
        summary, found[f"{kind} seconds"] = run(settings(target), out, work)
        ensemble = summary["ensemble"]
        found |= {f"{kind} {figure}": ensemble[f"{figure}_accuracy"] for figure in ("dev", "cv")}
        for part in scored:
            found[f"{kind} {part}"] = accuracy(out, ensemble["members"], ensemble["operator"], part)
        for trial in summary["trials"]:
            found[f"{kind} {trial['id']}"] = accuracy(out, {trial["id"]: 1}, "sum", "outside")
        found[f"{kind} best"] = found[f"{kind} {summary['best_single']['id']}"]
    best = next(trial for trial in summary["trials"] if trial["id"] == summary["best_single"]["id"])
    found |= single_models(folder, best, work)
    kept.write_text(json.dumps(found))
    shutil.rmtree(folder)
    return found


def points(values: list[float]) -> str:
    """Their mean and its standard error, in points."""
    return f"{100 * fmean(values):+.2f} ± {100 * stdev(values) / len(values) ** 0.5:.2f}"


def less(draws: list[Figures], first: str, second: str) -> str:
    return points([each[first] - each[second] for each in draws])


def mean(draws: list[Figures], figure: str, digits: int = 3) -> str:
    return f"{fmean(each[figure] for each in draws):.{digits}f}"


def report(found: dict[tuple[str, int], list[Figures]]) -> None:
    tested = {name: draws for (name, size), draws in found.items() if size == 600}
    header = ["Set", "Draws", "Hold-out", "Folds", "Difference", "Seconds"]
    rows = [
        [
            name,
            len(draws),
            *(mean(draws, f"{kind} test") for kind in SPLITS),
            less(draws, "folds test", "hold-out test"),
            ", ".join(mean(draws, f"{kind} seconds", 0) for kind in SPLITS),
        ]
        for name, draws in tested.items()
    ]
    table("Test accuracy with 600 labels", header, rows)
    estimates = [f"{kind} {figure}" for kind in SPLITS for figure in ("dev", "cv")]
    errors = {own: [each[own] - each[f"{own.split()[0]} test"] for each in tested.get("SICK", [])] for own in estimates}
    rows = [[own, points(values), points(list(map(abs, values)))] for own, values in errors.items() if values]
    table("Estimates of SICK's test accuracy", ["Estimate", "Error", "Absolute error"], rows)
    header = ["Set", "Labels", "Draws", "Hold-out", "Folds", "One trial in folds", "Best fold", "Soup", "Refit"]
    rows = [
        [name, size, len(draws), mean(draws, "hold-out outside")]
        + [less(draws, own, "hold-out outside") for own in ("folds outside", "folds t000")]
        + [less(draws, own, "folds outside") for own in ("best fold", "soup", "refit")]
        for (name, size), draws in sorted(found.items())
    ]
    table("On the outside pairs: folds less the hold-out, and single models less the folds' ensemble", header, rows)


def relabelled(name: str, size: int, share: float, seed: int, work: Path) -> tuple[Path, set[str]]:
    """A folder with SICK pairs, and the ids whose label changed. With a share of 1, the labels are shuffled."""
    (pairs,), random = drawn("SICK", [size], seed), np.random.default_rng(seed)
    labels = [pair.label for pair in pairs.pairs]
    changed = random.permutation(len(labels))[: round(share * len(labels))]
    if share == 1:
        labels = [labels[row] for row in changed]
    for row in changed if share < 1 else ():
        labels[row] = str(random.choice([label for label in pairs.labels if label != labels[row]]))
    (folder := work / f"{name}-{seed}").mkdir(exist_ok=True)
    rows = (
        {"id": row, "premise": pair.premise, "hypothesis": pair.hypothesis, "label": label}
        for row, (pair, label) in enumerate(zip(pairs.pairs, labels, strict=True))
    )
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder, set(map(str, changed))


def shuffled(seed: int, work: Path) -> list[object]:
    from nlichain.search.config.loader import read_study
    from nlichain.search.study.data.corpus import read_target

    folder, _ = relabelled("shuffled", 300, 1, seed, work)
    study = settings({"train": "train.jsonl", "folds": 5}, 24, {"low": 1e-4, "high": 1e-3})
    summary, _ = run(study, folder / "out", work)
    folds = read_target(read_study(folder / "out.yaml").study).by_fold
    shared = sum(len({p.group for p in part.train.pairs} & {p.group for p in part.dev.pairs}) for part in folds)
    ensemble, majority = summary["ensemble"], summary["majority_baseline"]["dev_accuracy"]
    scored = select_from(folder / "out/predictions", Options()).comparisons["cv"].second
    _, guessed, pairs = scored.counts.sum(0)
    chance = guessed @ pairs / pairs.sum() ** 2  # the accuracy of the same guesses, dealt out at random
    figures = (majority, chance, ensemble["dev_accuracy"], ensemble["cv_accuracy"], *ensemble["cv_accuracy_interval"])
    return [seed, *(f"{figure:.3f}" for figure in figures), shared]


def suspects(seed: int, work: Path) -> list[object]:
    folder, changed = relabelled("suspects", 1200, 0.1, seed, work)
    run(settings({"train": "train.jsonl", "folds": 5}), folder / "out", work)
    return [seed, sum(row["id"] in changed for row in rows_of(folder / "out/tables/suspect-labels.csv")[:50])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=[*DRAWS, "shuffled", "suspects"])
    parser.add_argument("--work", type=Path, help="a folder that keeps finished draws, to go on from")
    arguments = parser.parse_args()
    require_data()
    keep_private()
    work = arguments.work or Path(tempfile.mkdtemp())
    work.mkdir(exist_ok=True)
    draw("SICK", 60, 0, work)  # trains the prefix, so that no timed draw pays for it
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        counts = {case: count for part in arguments.parts for case, count in DRAWS.get(part, {}).items()}
        jobs = {case: [pool.submit(draw, *case, seed, work) for seed in range(count)] for case, count in counts.items()}
        if jobs:
            report({case: [job.result() for job in own] for case, own in jobs.items()})
        if "shuffled" in arguments.parts:
            header = ["Seed", "Majority", "Chance", "Dev", "Cross-validated", "From", "To", "Groups on both sides"]
            table("Shuffled labels", header, pool.map(shuffled, range(2), [work] * 2))
        if "suspects" in arguments.parts:
            table("Changed labels among 50 suspects", ["Seed", "Changed"], pool.map(suspects, range(6), [work] * 6))
    if not arguments.work:
        shutil.rmtree(work)


if __name__ == "__main__":
    main()
