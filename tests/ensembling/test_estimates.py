import numpy as np
import pytest
from kit import pool_of
from scipy import special, stats
from sklearn.metrics import f1_score
from statsmodels.api import OLS
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import proportion_confint

from nlichain.ensembling.evaluation.significance import compare
from nlichain.ensembling.selection.calibration import fit_temperature
from nlichain.ensembling.selection.cross_validation import folds, held_out_predictions
from nlichain.ensembling.selection.operators import OPERATORS
from nlichain.ensembling.selection.selector import Options, scored_on, select_on


def noise(seed, models, pairs):
    rng = np.random.default_rng(seed)
    return pool_of(rng.dirichlet(np.ones(3), (models, pairs)), rng.integers(0, 3, pairs))


@pytest.mark.slow
def test_on_pure_noise_cross_validation_gives_a_third_while_dev_is_optimistically_biased():
    result = [select_on(noise(seed, 30, 300), Options()).summary()["ensemble"] for seed in range(10)]
    assert np.mean([ensemble["cv_accuracy"] for ensemble in result]) == pytest.approx(1 / 3, abs=0.025)
    assert np.mean([ensemble["dev_accuracy"] for ensemble in result]) > 0.42


@pytest.mark.slow
def test_with_no_true_gain_the_verdict_seldom_claims_one():
    claims = {"cv": 0, "test": 0}
    for seed in range(200):
        dev = noise(seed, 8, 150)
        selection = scored_on(select_on(dev, Options(cv=False)), noise(1000 + seed, 8, 150))
        claims["test"] += selection.verdict[0] == "gain"
        predictions = held_out_predictions(dev, "accuracy", OPERATORS[seed % 3 :][:1], [1, None])
        claims["cv"] += compare(dev, predictions[1], predictions[None]).gain("accuracy").finding == "gain"
    assert max(claims.values()) <= 18, claims


def test_a_real_gain_is_found_and_dev_alone_gives_no_verdict():
    rng = np.random.default_rng(0)
    gold = rng.integers(0, 3, 400)
    pool = pool_of(special.softmax(0.7 * np.eye(3)[gold] + rng.normal(size=(8, 400, 3)), -1), gold)
    assert select_on(pool, Options()).verdict[0] == "gain"
    assert select_on(pool, Options(cv=False)).verdict[0] == "unknown"
    assert select_on(pool, Options(members=("m01", "m02"))).verdict[0] == "unknown"


def test_a_group_lies_in_one_fold_and_each_row_is_held_out_once():
    groups = np.random.default_rng(0).integers(0, 23, 200)
    masks = list(folds(groups, 1))
    assert (np.sum(masks, axis=0) == 1).all()
    assert not any(set(groups[held]) & set(groups[~held]) for held in masks)


def predictors(pool, rng, shares):
    return [np.where(rng.random(len(pool.gold)) < share, pool.gold, (pool.gold + 1) % 3) for share in shares]


def test_intervals_and_mcnemar_match_statsmodels_and_scipy():
    pool = noise(0, 1, 2000)
    single, ensemble = predictors(pool, np.random.default_rng(1), (0.78, 0.81))
    result, right = compare(pool, single, ensemble), [single == pool.gold, ensemble == pool.gold]
    assert result.mcnemar_p == pytest.approx(mcnemar(stats.contingency.crosstab(*right).count, exact=True).pvalue)
    assert result.first.estimate("accuracy").interval == pytest.approx(
        proportion_confint(right[0].sum(), 2000, method="wilson"), abs=1e-4
    )
    paired = stats.ttest_rel(right[1] * 1.0, right[0] * 1.0).confidence_interval()
    assert result.gain("accuracy").interval == pytest.approx(tuple(paired), abs=1e-4)
    assert result.gain("accuracy").p == pytest.approx(result.mcnemar_p, abs=0.005)
    assert result.second.estimate("macro_f1").value == pytest.approx(f1_score(pool.gold, ensemble, average="macro"))


def test_intervals_resample_whole_groups():
    groups, rng = np.repeat(np.arange(200), 10), np.random.default_rng(0)
    pool = pool_of(np.ones((1, 2000, 3)) / 3, rng.integers(0, 3, 2000), groups)
    (prediction,) = predictors(pool, rng, [rng.choice([0.3, 1.0], 200)[groups]])
    clustered = OLS((prediction == pool.gold) * 1.0, np.ones(2000)).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert compare(pool, prediction, prediction).first.estimate("accuracy").interval == pytest.approx(
        clustered.conf_int()[0], abs=0.006
    )


def test_the_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    true = rng.dirichlet(np.ones(3), 20_000)
    gold = (rng.random((20_000, 1)) > true.cumsum(1)).sum(1)
    assert fit_temperature("product", 7 * np.log(true), gold) == pytest.approx(7, rel=0.05)
    assert fit_temperature("max", true**0.5, gold) == pytest.approx(0.5, rel=0.05)
