"""The bag-of-words baseline: logistic regression on the TF-IDF of each side's words, and on their overlap."""

import io
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import softmax

from nlichain.ensembling.candidates.kind import Backend, Files, Kind, Texts
from nlichain.trainables.common.metrics import Metric
from nlichain.trainables.common.threads import ignoring_warnings
from nlichain.trainables.data.preprocessing import Preprocessing
from nlichain.trainables.data.words import bag_of_words

INVERSE_PENALTY = 4.0  # scikit-learn's C. benchmarks/baselines.py measures the result
N_HASHES = 2**18
N_BAGS = 3  # the premise's words, the hypothesis's words and bigrams, and the words that only one of them has
WEIGHTS = "weights.npz"


def _counts(texts: Texts) -> tuple[list[Any], np.ndarray]:
    """Return each bag's sparse word counts [pairs, hashes], and three measures of overlap [pairs, 3]."""
    from sklearn.feature_extraction import FeatureHasher

    overlaps = []

    def bags_of(pair: tuple[str, str]) -> tuple[list[str], list[str], set[str]]:
        premise, hypothesis = (bag_of_words(text.lower()) for text in pair)
        in_premise = set(premise)
        in_hypothesis = set(hypothesis)
        bigrams = set(pairwise(hypothesis))
        n_shared = len(in_premise & in_hypothesis)
        shared = (n_shared, n_shared, len(bigrams.intersection(pairwise(premise))))
        overlaps.append((shared, (len(in_premise), len(in_hypothesis), len(bigrams))))
        return premise, [*hypothesis, *map(" ".join, bigrams)], in_premise ^ in_hypothesis

    hasher = FeatureHasher(N_HASHES, input_type="string", alternate_sign=False)
    counts = hasher.transform(bag for pair in texts for bag in bags_of(pair))
    shared, totals = np.array(overlaps).swapaxes(0, 1)
    return [counts[bag::N_BAGS] for bag in range(N_BAGS)], shared / np.maximum(totals, 1)


def _features(bags: list[Any], overlaps: np.ndarray, model: dict[str, np.ndarray]) -> Any:
    """Return each bag's TF-IDF of the words that `model` knows, scaled to unit length, and then the overlaps."""
    from scipy.sparse import hstack
    from sklearn.preprocessing import normalize

    blocks = []
    for number, counts in enumerate(bags):
        known = counts[:, model[f"hashes_{number}"]]
        known.data = (1 + np.log(known.data)) * model[f"idf_{number}"][known.indices]
        blocks.append(normalize(known))
    return hstack([*blocks, overlaps], "csr")


def fit(texts: Texts, labels: Sequence[str], metric: Metric, inverse_penalty: float = INVERSE_PENALTY) -> Files:
    """Fit a model on these pairs and their labels, and return its file. For macro F1, the classes are balanced."""
    from sklearn.linear_model import LogisticRegression

    bags, overlaps = _counts(texts)
    model = {"labels": np.unique(labels)}
    for number, counts in enumerate(bags):
        hashes, n_pairs_with = np.unique(np.append(counts.indices, 0), return_counts=True)  # 0, so it is never empty
        model[f"hashes_{number}"] = hashes
        model[f"idf_{number}"] = 1 + np.log((1 + len(texts)) / (1 + n_pairs_with))
    features = _features(bags, overlaps, model)
    model["weights"] = np.zeros((len(model["labels"]), features.shape[1] + 1))
    if len(model["labels"]) > 1:
        regression = LogisticRegression(C=inverse_penalty, class_weight="balanced" if metric == "macro_f1" else None)
        with ignoring_warnings():  # a large set may need more iterations than change its predictions
            regression.fit(features, labels)
        # With two labels, scikit-learn gives only the second label's weights.
        model["weights"][-len(regression.coef_) :] = np.column_stack([regression.coef_, regression.intercept_])
    stream = io.BytesIO()
    np.savez(stream, **model)  # type: ignore[arg-type]
    return {WEIGHTS: stream.getvalue()}


def load(files: Files, labels: Sequence[str], preprocessing: Preprocessing) -> Backend:
    """Return the function that predicts with a fitted model. A label that it never saw has a probability of 0."""
    model = dict(np.load(io.BytesIO(files[WEIGHTS])))
    weights = model["weights"].T
    to_wanted_order = model["labels"][:, None] == np.array(labels)

    def predict(texts: Texts) -> np.ndarray:
        return softmax(_features(*_counts(texts), model) @ weights[:-1] + weights[-1], axis=1) @ to_wanted_order

    return predict


KIND = Kind("bag_of_words", "b", "bag of words", load=load, fit=fit, baseline=True)
