"""What the search does with failures. Results are simulated, so that many orders of events can be tried."""

import math
from collections import Counter

import pytest
from kit import new_schedule, scored, simulate

from nlichain.search.study.records import PrefixRecord
from nlichain.trainables.stage import Failure

RANGE = {"low": 1e-5, "high": 1e-2}
CHAINS = [[], ["first"], ["second"], ["first", "second"], ["second", "first"]]


def trials_after(file, out, result_of, slots=2, seed=0):
    schedule = new_schedule(file, out)
    ran = simulate(schedule, result_of, slots, seed)
    return sorted(schedule.trials.by_id.values(), key=lambda trial: trial.number), ran


@pytest.mark.parametrize("rates", [RANGE, [1e-3, 1e-4]])
@pytest.mark.parametrize("chains", [[[]], CHAINS, CHAINS[1:]])
@pytest.mark.parametrize("kind", ["diverged", "error", "lost", "in trials alone"])
def test_an_encoder_that_always_fails_gets_at_most_four_trials(study, tmp_path, rates, chains, kind):
    def result_of(stage, item):
        if stage.encoder == "good" or (kind == "in trials alone" and isinstance(item, PrefixRecord)):
            return scored(0.7)
        return Failure(kind.replace("in trials alone", "memory"), "broken")

    for seed, (encoders, slots) in enumerate([(["bad", "good"], 1), (["good", "bad"], 2), (["bad", "good"], 16)]):
        file = study(seed=seed, encoders=encoders, chains=chains, search={"trials": 24, "learning_rate": rates})
        trials, _ = trials_after(file, tmp_path / str(seed), result_of, slots, seed)
        bad = [trial for trial in trials if trial.encoder == "bad"]
        assert [trial.number for trial in trials] == list(range(24))
        assert (2 <= len(bad) <= 4, {trial.status for trial in bad}) == (True, {"failed"})
        assert {trial.chain for trial in trials if trial.status == "finished"} == set(map(tuple, chains))


def test_an_encoder_that_only_needs_a_lower_rate_is_not_dropped(study, tmp_path):
    def result_of(stage, item):
        diverges = (
            stage.encoder == "large" and stage.settings.learning_rate > 1e-4 and not isinstance(item, PrefixRecord)
        )
        return Failure("diverged", "diverged") if diverges else scored(0.7)

    for seed, slots in enumerate((1, 2, 8)):
        search = {"trials": 20, "learning_rate": [1e-3, 1e-4]}
        file = study(encoders=["large", "small"], chains=CHAINS, search=search)
        trials, _ = trials_after(file, tmp_path / str(seed), result_of, slots, seed)
        assert len({(trial.config, trial.params["learning_rate"]) for trial in trials}) == 20  # the whole grid
        assert sum(trial.encoder == "large" and trial.status == "finished" for trial in trials) == 5


def test_the_search_leaves_the_rates_that_diverge(study, tmp_path):
    def result_of(stage, item):
        rate = stage.settings.learning_rate
        return Failure("diverged", "diverged") if rate > 1e-3 else scored(0.8 - 0.02 * abs(math.log10(rate / 3e-4)))

    late = []
    for seed in range(5):
        file = study(seed=seed, chains=[[]], search={"trials": 24, "learning_rate": RANGE})
        late += trials_after(file, tmp_path / str(seed), result_of)[0][12:]
    assert sum(trial.status == "failed" for trial in late) < len(late) / 4  # a random search would have a third


@pytest.mark.parametrize("rates", [RANGE, [1e-3, 1e-4]])
@pytest.mark.parametrize("slots", [1, 2, 16])
def test_a_failed_prefix_costs_one_trial(study, tmp_path, rates, slots):
    def result_of(stage, item):
        return Failure("diverged", "diverged") if isinstance(item, PrefixRecord) else scored(0.7)

    trials, ran = trials_after(study(search={"trials": 24, "learning_rate": rates}), tmp_path / "out", result_of, slots)
    assert Counter((trial.chain, trial.status) for trial in trials) == {((), "finished"): 23, (("first",), "failed"): 1}
    assert len(set(ran)) == len(ran) == 24


@pytest.mark.parametrize("rates", [RANGE, [1e-3, 1e-4]])
def test_a_search_in_which_everything_fails_still_ends(study, tmp_path, rates):
    file = study(encoders=["a", "b"], search={"trials": 10, "learning_rate": rates})
    trials, _ = trials_after(file, tmp_path / "out", lambda *_: Failure("error", "broken"))
    assert [trial.status for trial in trials] == ["failed"] * 10


def test_a_grid_does_not_repeat_a_combination_that_diverged(study, tmp_path):
    def result_of(stage, item):
        return Failure("diverged", "diverged") if stage.settings.learning_rate > 1 else scored(0.7)

    file = study(chains=[[]], search={"trials": 12, "learning_rate": [0.002, 1e6]})
    assert sum(trial.status == "failed" for trial in trials_after(file, tmp_path / "out", result_of)[0]) == 1
