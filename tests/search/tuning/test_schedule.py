"""The order of stages, their threads, and retries after a lost worker. Nothing is trained."""

from collections import defaultdict
from dataclasses import replace

import pytest
from kit import new_schedule, scored, simulate

from nlichain.search.study.directory import StudyDirectory
from nlichain.search.tuning.allocation import ResourceAllocation
from nlichain.search.tuning.plan import Plan
from nlichain.trainables.stage import Failure


@pytest.fixture
def schedule(study, tmp_path):
    return new_schedule(study(chains=[[], ["first"], ["first", "second"]], search={"trials": 6}), tmp_path / "out")


def offered(schedule, allocation):
    keys = [job.stage.key for job in iter(lambda: schedule.next_job(allocation), None)]
    return {
        key: ("trial", *trial.chain) if (trial := schedule.trials.owner(key)) else schedule.graph.prefixes[key].chain
        for key in keys
    }


def test_a_prefix_is_offered_once_and_its_trials_as_soon_as_it_is_ready(schedule, tmp_path):
    allocation = ResourceAllocation(1, 0, 1, 1, slots=16)
    first = offered(schedule, allocation)
    assert list(first.values()) == [("first",), ("trial",), ("trial",)]
    assert len(StudyDirectory(tmp_path / "out").trials()) == 6  # recorded before they start
    schedule.on_result(next(iter(first)), scored(0.5))
    assert list(offered(schedule, allocation).values()) == [("first", "second"), ("trial", "first"), ("trial", "first")]


def test_narrow_trials_wait_until_a_wide_prefix_has_its_workers(schedule):
    allocation = ResourceAllocation(1, 0, 1, 3, slots=4)
    (wide,) = offered(schedule, allocation)
    schedule.started.add(wide)
    assert (schedule.in_flight[wide].workers, list(offered(schedule, allocation).values())) == (3, [("trial",)])


@pytest.mark.parametrize(
    ("kind", "epochs", "status"),
    [
        ("preempted", [0, 0, 0], "running"),
        ("lost", [0, 0, 0], "failed"),
        ("lost", [1, 1, 1], "failed"),  # it dies each time that it saves the epoch that it has just reported
        ("lost", [2, 1, 2], "failed"),
        ("lost", [1, 2, 3], "running"),
    ],
)
def test_a_lost_trial_is_retried_a_bounded_number_of_times_without_progress(schedule, kind, epochs, status):
    allocation = ResourceAllocation(1, 0, 1, 1, slots=2)
    key = list(offered(schedule, allocation))[1]
    for attempt, reported in enumerate(epochs):
        assert attempt == 0 or list(offered(schedule, allocation)) == [key]
        if reported:
            assert schedule.on_result(key, scored(*[0.5] * reported, done=False))
        schedule.on_result(key, Failure(kind, "gone"))
    assert (schedule.trials.owner(key).status, schedule.trials.owner(key).retry) == (status, status == "failed")


def test_an_open_trial_whose_keys_are_not_the_plans_starts_again(study, tmp_path):
    file = study(chains=[["first"]], search={"trials": 2})
    offered(new_schedule(file, tmp_path / "out"), ResourceAllocation(1, 0, 1, 1, slots=4))
    changed = new_schedule(study(chains=[["first"]], search={"trials": 2}, training={"patience": 9}), tmp_path / "out")
    assert len(simulate(changed, lambda *_: scored(0.5))) == 3
    assert [trial.status for trial in StudyDirectory(tmp_path / "out").trials()] == ["finished"] * 2


class ThreeStages(Plan):
    def target_stages(self, config, params, seed, size=None):
        (planned,) = super().target_stages(config, params, seed, size)
        variants = [replace(planned.stage.settings, seed=3 * seed + index) for index in range(3)]
        return tuple(replace(planned, stage=replace(planned.stage, settings=settings)) for settings in variants)


def test_a_trials_stages_run_side_by_side_and_it_ends_with_the_last(study, tmp_path):
    schedule = new_schedule(study(chains=[[]], search={"trials": 1}), tmp_path / "out", ThreeStages)
    keys = list(offered(schedule, ResourceAllocation(1, 0, 1, 1, slots=8)))
    for key, score in zip(keys, (0.5, 0.6, 1.0), strict=True):
        assert schedule.trials.owner(key).status == "running"
        schedule.on_result(key, scored(0.1, score))
    (trial,) = StudyDirectory(tmp_path / "out").trials()
    assert (trial.keys, trial.status, trial.outcome.best.score) == (tuple(keys), "finished", pytest.approx(0.7))


def test_one_failed_stage_fails_its_trial_and_stops_the_others(study, tmp_path):
    schedule = new_schedule(study(chains=[[]], search={"trials": 1}), tmp_path / "out", ThreeStages)
    first, second = offered(schedule, ResourceAllocation(1, 0, 1, 1, slots=2))
    schedule.on_result(first, Failure("diverged", "diverged"))
    assert not schedule.on_result(second, scored(0.5, done=False))
    assert (offered(schedule, ResourceAllocation(1, 0, 1, 1, slots=2)), schedule.in_flight) == ({}, {})
    assert schedule.trials.owner(first).status == "failed"


def threads_by_chain(file, out, parameters=10**8, shared_cores=16):
    """Run a study on 16 cores, and return the numbers of threads that its jobs got, by kind of stage and chain."""
    schedule = new_schedule(file, out)
    for name, encoder in schedule.plan.encoders.items():
        schedule.plan.encoders[name] = replace(encoder, parameters=parameters)
    threads = defaultdict(set)
    while offered(schedule, ResourceAllocation(1, 0, 1, 1, 16, shared_cores)) or schedule.in_flight:
        key, job = next(iter(schedule.in_flight.items()))
        threads["trial" if schedule.trials.owner(key) else "prefix", *schedule.record_of(key).chain].add(job.threads)
        schedule.on_result(key, scored(0.5))
    return threads


@pytest.mark.parametrize(
    ("trials", "folds", "parameters", "shared_cores", "threads"),
    [
        (1, None, 10**8, 16, 16),
        (3, None, 10**8, 16, 5),
        (1, 3, 10**8, 16, 5),
        (20, None, 10**8, 16, 1),  # also the last trial, which runs alone
        (1, None, 10**6, 16, 1),
        (1, None, 10**8, 0, 1),
    ],
)
def test_large_encoders_divide_the_cores_by_the_most_stages_that_can_run_at_once(
    study, tmp_path, trials, folds, parameters, shared_cores, threads
):
    file = study(chains=[[]], search={"trials": trials}, target={"folds": folds})
    assert threads_by_chain(file, tmp_path / "out", parameters, shared_cores) == {("trial",): {threads}}


def test_a_prefix_that_every_trial_waits_for_gets_all_cores(study, tmp_path):
    threads = threads_by_chain(study(chains=[["first"], ["first", "second"]]), tmp_path / "out")
    assert threads.pop(("prefix", "first")) == {16}
    assert list(threads.values()) == [{4}] * 3
