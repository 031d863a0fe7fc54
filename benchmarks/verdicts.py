"""Measures, in simulations, the tests' false positive rates and power, and the coverage of the intervals."""

import sys
from itertools import product

import numpy as np
from harness import table

from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.ensembling.evaluation.scores import Scored
from nlichain.ensembling.evaluation.seeds import MatchedRuns, mean_gain
from nlichain.ensembling.evaluation.significance import Comparison, Difference, compare
from nlichain.trainables.common.metrics import METRIC_NAMES

METRICS = list(METRIC_NAMES)


def simulated(
    rng: np.random.Generator, shares: np.ndarray, sizes: np.ndarray, recalls: list[np.ndarray], spread: float
) -> Comparison:
    """Simulate two models' predictions on the same pairs.

    Args:
        rng: The source of randomness.
        shares: Each label's share of the pairs.
        sizes: Each group's number of pairs.
        recalls: For each of the two models, the probability that it predicts each label correctly.
        spread: The standard deviation of a random shift in those probabilities' logits, for each model and group.
    """
    groups = np.repeat(np.arange(len(sizes)), sizes)
    n_labels = len(shares)
    gold = rng.choice(n_labels, len(groups), p=shares)
    predictions = []
    for recall in recalls:
        logits = np.log(recall / (1 - recall))[gold] + spread * rng.normal(size=len(sizes))[groups]
        wrong = (gold + rng.integers(1, n_labels, len(gold))) % n_labels
        predictions.append(np.where(rng.logistic(size=len(gold)) < logits, gold, wrong))
    return compare(Pool([], tuple(map(str, range(n_labels))), gold, groups, {}), *predictions)


def group_sizes(rng: np.random.Generator, pairs: int, groups: int) -> np.ndarray:
    """Return random, unequal group sizes that sum to `pairs`."""
    return 1 + rng.multinomial(pairs - groups, rng.dirichlet(np.ones(groups) * 2))


def share_with_finding(comparisons: list[Comparison], *findings: str) -> list[float]:
    """Return, for each metric, the share of the comparisons that have one of these findings."""
    return [float(np.mean([pair.gain(metric).finding in findings for pair in comparisons])) for metric in METRICS]


def false_findings(groups: int, draws: int) -> list[float]:
    """Return, for each metric, how often two equally good models are found to differ on 400 pairs."""
    rng = np.random.default_rng(groups)
    shares = np.array([0.6, 0.3, 0.1])
    recall = np.array([0.85, 0.75, 0.6])
    comparisons = [simulated(rng, shares, group_sizes(rng, 400, groups), [recall, recall], 0.5) for _ in range(draws)]
    return share_with_finding(comparisons, "gain", "loss")


def power(draws: int) -> list[float]:
    """Return, for each metric, how often a true gain of 5 points is detected on 1,000 independent pairs."""
    rng = np.random.default_rng(0)
    comparisons = []
    for _ in range(draws):
        gold = rng.integers(0, 3, 1000)
        case = rng.choice(4, 1000, p=[0.675, 0.075, 0.125, 0.125])  # both are right, only A, only B, or neither
        wrong = (gold + rng.integers(1, 3, 1000)) % 3
        pool = Pool([], ("a", "b", "c"), gold, np.arange(1000), {})
        comparisons.append(compare(pool, *(np.where((case == 0) | (case == only), gold, wrong) for only in (1, 2))))
    return share_with_finding(comparisons, "gain")


def false_transfers(settings: int, seeds: int, prefixes: int, draws: int) -> float:
    """Return how often a chain that is no better than direct training is found to differ from it.

    There are 1,800 pairs, and accuracy has a standard deviation of 3 points over seeds.
    """
    rng = np.random.default_rng(0)
    pool = Pool([], ("a", "b"), np.zeros(1800, int), np.arange(1800) // 10, {})
    prefix_of_run = np.arange(settings * seeds).reshape(settings, seeds) % prefixes
    n_findings = 0
    for _ in range(draws):
        difficulty = rng.random(1800)
        accuracies = rng.normal(0.7, 0.03, (2, settings, seeds))
        prefix_effects = rng.normal(0, 0.03, prefixes)
        if prefixes > 1:  # with one prefix, the finding is about that prefix, so its effect would be a true one
            accuracies[1] += prefix_effects[prefix_of_run]
        runs = [
            [[Scored(pool, (difficulty > accuracy).astype(int)) for accuracy in setting] for setting in method]
            for method in accuracies
        ]
        n_findings += mean_gain(list(map(MatchedRuns, *runs, prefix_of_run.tolist())), "accuracy").finding != "none"
    return n_findings / draws


def promised_power(pairs: int, groups: int, disagreement: float, draws: int) -> float:
    """Return how often a true difference is detected if it has the size for which `compare` promises 80% power."""
    rng = np.random.default_rng(0)
    pool = Pool([], ("a", "b"), np.zeros(pairs, int), np.arange(pairs) % groups, {})

    def measure(true_gain: float) -> Difference:
        chance = rng.random(pairs)
        first_is_wrong = (chance >= disagreement / 2) & (chance < disagreement + true_gain)
        second_is_wrong = chance < disagreement / 2
        return compare(pool, first_is_wrong.astype(int), second_is_wrong.astype(int)).gain("accuracy")

    return float(np.mean([measure(measure(0).detectable or 0).finding == "gain" for _ in range(draws)]))


def coverage(
    labels: int, skewed: bool, pairs: int, groups: int, recall: float, draws: int, gains: bool = True
) -> dict[str, tuple[int, int]]:
    """Return, for each score and gain, how many intervals were given and how many contained the true value.

    With `skewed`, the labels have unequal shares, and the rarer ones have a lower recall.
    """
    rng = np.random.default_rng([labels, pairs, groups])
    ranks = np.arange(1, labels + 1.0)
    shares = ranks ** (-(1 + 7 / labels) if skewed else 0)
    shares /= shares.sum()
    decline = 0.5 if skewed else 0.0
    recalls = [highest * (1 - decline * (ranks - 1) / (labels - 1)) for highest in (recall, 0.9 * recall + 0.099)]
    spread = 0.5 if groups < pairs else 0.0
    population = simulated(rng, shares, np.ones(300_000, int), recalls, spread)
    truth = {metric: (population.first.score(metric), population.second.score(metric)) for metric in METRICS}
    covered: dict[str, list[bool]] = {metric: [] for metric in METRICS}
    if gains:
        covered |= {f"{metric} gain": [] for metric in METRICS}
    for _ in range(draws):
        sample = simulated(rng, shares, group_sizes(rng, pairs, groups), recalls, spread)
        for metric, (first, second) in truth.items():
            if interval := sample.first.estimate(metric).interval:
                covered[metric].append(interval[0] <= first <= interval[1])
            if gains and (interval := sample.gain(metric).interval):
                covered[f"{metric} gain"].append(interval[0] <= second - first <= interval[1])
    return {name: (len(results), sum(results)) for name, results in covered.items()}


def main(draws: int) -> None:
    rows = [[groups, *(f"{s:.1%}" for s in false_findings(groups, 4 * draws))] for groups in (2, 5, 6, 10, 30, 200)]
    table(f"False positives between equally good models, in {4 * draws} draws", ["Groups", *METRICS], rows)
    table(f"Power for a true gain of 5 points, in {draws} draws", METRICS, [[f"{s:.1%}" for s in power(draws)]])
    cases = ((2, 1, 1), (4, 1, 1), (1, 2, 1), (1, 3, 1), (1, 4, 2))
    rows = [[*case, f"{false_transfers(*case, draws):.1%}"] for case in cases]
    header = ["Settings", "Seeds", "Prefixes", "False positives"]
    table(f"False positives for a chain with no effect, in {draws} draws", header, rows)
    cases = ((1000, 1000, 0), (300, 300, 0.01), (300, 300, 0.2), (300, 6, 0.2))
    rows = [[*case, f"{promised_power(*case, draws):.0%}"] for case in cases]
    table("Power where `compare` promises 80%", ["Pairs", "Groups", "Disagreement", "Power"], rows)
    rows = []
    for labels in (2, 3, 10, 40):
        cases = product((False, True), ((60, 60), (300, 300), (300, 10), (1000, 50)), (0.6, 0.95))
        results = [coverage(labels, skewed, *size, recall, draws) for skewed, size, recall in cases]
        rows.append([labels])
        for name in results[0]:
            given, covered = np.array([result[name] for result in results]).T
            worst = (covered / np.maximum(given, 1))[given >= draws / 5].min()
            rows[-1].append(f"{covered.sum() / given.sum():.0%}, {worst:.0%}, {1 - given.mean() / draws:.0%}")
    title = f"Coverage over 16 cases of {draws} draws, coverage in the worst case, and the share without an interval"
    table(title, ["Labels", *results[0]], rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 250)
