"""Compares nlichain with Transformers' Trainer, AutoGluon and TF-IDF, each trained from the same labels.

Every result is one line of scoreboard.jsonl. A result that is there is not measured again, so the command resumes.
Run nothing else meanwhile, because two entrants get another's time as their limit.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import psutil
from harness import NLICHAIN, ROOT, hardware, require_data, table
from sets import CONFIRMING_FILES, FILES, read_set, write_pairs

from nlichain.trainables.common.environment import keep_private
from nlichain.trainables.data.fingerprints import fingerprints_of
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.splitting import sample

RESULTS = Path(__file__).with_suffix(".jsonl")
SMALL = "cross-encoder/nli-MiniLM2-L6-H768"
BASE = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
SETS = [*FILES, *CONFIRMING_FILES]
CASES = [*product(SETS, [300]), *product(["SICK", "HealthVer"], [100, 1000])]  # a set, and the number of labels
TEST_PAIRS = 800
ENTRANTS = {  # in the order in which they run
    "tfidf": "TF-IDF",
    "trainer-small": "Trainer, small",
    "trainer-base": "Trainer, base",
    "nlichain": "nlichain",
    "nlichain-limited": "nlichain in that Trainer's time",
    "autogluon": "AutoGluon in nlichain's time",
}
TIME_FROM = {"nlichain-limited": "trainer-base", "autogluon": "nlichain"}
Result = dict[str, Any]


class Key(NamedTuple):
    set: str
    labels: int
    seed: int
    entrant: str


def stored_results(path: Path) -> dict[Key, Result]:
    lines = path.read_text().splitlines() if path.exists() else []
    return {Key(*(result[name] for name in Key._fields)): result for result in map(json.loads, lines)}


def drawn_pairs(key: Key) -> tuple[PairSet, PairSet]:
    """Return a random sample of the training file, and a fixed sample of the test split without those pairs."""
    train, test = read_set(key.set)
    train = sample(train, key.labels, key.seed)
    test = sample(test, TEST_PAIRS, 0)
    return train, test.take(np.flatnonzero(~np.isin(fingerprints_of(test.texts), fingerprints_of(train.texts))))


def watched(command: Sequence[object]) -> tuple[str, Result]:
    """Run a command, and return its output with its seconds and the peak memory of all its processes together."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=errors)
        peak = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                infos = [each.memory_info() for each in (process, *process.children(recursive=True))]
                # The libraries' pages are shared, so they count once.
                peak = max(peak, sum(info.rss - info.shared for info in infos) + max(info.shared for info in infos))
            time.sleep(0.5)
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{errors.read()[-3000:]}")
        return output.read(), {"seconds": round(seconds, 1), "gigabytes": round(peak / 1e9, 2)}


def run_nlichain(folder: Path, seconds: float | None) -> tuple[list[str], Result]:
    """Run `check` and then `run`. Return the ensemble's test labels, and the run's cost, estimate and plan."""
    from nlichain.search.study.bundle import stored_test_predictions
    from nlichain.search.study.directory import StudyDirectory
    from nlichain.search.study.selection import require_selection

    flags = [folder / "train.jsonl", "--test", folder / "test.jsonl", "--out", folder / "out"]
    details: Result = {}
    if seconds:
        flags += ["--time-limit", f"{seconds:.0f}s"]
    else:
        estimate = json.loads(watched([*NLICHAIN, "check", *flags, "--json"])[0])
        details["estimated_seconds"] = estimate["estimated_seconds"]
        details["estimated_gigabytes"] = round((estimate["estimated_memory_bytes"] or 0) / 1e9, 2)
    details |= watched([*NLICHAIN, "run", *flags])[1]
    directory = StudyDirectory(folder / "out")
    manifest = directory.manifest()
    ensemble = require_selection(directory).ensemble
    scored = stored_test_predictions(directory, manifest, ensemble)
    details["plan"] = {
        "encoders": list(manifest.encoders),
        "folds": manifest.folds,
        **{name: manifest.identity[f"training.{name}"] for name in ("tuned_layers", "max_epochs")},
        "cut_to": [trial.cut_to for trial in directory.trials() if trial.is_cut],
        "members": ensemble.members,
    }
    return [scored.pool.labels[index] for index in scored.predictions.ravel()], details


def measure(key: Key, limit: float | None, autogluon_python: str, folder: Path) -> Result:
    train, test = drawn_pairs(key)
    for split, pairs in (("train", train), ("test", test)):
        write_pairs(folder / f"{split}.jsonl", {split: pairs})
    if key.entrant.startswith("nlichain"):
        labels, details = run_nlichain(folder, limit)
    else:
        arguments = {
            "tfidf": ["tfidf"],
            "trainer-small": ["trainer", "--checkpoint", SMALL, "--learning-rate", 5e-5],
            "trainer-base": ["trainer", "--checkpoint", BASE, "--learning-rate", 2e-5],
            "autogluon": ["autogluon", "--checkpoint", BASE, "--seconds", limit],
        }[key.entrant]
        python = autogluon_python if key.entrant == "autogluon" else sys.executable
        output, details = watched(
            [python, Path(__file__).with_name("peers.py"), *arguments, folder, "--seed", key.seed]
        )
        labels = json.loads(output.splitlines()[-1])
    is_right = np.array([label == pair.label for label, pair in zip(labels, test.pairs, strict=True)])
    commit = subprocess.run(["git", "-C", ROOT, "rev-parse", "--short", "HEAD"], capture_output=True, text=True).stdout
    return {
        **key._asdict(),
        "accuracy": round(float(is_right.mean()), 4),
        "pairs": len(is_right),
        **details,
        "hardware": hardware(),
        "commit": commit.strip(),
        "is_right": np.packbits(is_right).tobytes().hex(),  # one bit for each test pair, for paired differences
    }


def by_pair(results: dict[Key, Result], name: str, labels: int, entrant: str, seeds: Sequence[int]) -> np.ndarray:
    """Return whether each test pair was right, for these seeds one after another."""
    runs = (results[Key(name, labels, seed, entrant)] for seed in seeds)
    bits = (np.unpackbits(np.frombuffer(bytes.fromhex(run["is_right"]), np.uint8))[: run["pairs"]] for run in runs)
    return np.concatenate(list(bits)).astype(float)


def mean_and_error(values: np.ndarray, n_seeds: int) -> tuple[float, float]:
    """Return the mean and its standard error over test pairs. The seeds share their pairs, so they count once."""
    return float(values.mean()), float(values.std(ddof=1)) / math.sqrt(len(values) / n_seeds)


def print_tables(results: dict[Key, Result]) -> None:
    def seeds_of(name: str, labels: int, *entrants: str) -> list[int]:
        seeds = sorted({key.seed for key in results})
        return [seed for seed in seeds if all(Key(name, labels, seed, entrant) in results for entrant in entrants)]

    def score(name: str, labels: int, entrant: str) -> str:
        if not (seeds := seeds_of(name, labels, entrant)):
            return "not run"
        mean, error = mean_and_error(by_pair(results, name, labels, entrant, seeds), len(seeds))
        seconds = fmean(results[Key(name, labels, seed, entrant)]["seconds"] for seed in seeds)
        return f"{mean:.3f} ± {error:.3f}, {seconds:,.0f} s"

    def lead(name: str, ours: str, peer: str) -> tuple[float, float] | None:
        if not (seeds := seeds_of(name, 300, ours, peer)):
            return None
        difference = by_pair(results, name, 300, ours, seeds) - by_pair(results, name, 300, peer, seeds)
        return mean_and_error(100 * difference, len(seeds))

    cases = [(name, labels) for name, labels in CASES if any(key[:2] == (name, labels) for key in results)]
    rows = [
        [
            name,
            f"{labels:,}",
            len(seeds_of(name, labels, "nlichain")),
            *(score(name, labels, each) for each in ENTRANTS),
        ]
        for name, labels in cases
    ]
    table("Test accuracy and seconds", ["Set", "Labels", "Seeds", *ENTRANTS.values()], rows)
    rows = []
    peers = [("nlichain", peer) for peer in ENTRANTS if not peer.startswith("nlichain")]
    for ours, peer in [*peers, ("nlichain-limited", "trainer-base")]:
        leads = [lead(name, ours, peer) for name in SETS]
        if all(leads):
            means, errors = zip(*leads, strict=True)
            leads.append((fmean(means), math.hypot(*errors) / len(SETS)))
        else:
            leads.append(None)
        cells = ["{:+.1f} ± {:.1f}".format(*each) if each else "not run" for each in leads]
        rows.append([ENTRANTS[ours], ENTRANTS[peer], *cells])
    table("The lead in points at 300 labels", ["Of", "Over", *SETS, "Mean"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--labels", nargs="+", type=int, choices=[100, 300, 1000], default=[100, 300, 1000])
    parser.add_argument("--entrants", nargs="*", choices=ENTRANTS, default=list(ENTRANTS), help="None only prints.")
    parser.add_argument("--seeds", type=int, default=1, help="Each seed draws other labels.")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--autogluon-python", default=sys.executable)
    parser.add_argument("--keep", type=Path, help="Keep each run's files in a folder below this one.")
    arguments = parser.parse_args()
    keep_private()
    results = stored_results(arguments.results)
    for seed, (name, labels), entrant in product(range(arguments.seeds), CASES, ENTRANTS):
        key = Key(name, labels, seed, entrant)
        if key in results or not (
            name in arguments.sets and labels in arguments.labels and entrant in arguments.entrants
        ):
            continue
        require_data()
        pacer = key._replace(entrant=TIME_FROM[entrant]) if entrant in TIME_FROM else None
        if pacer and pacer not in results:
            sys.exit(f"{entrant} gets the time of {pacer.entrant}, which has not run on {name}. Add it to --entrants.")
        if pacer and results[pacer]["hardware"] != hardware():
            sys.exit(
                f"{entrant} gets the time of {pacer.entrant}, which ran on {name} with {results[pacer]['hardware']}. "
                f"Run it there, or delete that line of {arguments.results}."
            )
        with tempfile.TemporaryDirectory() as scratch:
            folder = arguments.keep / "-".join(map(str, key)) if arguments.keep else Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            results[key] = measure(key, pacer and results[pacer]["seconds"], arguments.autogluon_python, folder)
        with arguments.results.open("a") as stream:
            stream.write(json.dumps(results[key]) + "\n")
        print({name: value for name, value in results[key].items() if name != "is_right"}, file=sys.stderr, flush=True)
    print_tables(results)


if __name__ == "__main__":
    main()
