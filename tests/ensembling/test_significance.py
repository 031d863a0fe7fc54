import numpy as np
import pytest
import verdicts
from kit import pool_of
from scipy import stats
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support
from statsmodels.stats.multitest import multipletests

from nlichain.ensembling.evaluation.seeds import Matched, mean_gain
from nlichain.ensembling.evaluation.significance import Scored, compare, holm, verdict
from nlichain.ensembling.selection.selector import Options, scored_on, select_on


def pool(gold, groups=None):
    return pool_of(np.ones((1, len(gold), 3)) / 3, np.array(gold), groups)


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_the_test_is_scipys_over_swaps_of_whole_groups(metric):
    draw, groups = np.random.default_rng(0), np.repeat(np.arange(7), 12)
    gold = draw.integers(0, 3, 84)
    both = np.array([np.where(draw.random(84) < share, gold, draw.integers(0, 3, 84)) for share in (0.4, 0.6)])
    own = accuracy_score if metric == "accuracy" else lambda *labels: f1_score(*labels, average="macro")

    def gap(first, second):
        return own(gold, both[second[groups], np.arange(84)]) - own(gold, both[first[groups], np.arange(84)])

    theirs = stats.permutation_test((np.zeros(7, int), np.ones(7, int)), gap, permutation_type="samples")
    found = compare(pool(gold, groups), *both).gain(metric)
    assert (found.value, found.p) == pytest.approx((theirs.statistic, theirs.pvalue))


@pytest.mark.parametrize(("groups", "finding"), [(1, "unknown"), (5, "unknown"), (6, "gain")])
def test_six_groups_are_the_fewest_that_can_show_a_gain(groups, finding):
    gold = np.arange(180) % 3
    found = compare(pool(gold, np.arange(180) * groups // 180), (gold + 1) % 3, gold).gain("macro_f1")
    assert (found.finding, found.p is None, found.interval is None) == (finding, groups < 6, groups < 6)


@pytest.mark.parametrize("groups", [6, 12])
def test_equal_models_seldom_get_a_finding(groups):
    assert max(verdicts.false_findings(groups, 300)) <= 0.07


def test_a_true_gain_of_five_points_is_found():
    assert min(verdicts.power(25)) >= 0.8


@pytest.mark.parametrize("case", [(2, True, 300, 300, 0.95), (3, False, 300, 10, 0.6), (40, False, 400, 400, 0.6)])
def test_intervals_hold_the_truth(case):
    for given, held in verdicts.coverage(*case, draws=300, gains=False).values():
        assert held >= 0.9 * given > 100


def test_a_gains_interval_holds_the_truth():
    for given, held in verdicts.coverage(3, False, 300, 10, 0.6, draws=150).values():
        assert held >= 0.9 * given > 100


@pytest.mark.parametrize("case", [(1000, 1000, 0), (300, 6, 0.2)])
def test_the_difference_that_is_called_detectable_is_mostly_found(case):
    assert 0.7 <= verdicts.promised_power(*case, draws=100) <= 0.95


@pytest.mark.parametrize("case", [(2, 1, 1), (1, 4, 2)])
def test_two_seeds_that_happen_to_agree_are_no_finding(case):
    assert verdicts.false_transfers(*case, draws=200) <= 0.07


def test_a_loss_lies_within_the_interval_that_its_sentence_gives():
    gold = np.arange(100) % 3
    gain = compare(pool(gold), gold, np.where(np.arange(100) < 30, (gold + 1) % 3, gold)).gain("accuracy")
    assert "by 30.0 points (95% interval +20.4 to +39.6," in verdict(gain, "accuracy", "", "A", "B")


def test_a_faultless_score_and_two_equal_ones_still_have_a_width():
    gold = np.arange(30) % 3
    found = compare(pool(gold), gold, gold)
    assert 0.8 < found.first.estimate("accuracy").interval[0] < 0.9
    assert (found.gain("accuracy").p, found.gain("accuracy").interval[1] > 0.05) == (1, True)


def test_a_label_that_dev_lacks_costs_one_error_and_is_warned_of():
    gold = np.arange(200) % 2
    good, poor = np.where(np.arange(200) < 9, 1 - gold, gold), np.where(np.arange(200) < 60, 1 - gold, gold)
    good[-1] = 2
    found = select_on(pool_of(np.eye(3)[[poor, good]], gold), Options("macro_f1")).summary()
    assert found["best_single"]["id"] == "m01"
    assert found["best_single"]["dev_macro_f1"] == pytest.approx(f1_score(gold, good, labels=[0, 1], average="macro"))
    assert found["ensemble"]["dev_macro_f1_interval"] is None
    assert ["dev lacks the label 'neutral'" in found["warnings"][0], "withheld" in found["warnings"][1]] == [True] * 2


def test_a_model_of_one_label_is_set_beside_the_majority_baseline():
    skewed = pool_of(np.eye(2)[np.zeros((1, 100), int)], (np.arange(100) < 3).astype(int))
    found = scored_on(select_on(skewed, Options()), skewed).summary()
    assert found["ensemble"]["test_accuracy"] == found["majority_baseline"]["test_accuracy"] == 0.97
    said = " ".join(found["warnings"])
    assert all(text in said for text in ("one label, 'contradiction', for every test pair", "too small to calibrate"))
    assert found["per_class"]["test"]["entailment"] == {"precision": None, "recall": 0, "f1": 0, "support": 3}


def test_figures_by_class_and_holms_correction_match_the_libraries():
    draw = np.random.default_rng(0)
    gold, said, p_values = draw.integers(0, 3, 90), draw.integers(0, 3, 90), draw.random(6) / 4
    ours = [list(each.values()) for each in Scored(pool(gold), said).per_class().values()]
    assert np.transpose(ours) == pytest.approx(np.array(precision_recall_fscore_support(gold, said)))
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def runs(draw, shares):
    own = pool(np.arange(3000) % 3)
    return [Scored(own, np.where(draw.random(3000) < share, own.gold, (own.gold + 1) % 3)) for share in shares]


def test_lucky_seeds_are_no_finding_about_a_way_of_training_although_the_models_differ():
    draw, findings = np.random.default_rng(0), {0: [], 0.2: []}
    for true in (0, 0.2) * 60:
        first, second = (runs(draw, draw.normal(0.6 + gain, 0.04, 3)) for gain in (0, true))
        findings[true].append(mean_gain([Matched(first, second, "ppp")], "accuracy").finding)
    assert (findings[0].count("none") >= 55, findings[0.2].count("gain") >= 55) == (True, True)
    assert mean_gain([Matched(first[:1], second[:1], "p")], "accuracy").finding == "unknown"


def test_trials_that_share_a_lucky_prefix_count_as_one():
    draw = np.random.default_rng(0)
    first, second = runs(draw, [0.6] * 8), runs(draw, [0.6] * 4 + [0.8] * 4)
    found = [mean_gain([Matched(first, second, starts)], "accuracy").finding for starts in ("abcdefgh", "aaaabbbb")]
    assert found == ["gain", "none"]
