"""Whether findings and intervals keep their word, in simulation. It needs no data."""

import sys
from itertools import product

import numpy as np
from harness import table

from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.ensembling.evaluation.seeds import Matched, mean_gain
from nlichain.ensembling.evaluation.significance import METRICS, Comparison, Difference, Scored, compare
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


def false_transfers(settings: int, seeds: int, prefixes: int, draws: int) -> float:
    """A chain that is no better than direct training, on 1,800 pairs. Seeds have a spread of 3 points."""
    draw, found = np.random.default_rng(0), 0
    pool = Pool([], ("a", "b"), np.zeros(1800, int), np.arange(1800) // 10, {})
    for _ in range(draws):
        hardness, starts = draw.random(1800), np.arange(settings * seeds).reshape(settings, seeds) % prefixes
        skills = draw.normal(0.7, 0.03, (2, settings, seeds))
        skills[1] += draw.normal(0, 0.03, prefixes)[starts] * (prefixes > 1)  # one prefix's luck is part of the answer
        runs = [[[Scored(pool, 1 * (hardness > skill)) for skill in own] for own in side] for side in skills]
        found += mean_gain([*map(Matched, *runs, starts.tolist())], "accuracy").finding != "none"
    return found / draws


def promised_power(pairs: int, groups: int, disagreement: float, draws: int) -> float:
    """How often the difference that two equal models' comparison calls detectable is found, once it is true."""
    draw, pool = np.random.default_rng(0), Pool([], ("a", "b"), np.zeros(pairs, int), np.arange(pairs) % groups, {})

    def compared(gain: float) -> Difference:
        luck = draw.random(pairs)  # wrong only in B, then wrong only in A
        wrong = (luck >= disagreement / 2) & (luck < disagreement + gain), luck < disagreement / 2
        return compare(pool, *(1 * each for each in wrong)).gain("accuracy")

    return float(np.mean([compared(compared(0).detectable or 0).finding == "gain" for _ in range(draws)]))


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
    cases = ((2, 1, 1), (4, 1, 1), (1, 2, 1), (1, 3, 1), (1, 4, 2))
    rows = [[*case, f"{false_transfers(*case, draws):.1%}"] for case in cases]
    table(f"Findings about a useless chain, in {draws} draws", ["Settings", "Seeds", "Prefixes", "Findings"], rows)
    cases = ((1000, 1000, 0), (300, 300, 0.01), (300, 300, 0.2), (300, 6, 0.2))
    rows = [[*case, f"{promised_power(*case, draws):.0%}"] for case in cases]
    table("The difference that `compare` calls detectable is found", ["Pairs", "Groups", "Disagreement", "Found"], rows)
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
    main(int(sys.argv[1]) if sys.argv[1:] else 250)
