import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score

from nlichain.ensembling.selection.greedy import Greedy, winner
from nlichain.ensembling.selection.operators import Ensemble


def plain_rule(models, gold, metric, limit):
    """Select an ensemble by the rule that docs/selection.md states, in plain Python."""

    def judge(operator, picks):
        predictions, loss = [], 0.0
        for row, true in enumerate(gold):
            columns = list(zip(*(models[name][row] for name in picks), strict=True))
            join = {"sum": sum, "max": max, "product": lambda values: sum(map(math.log, values))}[operator]
            scores = [join(column) for column in columns]
            predictions.append(scores.index(max(scores)))
            weights = [math.exp(score - max(scores)) for score in scores] if operator == "product" else scores
            loss -= math.log(weights[true] / sum(weights))
        return quality(tuple(predictions)), round(loss / len(gold), 12)

    def quality(predictions, known={}):  # noqa: B006
        key = (predictions, tuple(gold), metric)
        if key not in known:
            accuracy = sum(a == b for a, b in zip(predictions, gold, strict=True)) / len(gold)
            f1 = metric == "macro_f1" and f1_score(gold, predictions, labels=sorted(set(gold)), average="macro")
            known[key] = accuracy if metric == "accuracy" else round(f1, 12)
        return known[key]

    results = []
    for rank, operator in enumerate(("sum", "product", "max")):
        picks, best = [], (-1, [])
        for _ in range(25):
            full = limit is not None and len(set(picks)) >= limit
            ranked = []
            for name in models:
                if (name in picks or not full) and not (operator == "max" and name in picks):
                    score, loss = judge(operator, [*picks, name])
                    ranked.append((-score, name not in picks, loss, name))
            if not ranked:
                break
            picks.append(min(ranked)[3])
            if -min(ranked)[0] > best[0]:
                best = -min(ranked)[0], list(picks)
        results.append((-best[0], len(set(best[1])), rank, operator, tuple(best[1])))
    return min(results)[3:]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.integers(0, 10**6), st.integers(1, 6), st.integers(1, 25), st.integers(2, 4),
    st.sampled_from(["accuracy", "macro_f1"]), st.sampled_from([None, 1, 2, 3]), st.booleans(),
)  # fmt: skip
def test_the_selector_follows_the_plain_rule(seed, models, pairs, labels, metric, limit, twin):
    rng = np.random.default_rng(seed)
    pool = {f"m{index}": rng.dirichlet(np.ones(labels), pairs) for index in range(models)}
    pool |= {"a-twin": pool["m0"].copy()} if twin else {}
    gold = rng.integers(0, labels, pairs)
    result = winner(Greedy(pool, gold, metric).paths(max_members=limit))
    lists = {name: values.tolist() for name, values in pool.items()}
    assert (result.operator, result.picks) == plain_rule(lists, gold.tolist(), metric, limit)


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
@pytest.mark.parametrize("labels", [2, 40, 127, 128, 300])
def test_scores_are_right_for_many_labels_and_a_tie_goes_to_the_earlier_label(metric, labels):
    rng = np.random.default_rng(0)
    gold = rng.integers(0, labels, 60)
    votes = {f"m{index}": rng.integers(1, 4, (60, labels)) + np.eye(labels)[gold] for index in range(3)}
    pool = {name: counts / counts.sum(1, keepdims=True) for name, counts in votes.items()}
    for path in Greedy(pool, gold, metric).paths():
        for rounds in (1, len(path.picks)):
            predicted = Ensemble(path.operator, path.picks[:rounds]).predict(pool)
            f1 = f1_score(gold, predicted, labels=np.unique(gold), average="macro")
            assert path.scores[rounds - 1] == pytest.approx(
                f1 if metric == "macro_f1" else accuracy_score(gold, predicted)
            )
