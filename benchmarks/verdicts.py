"""Whether findings and intervals keep their word, in simulation. It needs no data."""

import sys
from itertools import product

import numpy as np
from harness import table

from nlichain.ensembling.pool import Pool
from nlichain.ensembling.significance import METRICS, Comparison, compare
from nlichain.trainables.common.metrics import score


def simulated(
    draw: np.random.Generator, shares: np.ndarray, sizes: np.ndarray, skills: list[np.ndarray], spread: float
) -> Comparison:
    """Two models with a chance of being right for each label. `spread` moves each one's logit in each group."""
    groups, labels = np.repeat(np.arange(len(sizes)), sizes), len(shares)
    gold, predictions = draw.choice(labels, len(groups), p=shares), []
    for skill in skills:
        logits = np.log(skill / (1 - skill))[gold] + spread * draw.normal(size=len(sizes))[groups]
        wrong = (gold + draw.integers(1, labels, len(gold))) % labels
        predictions.append(np.where(draw.logistic(size=len(gold)) < logits, gold, wrong))
    return compare(Pool([], tuple(map(str, range(labels))), gold, groups, {}), *predictions)


def uneven(draw: np.random.Generator, pairs: int, groups: int) -> np.ndarray:
    return 1 + draw.multinomial(pairs - groups, draw.dirichlet(np.ones(groups) * 2))


def false_findings(groups: int, draws: int) -> list[float]:
    """For each metric: two equally good models, each with its own luck in each group."""
    draw, shares, skill = np.random.default_rng(groups), np.array([0.6, 0.3, 0.1]), np.array([0.85, 0.75, 0.6])
    found = [simulated(draw, shares, uneven(draw, 400, groups), [skill, skill], 0.5) for _ in range(draws)]
    return [float(np.mean([each.gain(metric).finding in ("gain", "loss") for each in found])) for metric in METRICS]


def power(draws: int) -> list[float]:
    """For each metric: 1,000 independent pairs, of which 12.5% are right only in B and 7.5% only in A."""
    draw, found = np.random.default_rng(0), []
    for _ in range(draws):
        gold, case = draw.integers(0, 3, 1000), draw.choice(4, 1000, p=[0.675, 0.075, 0.125, 0.125])
        wrong, pool = (gold + draw.integers(1, 3, 1000)) % 3, Pool([], ("a", "b", "c"), gold, np.arange(1000), {})
        found.append(compare(pool, *(np.where((case == 0) | (case == own), gold, wrong) for own in (1, 2))))
    return [float(np.mean([each.gain(metric).finding == "gain" for each in found])) for metric in METRICS]


def coverage(labels: int, skewed: bool, pairs: int, groups: int, skill: float, draws: int, gains: bool = True) -> dict:
    """For each figure, the intervals that were given and those that held the truth. Skewed, rare labels are harder."""
    draw, ranks = np.random.default_rng([labels, pairs, groups]), np.arange(1, labels + 1.0)
    shares = ranks ** (-(1 + 7 / labels) if skewed else 0)
    skills = [each * (1 - 0.5 * skewed * (ranks - 1) / (labels - 1)) for each in (skill, 0.9 * skill + 0.099)]
    shares, spread = shares / shares.sum(), 0.5 * (groups < pairs)
    world = simulated(draw, shares, np.ones(300_000, int), skills, spread)
    truth = {
        m: [score(m, world.first.pool.gold, own.predictions) for own in (world.first, world.second)] for m in METRICS
    }
    found: dict[str, list[bool]] = {f"{metric}{what}": [] for what in ("", " gain")[: 1 + gains] for metric in METRICS}
    for _ in range(draws):
        each = simulated(draw, shares, uneven(draw, pairs, groups), skills, spread)
        for metric, (first, second) in truth.items():
            if interval := each.first.estimate(metric).interval:
                found[metric].append(interval[0] <= first <= interval[1])
            if gains and (interval := each.gain(metric).interval):
                found[f"{metric} gain"].append(interval[0] <= second - first <= interval[1])
    return {name: (len(held), sum(held)) for name, held in found.items()}


def main(draws: int) -> None:
    rows = [[groups, *(f"{s:.1%}" for s in false_findings(groups, 4 * draws))] for groups in (2, 5, 6, 10, 30, 200)]
    table(f"Findings between equal models, in {4 * draws} draws", ["Groups", *METRICS], rows)
    table(f"A true gain of 5 points is found, in {draws} draws", METRICS, [[f"{s:.1%}" for s in power(draws)]])
    rows = []
    for labels in (2, 3, 10, 40):
        cases = product((False, True), ((60, 60), (300, 300), (300, 10), (1000, 50)), (0.6, 0.95))
        found = [coverage(labels, skewed, *size, skill, draws) for skewed, size, skill in cases]
        rows.append([labels])
        for name in found[0]:
            given, held = np.array([each[name] for each in found]).T
            worst = (held / np.maximum(given, 1))[given >= draws / 5].min()
            rows[-1].append(f"{held.sum() / given.sum():.0%}, {worst:.0%}, {1 - given.mean() / draws:.0%}")
    title = f"Intervals that hold the truth, over 16 cases of {draws} draws and in the worst; and the share withheld"
    table(title, ["Labels", *found[0]], rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
