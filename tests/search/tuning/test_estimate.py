"""Time estimates from given rates and a fake clock. benchmarks/overhead.py compares them with real runs."""

import json
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
from kit import new_schedule, scored

from nlichain.search.tuning import estimate, workload
from nlichain.search.tuning.allocation import ResourceAllocation
from nlichain.search.tuning.cost import CostModel
from nlichain.search.tuning.estimate import ProgressTracker, estimate_run, remaining_work
from nlichain.search.tuning.workload import Rate
from nlichain.trainables.stage import Epoch, Outcome

TWO_SLOTS = ResourceAllocation(1, 0, 1, 1, 2)
ONE_SLOT = replace(TWO_SLOTS, slots=1)
RATE = Rate(training=0.1, scoring=0.01)
# In seconds at that rate: three epochs of training and validation, then the test split, and 2 s of overhead.
TRIAL = 3 * (48 + 3) + 4 + 2
PREFIX = 3 * (400 + 3) + 2


def costs_of(schedule, allocation):
    """Return a cost model in which every pair has ten tokens."""
    return CostModel(schedule.plan, allocation, schedule.n_trials, lambda _, pairs: 10 * len(pairs))


@pytest.fixture(autouse=True)
def simple_overheads(monkeypatch):
    monkeypatch.setattr(estimate, "STARTING_SECONDS", 0)
    monkeypatch.setattr(estimate, "CLOSING_SECONDS", 0)
    monkeypatch.setattr(workload, "STAGE_OVERHEAD_SECONDS", 2)


def estimated(file, out, allocation=TWO_SLOTS, cached=False):
    schedule = new_schedule(file, out)
    plan = schedule.plan
    costs = costs_of(schedule, allocation)
    costs.probed_rates = dict.fromkeys(plan.encoders, RATE)
    work = remaining_work(plan, plan.untrained_prefixes(plan.configs, lambda _: cached), [], [], schedule.n_trials)
    return estimate_run(costs, work, 0)


@pytest.mark.parametrize(
    ("slots", "cached", "seconds"),
    [(1, False, PREFIX + 4 * TRIAL), (2, False, PREFIX + TRIAL), (2, True, 2 * TRIAL), (8, True, TRIAL)],
)
def test_trials_wait_for_their_prefix_and_for_a_worker(study, tmp_path, slots, cached, seconds):
    result = estimated(study(), tmp_path / "out", replace(TWO_SLOTS, slots=slots), cached)
    assert result.seconds == pytest.approx(seconds)
    assert result.interval[0] < seconds < result.interval[1]


def test_a_prefix_on_two_workers_computes_twice_as_fast_and_occupies_both(study, tmp_path):
    result = estimated(study(), tmp_path / "out", replace(TWO_SLOTS, prefix_workers=2))
    assert result.seconds == pytest.approx((PREFIX - 2) / 2 + 2 + 2 * TRIAL)


def test_every_trial_of_a_large_search_counts(study, tmp_path):
    result = estimated(study(chains=[[]], search={"trials": 5000}), tmp_path / "out")
    assert result.seconds == pytest.approx(2500 * TRIAL)


def test_finished_folds_and_epochs_are_not_counted(study, tmp_path):
    schedule = new_schedule(study(target={"folds": 3}, chains=[[]], search={"trials": 1}), tmp_path / "out")
    first, second = (schedule.next_job(TWO_SLOTS).stage.key for _ in range(2))
    costs = costs_of(schedule, ONE_SLOT)
    costs.probed_rates = dict.fromkeys(schedule.plan.encoders, RATE)
    schedule.on_result(first, scored(0.5))
    schedule.on_result(second, scored(0.5, done=False))
    (trial,) = schedule.trials.open
    _, started, waiting = schedule.plan.stages_of(trial)
    result = estimate_run(costs, remaining_work(schedule.plan, [], [], [trial], 0), 0)
    assert result.seconds == pytest.approx(costs.seconds(started, RATE, 2) + costs.seconds(waiting, RATE, 3))


def test_the_interval_runs_from_the_earliest_stop_to_the_last_epoch(study, tmp_path):
    file = study(chains=[[]], search={"trials": 10, "prune": True}, training={"max_epochs": 50, "patience": 4})
    low, high = estimated(file, tmp_path / "out", ONE_SLOT).interval
    assert (low / 0.7, high / 1.4) == pytest.approx((4 * (5 * 51 + 6) + 6 * (2 * 51 + 6), 10 * (50 * 51 + 6)))


def test_a_time_limit_bounds_the_estimate(study, tmp_path):
    result = estimated(study(time_limit="1m"), tmp_path / "out")
    assert result.interval[0] < result.seconds <= 60 <= result.interval[1] < 70


def test_a_real_epoch_replaces_the_probed_rate_of_its_encoder(study, tmp_path):
    schedule = new_schedule(study(encoders=["a", "b"], chains=[[]]), tmp_path / "out")
    costs = costs_of(schedule, ONE_SLOT)
    costs.probed_rates = {"a": RATE, "b": RATE}
    job = schedule.next_job(ONE_SLOT)
    schedule.on_result(job.stage.key, Outcome((Epoch(1, 0.5, 0.5, seconds=96, pairs=48),), seconds_per_pair=0.5))
    assert costs.rates(schedule.trials.by_id.values()) == {"a": pytest.approx((0.2, 0.05, 1)), "b": RATE}


@pytest.mark.parametrize("chains", [[[]], [[], ["first"]]])
def test_the_time_left_counts_queued_stages_and_scoring(study, tmp_path, monkeypatch, chains):
    """Here a pair takes 3.5 s to train on and 1 s to score. The first estimate comes within the first epoch."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(estimate, "time", clock)
    schedule = new_schedule(study(chains=chains, search={"trials": 6}), tmp_path / "out")
    tracker = ProgressTracker(schedule, costs_of(schedule, ONE_SLOT))
    estimates = []
    while job := schedule.next_job(ONE_SLOT):
        pairs = 48 if job.predict else 400
        for epoch in (1, 2, 3):
            for fraction in (0.25, 0.5, 0.75):
                clock.now += (3.5 * pairs + 30) / 4
                estimates.append((clock.now, tracker.state({job.stage.key: fraction}).seconds_left))
            clock.now += (3.5 * pairs + 30) / 4
            epochs = (Epoch(1, 0.5, 0.5, 3.5 * pairs, pairs),) * epoch
            schedule.on_result(job.stage.key, Outcome(epochs, done=epoch == 3, seconds_per_pair=1))
        clock.now += 2 + (40 if job.predict else 0)
    assert estimates[0][1] is None
    for when, seconds_left in estimates[1:]:
        assert seconds_left == pytest.approx(clock.now - when)


def test_the_display_counts_stages_and_trials(study, tmp_path):
    schedule = new_schedule(study(), tmp_path / "out")
    prefix, trial = (schedule.next_job(TWO_SLOTS).stage.key for _ in range(2))
    schedule.on_result(trial, scored(0.6))
    schedule.on_result(prefix, scored(0.5, done=False))
    state = ProgressTracker(schedule, costs_of(schedule, TWO_SLOTS)).state({prefix: 0.25})
    assert (state.stages, state.trials, state.best.id) == ((0, 1), (1, 4), "t000")
    assert state.running == [(schedule.record_of(prefix).title, "epoch 2", 0.25)]


def test_check_estimates_what_is_left_and_nothing_for_a_cluster(finished, cli, monkeypatch):
    from nlichain.search.execution.ray import cluster
    from nlichain.trainables.training import speed

    def checked(*flags):
        status, output, _ = cli("check", finished / "study.yaml", "--json", *flags)
        assert status == 0
        return [json.loads(output)[f"estimated_seconds{suffix}"] for suffix in ("", "_interval")]

    seconds, (low, high) = checked()
    assert 0 < low < seconds < high
    probed = []
    monkeypatch.setattr(speed, "seconds_per_token", lambda job, *_: probed.append(job) or 10)
    done = checked("--out", finished / "out")[0]
    assert not probed
    whole = checked()[0]
    study = json.loads((finished / "study.yaml").read_text())
    (finished / "study.yaml").write_text(json.dumps(study | {"search": study["search"] | {"trials": 5}}))
    one_more = checked("--out", finished / "out")[0]
    tokens_per_pair = 25
    assert done < 1000 < one_more == pytest.approx(10 * tokens_per_pair * (3 * (3.5 * 48 + 30) + 40), rel=0.5)
    assert one_more < whole / 5
    assert "for what is left" in cli("check", finished / "study.yaml", "--out", finished / "out")[1]
    monkeypatch.setattr(cluster, "allocated", lambda *_: nullcontext(TWO_SLOTS))
    assert checked("--address", "auto") == [None, None]


def test_check_suggests_an_nli_encoder_only_to_a_study_without_one(study, nli_encoder, cli):
    assert "No encoder has an NLI head" in cli("check", study())[1]
    assert "NLI head" not in cli("check", study(encoders=[str(nli_encoder)]))[1]


@pytest.mark.parametrize(("workers_that_fit", "slots", "cpus"), [(9, 8, 1), (2.5, 2, 4), (0.1, 1, 8)])
def test_no_more_workers_run_than_the_memory_holds(study, tmp_path, workers_that_fit, slots, cpus):
    costs = costs_of(new_schedule(study(), tmp_path / "out"), replace(TWO_SLOTS, slots=8))
    allocation = costs.within_memory(workload.DRIVER_BYTES + workers_that_fit * costs.largest_workload().worker_bytes)
    assert (allocation.slots, allocation.cpus) == (slots, cpus)
    planned = costs.plan.target_stages(costs.plan.configs[0], costs.plan.space.first, seed=0)[0]
    assert allocation.threads(costs.plan, planned, 4) == 1  # as the study asked, whatever the memory
