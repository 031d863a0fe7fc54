"""What the search does with failures. Results are simulated, so that many orders of events can be tried."""

import math
from collections import Counter

import pytest
from kit import new_schedule, scored, simulate

from nlichain.search.study.records import PrefixRecord
from nlichain.search.tuning.allocation import ResourceAllocation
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
@pytest.mark.slow
def test_an_encoder_gets_no_new_trial_after_three_failures(study, tmp_path, rates, chains, kind):
    def result_of(stage, record):
        if stage.encoder == "good" or (kind == "in trials alone" and isinstance(record, PrefixRecord)):
            return scored(0.7)
        return Failure(kind.replace("in trials alone", "memory"), "broken")

    for seed, (encoders, slots) in enumerate([(["bad", "good"], 1), (["good", "bad"], 2), (["bad", "good"], 16)]):
        file = study(seed=seed, encoders=encoders, chains=chains, search={"trials": 24, "learning_rate": rates})
        schedule = new_schedule(file, tmp_path / str(seed))
        failures_at_creation = record_failures_at_creation(schedule, "bad")
        simulate(schedule, result_of, slots, seed)
        trials = schedule.trials.by_id.values()
        assert len(trials) == 24
        assert max(failures_at_creation) < 3
        assert {trial.status for trial in trials if trial.encoder == "bad"} == {"failed"}
        assert {trial.chain for trial in trials if trial.status == "finished"} == set(map(tuple, chains))


def record_failures_at_creation(schedule, encoder):
    """Return a list that gets, for each new trial of this encoder, the number of trials that had failed by then."""
    counts = []
    add = schedule.trials.add

    def recording_add(trial):
        if trial.encoder == encoder:
            counts.append(sum(other.status == "failed" for other in schedule.trials.by_id.values()))
        add(trial)

    schedule.trials.add = recording_add
    return counts


@pytest.mark.parametrize("encoders", [["large", "small"], ["large"]])
def test_an_encoder_is_kept_if_it_has_worked_or_is_the_only_one(study, tmp_path, encoders):
    def result_of(stage, record):
        diverges = stage.encoder == "large" and stage.settings.learning_rate > 1e-4
        return Failure("diverged", "diverged") if diverges else scored(0.7)

    rates = [1e-4, 1e-3, 2e-3, 3e-3, 1e-5] if len(encoders) > 1 else [1e-3, 2e-3, 3e-3, 1e-4, 1e-5]
    file = study(encoders=encoders, chains=[[]], search={"trials": 5 * len(encoders), "learning_rate": rates})
    trials, _ = trials_after(file, tmp_path / "out", result_of, slots=1)
    assert Counter(trial.status for trial in trials if trial.encoder == "large") == {"failed": 3, "finished": 2}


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
def test_a_chain_gets_no_new_trial_after_its_intermediate_stage_has_failed(study, tmp_path, rates, slots):
    schedule = new_schedule(study(search={"trials": 24, "learning_rate": rates}), tmp_path / "out")
    waiting = []

    def result_of(stage, record):
        if not isinstance(record, PrefixRecord):
            return scored(0.7)
        waiting.extend(trial.id for trial in schedule.trials.open if trial.chain)
        return Failure("diverged", "diverged")

    ran = simulate(schedule, result_of, slots)
    trials = schedule.trials.by_id.values()
    assert [trial.id for trial in trials if trial.chain] == waiting
    statuses = Counter((trial.chain, trial.status) for trial in trials)
    assert statuses == {((), "finished"): 24 - len(waiting), (("first",), "failed"): len(waiting)}
    assert len(set(ran)) == len(ran) == 1 + 24 - len(waiting)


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


def test_one_full_gpu_fails_no_trial_while_another_trains(study, tmp_path):
    schedule = new_schedule(study(chains=[[]], search={"trials": 6}), tmp_path / "out")
    allocation = ResourceAllocation(1, 1, 1, 1, 2)
    while on_free_gpu := schedule.next_job(allocation):
        while on_full_gpu := schedule.next_job(allocation):
            schedule.on_result(on_full_gpu.stage.key, Failure("busy", "full"))
        schedule.on_result(on_free_gpu.stage.key, scored(0.7))
    assert [trial.status for trial in schedule.trials.by_id.values()] == ["finished"] * 6


@pytest.mark.parametrize("slots", [1, 2, 16])
def test_a_search_ends_if_every_gpu_is_full_and_leaves_its_trials_for_the_next_run(study, tmp_path, slots):
    trials, _ = trials_after(study(), tmp_path / "out", lambda *_: Failure("busy", "full"), slots)
    assert [(trial.status, trial.retry) for trial in trials] == [("failed", True)] * 4
