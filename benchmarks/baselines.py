"""Compares the fitted baselines with stock TF-IDF models, and reads the outcome of studies with shuffled labels."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from folds import relabelled, rows_of, run
from harness import DATA, require_data, table
from recipe import SMALL
from sets import FILES
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from nlichain.ensembling.candidates.kinds import KINDS
from nlichain.trainables.common.environment import keep_private
from nlichain.trainables.data.preprocessing import Preprocessing
from nlichain.trainables.data.reading.reader import read_pairs

SETS = FILES | {"MultiNLI": ("multinli/train.tsv", "multinli/dev.tsv")}
STOCK_INPUTS = {"hypothesis_only": lambda pair: pair[1], "bag_of_words": " ".join}
TARGETS = {
    "Folds and test": {"folds": 5, "test": 0.2},
    "Folds alone": {"folds": 5},
    "Hold-out and test": {"dev": 0.15, "test": 0.2},
    "Hold-out alone": {"dev": 0.15},
}
N_SEEDS = 5


def strength(name: str) -> list[object]:
    """Return a row with the test accuracy of each baseline and of its stock counterpart, and the fitting time."""
    train, test = (read_pairs(DATA / file) for file in SETS[name])
    labels, gold = ([pair.label for pair in pairs.pairs] for pairs in (train, test))
    order = sorted(set(labels))
    scores = [max(test.label_counts.values()) / len(test)]
    seconds = 0.0
    for kind, text_of in STOCK_INPUTS.items():
        began = time.process_time()
        files = KINDS[kind].fit(train.texts, labels, "accuracy")
        seconds += time.process_time() - began
        probabilities = KINDS[kind].load(files, order, Preprocessing(False, 128))(test.texts)
        stock = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression(max_iter=1000))
        stock.fit(list(map(text_of, train.texts)), labels)
        scores.append(np.mean(np.array(order)[probabilities.argmax(1)] == gold))
        scores.append(stock.score(list(map(text_of, test.texts)), gold))
    return [name, f"{len(train):,}", *(f"{score:.3f}" for score in scores), f"{seconds:.1f}"]


def shuffled(name: str, work: Path) -> list[object]:
    """Run studies on shuffled labels, and return a row that counts their findings and their suspect labels."""
    findings = []
    n_suspects = 0
    for seed in range(N_SEEDS):
        folder, _ = relabelled(name, 400, 1, seed, work)
        study = {
            "target": {"train": "train.jsonl", **TARGETS[name]},
            "encoders": [SMALL],
            "search": {"trials": 3, "learning_rate": {"low": 1e-4, "high": 1e-3}, "prune": False},
            "training": {"max_epochs": 4},
            "resources": {"gpus_per_trial": 0},
        }
        summary, _ = run(study, folder / "out", work)
        findings.append(summary["outcome"]["finding"])
        n_suspects += len(rows_of(folder / "out/tables/suspect-labels.csv"))
    return [name, *map(findings.count, ("better", "unclear", "no_better")), n_suspects]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["strength", "shuffled"])
    arguments = parser.parse_args()
    require_data()
    keep_private()
    if "strength" in arguments.parts:
        header = ["Set", "Training pairs", "Majority label", "Hypothesis alone", "Stock", "Bag of words", "Stock"]
        table("Test accuracy of the baselines", [*header, "Seconds"], map(strength, SETS))
    if "shuffled" in arguments.parts:
        with tempfile.TemporaryDirectory() as work:
            header = ["Splits", "`better`", "`unclear`", "`no_better`", "Suspect labels"]
            table("Shuffled labels", header, [shuffled(name, Path(work)) for name in TARGETS])


if __name__ == "__main__":
    main()
