"""Measures how many pairs one added row or one corrected label moves in a new folder, and the test split's size."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from harness import require_data, table
from sets import drawn

from nlichain.search.config.schema import Target
from nlichain.search.study.data.splits import assign_splits
from nlichain.trainables.data.pairs import PairSet

TARGET = Target.model_validate({"train": "pairs.csv", "test": 0.2, "folds": 5})
SEEDS = 10
CHANGES = 5  # of each kind, for each seed
CASES = (  # the set, its size, and the mean number of pairs of a simulated patient. With None, a premise is a group
    ("HealthVer", 400, None),
    ("COVID-Fact", 400, None),
    ("SICK", 1000, None),
    ("SICK", 100, None),
    ("SICK", 400, 4),
    ("SICK", 400, 10),
    ("SICK", 400, 20),
)


def with_patients(pairs: PairSet, mean_size: int, rng: np.random.Generator) -> PairSet:
    patients = rng.integers(0, len(pairs) // mean_size, len(pairs))
    rows = zip(pairs.pairs, patients, strict=True)
    return replace(pairs, pairs=[pair._replace(group=str(patient)) for pair, patient in rows])


def moved_shares(pairs: PairSet, seed: int, rng: np.random.Generator) -> Iterator[tuple[float, float]]:
    """Yield, for each change to one row, the share of pairs that move at all, and that move into or out of test."""
    sides = np.array(assign_splits(pairs, TARGET, seed).names)
    for row in rng.choice(len(pairs), CHANGES, replace=False).tolist():
        before, pair, after = pairs.pairs[:row], pairs.pairs[row], pairs.pairs[row + 1 :]
        relabelled = pair._replace(label=pairs.labels[pairs.labels.index(pair.label or "") - 1])
        for rows, old in (([*before, *after], np.delete(sides, row)), ([*before, relabelled, *after], sides)):
            new = np.array(assign_splits(replace(pairs, pairs=rows), TARGET, seed).names)
            yield (new != old).mean(), ((new == "test") != (old == "test")).mean()


def main() -> None:
    require_data()
    rows = []
    for name, size, patient_size in CASES:
        moved, errors = [], []
        for seed in range(SEEDS):
            rng = np.random.default_rng(seed)
            (pairs,) = drawn(name, [size], seed)
            if patient_size:
                pairs = with_patients(pairs, patient_size, rng)
            moved += moved_shares(pairs, seed, rng)
            errors.append(abs(len(assign_splits(pairs, TARGET, seed).rows("test")) / len(pairs) - 0.2))
        shares, across_test = np.array(moved).T
        groups = f"patients of about {patient_size} pairs" if patient_size else "premises"
        figures = (shares.mean(), shares.max(), (shares > 0.05).mean(), across_test.max())
        rows.append([name, size, groups, *(f"{figure:.1%}" for figure in figures), f"{100 * np.mean(errors):.1f}"])
    header = ["Set", "Pairs", "Groups", "Moved, mean", "Moved, most", "Changes that move over 5%"]
    header += ["Into or out of test, most", "Error in test's share, points"]
    table(f"{SEEDS * CHANGES * 2} changes of one row", header, rows)


if __name__ == "__main__":
    main()
