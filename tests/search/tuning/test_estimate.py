"""Estimates from given speeds and a pretend clock. benchmarks/overhead.py holds them against real runs."""

import json
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from kit import new_schedule

from nlichain.search.tuning import estimate as estimates
from nlichain.search.tuning import pace, workload
from nlichain.search.tuning.estimate import Remaining, estimate
from nlichain.search.tuning.forecast import Forecast
from nlichain.search.tuning.schedule import ResourceAllocation
from nlichain.search.tuning.workload import Task, Workload
from nlichain.trainables.stage import Epoch, Outcome, Speed, speed_up

TWO = ResourceAllocation(1, 0, 1, 1, 2)


def work_of(schedule, allocation=TWO):
    """Every pair has ten tokens."""
    return Workload(schedule.plan, allocation, lambda _, pairs: SimpleNamespace(lengths=np.full(len(pairs), 10)))


@pytest.fixture
def bare(monkeypatch):
    """Without the allowances, so that the sums can be done by hand."""
    for name, value in {"STARTING_SECONDS": 0, "CLOSING_SECONDS": 0, "HANDOVER_SECONDS": 0, "CROWDING": 1}.items():
        monkeypatch.setattr(estimates, name, value)


def estimated(file, out, allocation=TWO, trained=False):
    schedule = new_schedule(file, out)
    speeds = dict.fromkeys(schedule.plan.encoders, Speed(training=0.1, scoring=0.01, stage=2))
    left = Remaining([], schedule.plan.study.search.trials, [], lambda _: trained)
    return estimate(work_of(schedule, allocation), left, speeds, 0)


TRIAL, PREFIX = 3 * (48 + 3) + 4 + 2, 3 * (400 + 3) + 2  # epochs of train and dev, then test, and saving


@pytest.mark.parametrize(
    ("slots", "cached", "seconds"),
    [(1, False, PREFIX + 4 * TRIAL), (2, False, PREFIX + TRIAL), (2, True, 2 * TRIAL), (8, True, TRIAL)],
)
def test_trials_wait_for_their_prefix_and_for_a_worker(study, tmp_path, bare, slots, cached, seconds):
    found = estimated(study(), tmp_path / "out", replace(TWO, slots=slots), cached)
    assert found.seconds == pytest.approx(seconds)
    assert found.interval[0] < seconds < found.interval[1]


def test_trials_beyond_those_laid_out_count_too(study, tmp_path, bare):
    found = estimated(study(chains=[[]], search={"trials": 5000}), tmp_path / "out")
    assert found.seconds == pytest.approx(2500 * TRIAL)


def test_the_interval_runs_from_the_earliest_stop_to_the_last_epoch(study, tmp_path, bare):
    file = study(chains=[[]], search={"trials": 10, "prune": True}, training={"max_epochs": 50, "patience": 4})
    low, high = estimated(file, tmp_path / "out", replace(TWO, slots=1)).interval
    assert (low / 0.7, high / 1.4) == pytest.approx((4 * (5 * 51 + 6) + 6 * 2 * 51, 10 * (50 * 51 + 6)))


def test_only_the_encoders_that_are_left_need_a_timing(study, tmp_path, bare):
    search = {"trials": 2, "learning_rate": {"low": 1e-5, "high": 1e-4}}
    schedule = new_schedule(study(encoders=["a", "b"], chains=[[]], search=search), tmp_path / "out")
    schedule.next_job(TWO)
    first, second = schedule.trials.open
    left = Remaining([first.replace(status="finished"), second], 0, [], lambda _: False)
    found = estimate(work_of(schedule), left, {second.encoder: Speed(training=0.1, scoring=0.01, stage=2)}, 0)
    assert found.seconds == pytest.approx(TRIAL)


def test_a_time_limit_bounds_the_estimate(study, tmp_path):
    found = estimated(study(time_limit="1m"), tmp_path / "out")
    assert found.interval[0] < found.seconds <= 60 <= found.interval[1] < 70


def test_a_stage_that_is_left_alone_goes_on_with_the_spare_cores(study, tmp_path):
    work = work_of(new_schedule(study(), tmp_path / "out"), replace(TWO, shared_cores=2))
    for borrows, rest in ((False, 20), (True, 20 / speed_up(2))):
        assert work.makespan([Task("a", None, 10, 1, borrows), Task("b", None, 30, 1, borrows)]) == 10 + rest


def test_the_display_counts_queued_stages_and_scoring(study, tmp_path, monkeypatch):
    """A stage here takes 1 s to train on a pair and 2 s to score one, so that scoring is most of the time."""
    schedule, clock, said = new_schedule(study(search={"trials": 6}), tmp_path / "out"), [1.0], []
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    one = replace(TWO, slots=1)
    forecast = Forecast(schedule, work_of(schedule, one))
    while job := schedule.next_job(one):
        pairs, key = 48 if job.predict else 400, job.stage.key
        for epoch in (1, 2, 3):
            forecast.state({key: 0.0})
            clock[0] += pairs + 2 * 30 + 2 * 40 * (epoch == 3 and bool(job.predict))
            said.append((clock[0], forecast.state({key: 1.0}).seconds_left))
            epochs = (Epoch(1, 0.5, 0.5, pairs, pairs),) * epoch
            schedule.on_result(key, Outcome(epochs, done=epoch == 3, seconds_per_pair=2))
    assert said[0][1] is None
    for when, left in said[1:]:
        assert left == pytest.approx(clock[0] - when + workload.CLOSING_SECONDS, abs=1)


def test_check_estimates_what_is_left_and_nothing_for_a_cluster(finished, cli, monkeypatch):
    from nlichain.search.execution.ray import cluster
    from nlichain.trainables.training import speed

    def checked(*flags):
        status, output, _ = cli("check", finished / "study.yaml", "--json", *flags)
        assert status == 0
        return [json.loads(output)[f"estimated_seconds{suffix}"] for suffix in ("", "_interval")]

    seconds, (low, high) = checked()
    assert 0 < low < seconds < high
    monkeypatch.setattr(speed, "time_stage", lambda *_: Speed(training=10))
    whole, done = checked()[0], checked("--out", finished / "out")[0]
    study = json.loads((finished / "study.yaml").read_text())
    (finished / "study.yaml").write_text(json.dumps(study | {"search": study["search"] | {"trials": 5}}))
    one_more = checked("--out", finished / "out")[0]
    assert done < 1000 < one_more == pytest.approx(estimates.CROWDING * 10 * 3 * 48 * 25, rel=0.5)
    assert one_more < whole / 5
    assert "for what is left" in cli("check", finished / "study.yaml", "--out", finished / "out")[1]
    monkeypatch.setattr(cluster, "allocated", lambda *_: nullcontext(TWO))
    assert checked("--address", "auto") == [None, None]
