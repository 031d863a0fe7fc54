"""The order of stages, and what losses mean, with no training."""

import pytest

from nlichain.search.config.loader import read_study
from nlichain.search.data.splits import read_corpus
from nlichain.search.storage.directory import StudyDirectory
from nlichain.search.tuning.plan import Plan
from nlichain.search.tuning.sampler import Sampler
from nlichain.search.tuning.schedule import ResourceAllocation, Schedule
from nlichain.trainables.stage import Encoder, Epoch, Failure, Outcome

DONE = Outcome((Epoch(1, 0.5, 0.5, 1, 1),), done=True)


@pytest.fixture
def schedule(study, tmp_path, encoder):
    settings = read_study(study(chains=[[], ["first"], ["first", "second"]], search={"trials": 6})).study
    encoders = {str(encoder): Encoder("", "key", None, "", "bert", True, True, 1, 64, None)}
    directory = StudyDirectory(tmp_path / "out")
    return Schedule(
        Plan(settings, read_corpus(settings), encoders),
        directory,
        directory.store,
        Sampler(settings, 6, []),
        [],
        lambda _: None,
    )


def offered(schedule, allocation):
    keys = [job.stage.key for job in iter(lambda: schedule.next_job(allocation), None)]
    return {
        key: ("trial", *schedule.trials[key].chain) if key in schedule.trials else schedule.prefixes[key].chain
        for key in keys
    }


def test_a_prefix_is_offered_once_and_its_trials_as_soon_as_it_is_ready(schedule):
    allocation = ResourceAllocation(1, 0, 1, 1, slots=16)
    first = offered(schedule, allocation)
    assert list(first.values()) == [("first",), ("trial",), ("trial",)]
    assert len(schedule.directory.trials()) == 6  # recorded before they start
    schedule.on_result(next(iter(first)), DONE)
    assert list(offered(schedule, allocation).values()) == [("first", "second"), ("trial", "first"), ("trial", "first")]


def test_narrow_trials_wait_until_a_wide_prefix_has_its_workers(schedule):
    allocation = ResourceAllocation(1, 0, 1, 3, slots=4)
    (wide,) = offered(schedule, allocation)
    schedule.started.add(wide)
    assert (schedule.in_flight[wide].workers, list(offered(schedule, allocation).values())) == (3, [("trial",)])


@pytest.mark.parametrize(("kind", "status"), [("preempted", "running"), ("lost", "failed")])
def test_a_lost_trial_is_retried_a_bounded_number_of_times_and_never_scored(schedule, kind, status):
    allocation = ResourceAllocation(1, 0, 1, 1, slots=2)
    key = list(offered(schedule, allocation))[1]
    for attempt in range(3):
        assert attempt == 0 or list(offered(schedule, allocation)) == [key]
        schedule.on_result(key, Failure(kind, "gone"))
    assert (schedule.trials[key].status, schedule.trials[key].retry) == (status, status == "failed")
    assert all(trial.value is None for trial in schedule.source._optuna.trials)
