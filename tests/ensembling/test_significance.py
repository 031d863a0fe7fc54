import numpy as np
import pytest
import verdicts
from kit import pool_of
from scipy import stats
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support
from statsmodels.stats.multitest import multipletests

from nlichain.ensembling.evaluation.scores import NONE, Scored
from nlichain.ensembling.evaluation.seeds import MatchedRuns, mean_gain
from nlichain.ensembling.evaluation.significance import compare, holm, verdict
from nlichain.ensembling.selection.selector import Options, scored_on, select_on


def pool(gold, groups=None):
    return pool_of(np.ones((1, len(gold), 3)) / 3, np.array(gold), groups)


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_the_permutation_test_by_group_matches_scipy(metric):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(7), 12)
    gold = rng.integers(0, 3, 84)
    both = np.array([np.where(rng.random(84) < share, gold, rng.integers(0, 3, 84)) for share in (0.4, 0.6)])
    score = accuracy_score if metric == "accuracy" else lambda *labels: f1_score(*labels, average="macro")

    def gap(first, second):
        return score(gold, both[second[groups], np.arange(84)]) - score(gold, both[first[groups], np.arange(84)])

    expected = stats.permutation_test((np.zeros(7, int), np.ones(7, int)), gap, permutation_type="samples")
    result = compare(pool(gold, groups), *both).gain(metric)
    assert (result.value, result.p) == pytest.approx((expected.statistic, expected.pvalue))


@pytest.mark.parametrize(("groups", "finding"), [(1, "unknown"), (5, "unknown"), (6, "gain")])
def test_six_groups_are_the_fewest_that_can_show_a_gain(groups, finding):
    gold = np.arange(180) % 3
    result = compare(pool(gold, np.arange(180) * groups // 180), (gold + 1) % 3, gold).gain("macro_f1")
    assert (result.finding, result.p is None, result.interval is None) == (finding, groups < 6, groups < 6)


@pytest.mark.parametrize("groups", [6, 12])
def test_equal_models_seldom_get_a_finding(groups):
    assert max(verdicts.false_findings(groups, 300)) <= 0.07


def test_a_true_gain_of_five_points_is_found():
    assert min(verdicts.power(25)) >= 0.8


@pytest.mark.parametrize("case", [(2, True, 300, 300, 0.95), (3, False, 300, 10, 0.6), (40, False, 400, 400, 0.6)])
def test_intervals_cover_the_true_score(case):
    for given, held in verdicts.coverage(*case, draws=300, gains=False).values():
        assert held >= 0.9 * given > 100


def test_intervals_cover_the_true_gain():
    for given, held in verdicts.coverage(3, False, 300, 10, 0.6, draws=150).values():
        assert held >= 0.9 * given > 100


@pytest.mark.parametrize("case", [(1000, 1000, 0), (300, 6, 0.2)])
def test_the_detectable_difference_has_about_80_percent_power(case):
    assert 0.7 <= verdicts.promised_power(*case, draws=100) <= 0.95


@pytest.mark.parametrize("case", [(2, 1, 1), (1, 4, 2)])
def test_two_seeds_that_happen_to_agree_are_no_finding(case):
    assert verdicts.false_transfers(*case, draws=200) <= 0.07


def test_a_loss_lies_within_the_interval_that_its_sentence_gives():
    gold = np.arange(100) % 3
    gain = compare(pool(gold), gold, np.where(np.arange(100) < 30, (gold + 1) % 3, gold)).gain("accuracy")
    assert "by 30.0 points (95% interval +20.4 to +39.6," in verdict(gain, "accuracy", "", "A", "B")


def test_a_perfect_score_and_a_zero_difference_have_intervals_of_some_width():
    gold = np.arange(30) % 3
    result = compare(pool(gold), gold, gold)
    assert 0.8 < result.first.estimate("accuracy").interval[0] < 0.9
    assert (result.gain("accuracy").p, result.gain("accuracy").interval[1] > 0.05) == (1, True)


def test_a_label_that_dev_lacks_costs_one_error_and_is_warned_of():
    gold = np.arange(200) % 2
    good, poor = np.where(np.arange(200) < 9, 1 - gold, gold), np.where(np.arange(200) < 60, 1 - gold, gold)
    good[-1] = 2
    result = select_on(pool_of(np.eye(3)[[poor, good]], gold), Options("macro_f1")).summary()
    assert result["best_single"]["id"] == "m01"
    assert result["best_single"]["dev_macro_f1"] == pytest.approx(f1_score(gold, good, labels=[0, 1], average="macro"))
    assert result["ensemble"]["dev_macro_f1_interval"] is None
    assert "dev split lacks the label 'neutral'" in result["warnings"][0]
    assert "No confidence interval" in result["warnings"][1]


def test_a_model_of_one_label_is_compared_with_the_majority_baseline():
    skewed = pool_of(np.eye(2)[np.zeros((1, 100), int)], (np.arange(100) < 3).astype(int))
    result = scored_on(select_on(skewed, Options()), skewed).summary()
    assert result["ensemble"]["test_accuracy"] == result["majority_baseline"]["test_accuracy"] == 0.97
    warnings = " ".join(result["warnings"])
    assert "On test, the selected ensemble predicts one label, 'contradiction', for every pair" in warnings
    assert "too small to calibrate" in warnings
    assert result["per_class"]["test"]["entailment"] == {"precision": None, "recall": 0, "f1": 0, "support": 3}


def test_figures_by_class_and_holms_correction_match_the_libraries():
    rng = np.random.default_rng(0)
    gold, predicted, p_values = rng.integers(0, 3, 90), rng.integers(0, 3, 90), rng.random(6) / 4
    ours = [list(figures.values()) for figures in Scored(pool(gold), predicted).per_class().values()]
    assert np.transpose(ours) == pytest.approx(np.array(precision_recall_fscore_support(gold, predicted)))
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_a_subset_of_rows_and_each_repeat_are_scored_as_sklearn_scores_them():
    rng = np.random.default_rng(0)
    gold, predicted = rng.integers(0, 3, 90), rng.integers(NONE, 3, (2, 90))
    rows = np.arange(30, 90, 2)
    subset = Scored(pool(gold, np.arange(90) // 10), predicted).on_rows(rows)
    expected = [f1_score(gold[rows], repeat[rows], labels=[0, 1, 2], average="macro") for repeat in predicted]
    assert [repeat.score("macro_f1") for repeat in subset.repeats] == pytest.approx(expected)
    assert len(subset.counts) == 6  # the groups that are left


def runs(rng, shares):
    truth = pool(np.arange(3000) % 3)
    return [Scored(truth, np.where(rng.random(3000) < share, truth.gold, (truth.gold + 1) % 3)) for share in shares]


def test_lucky_seeds_are_no_finding_about_a_way_of_training_although_the_models_differ():
    rng, findings = np.random.default_rng(0), {0: [], 0.2: []}
    for true in (0, 0.2) * 60:
        first, second = (runs(rng, rng.normal(0.6 + gain, 0.04, 3)) for gain in (0, true))
        findings[true].append(mean_gain([MatchedRuns(first, second, "ppp")], "accuracy").finding)
    assert (findings[0].count("none") >= 55, findings[0.2].count("gain") >= 55) == (True, True)
    assert mean_gain([MatchedRuns(first[:1], second[:1], "p")], "accuracy").finding == "unknown"


def test_trials_that_share_a_lucky_prefix_count_as_one():
    rng = np.random.default_rng(0)
    first, second = runs(rng, [0.6] * 8), runs(rng, [0.6] * 4 + [0.8] * 4)
    result = [
        mean_gain([MatchedRuns(first, second, starts)], "accuracy").finding for starts in ("abcdefgh", "aaaabbbb")
    ]
    assert result == ["gain", "none"]
