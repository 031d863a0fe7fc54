"""Tests that the fitted baselines are at least as strong as the usual ones, and read only what they should."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from nlichain.ensembling.candidates.kinds import KINDS
from nlichain.trainables.data.preprocessing import Preprocessing
from nlichain.trainables.data.reading.columns import Layout
from nlichain.trainables.data.reading.reader import read_pairs


def fitted(name, texts, labels, order, metric="accuracy"):
    return KINDS[name].load(KINDS[name].fit(texts, labels, metric), order, Preprocessing(False, 64))


@pytest.mark.parametrize(
    ("name", "read", "margin"), [("bag_of_words", " ".join, 0.1), ("hypothesis_only", lambda pair: pair[1], -0.02)]
)
def test_a_baseline_is_as_accurate_on_sick_as_a_stock_tf_idf_model(data, name, read, margin):
    train, test = (read_pairs(data / "sick" / file, Layout()) for file in ("train_1000.tsv", "SICK_trial.txt"))
    labels, gold = ([pair.label for pair in pairs.pairs] for pairs in (train, test))
    order = sorted(set(labels), reverse=True)
    predicted = np.array(order)[fitted(name, train.texts, labels, order)(test.texts).argmax(1)]
    stock = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(list(map(read, train.texts)), labels)
    assert np.mean(predicted == gold) > stock.score(list(map(read, test.texts)), gold) + margin


def test_only_the_bag_of_words_reads_the_premise_also_in_a_script_without_spaces():
    texts, labels = [("患者发烧", "有病"), ("患者健康", "有病")] * 5, ["yes", "no"] * 5
    new = [("他发烧了", "有病"), ("他很健康", "有病")]
    assert fitted("bag_of_words", texts, labels, ["yes", "no"])(new).argmax(1).tolist() == [0, 1]
    np.testing.assert_allclose(fitted("hypothesis_only", texts, labels, ["yes", "no"])(new), 0.5, atol=1e-3)


def test_a_label_that_a_fold_lacks_is_never_predicted():
    predict = fitted("bag_of_words", [("a", "b")], ["yes"], ["no", "yes"])
    assert predict([("unknown", "words")]).tolist() == [[0, 1]]


def test_the_classes_are_balanced_for_macro_f1():
    texts, labels = [("same", "text")] * 10, ["common"] * 9 + ["rare"]
    shares = [
        fitted("bag_of_words", texts, labels, ["common", "rare"], m)(texts)[0, 1] for m in ("accuracy", "macro_f1")
    ]
    assert shares == pytest.approx([0.1, 0.5], abs=0.01)
