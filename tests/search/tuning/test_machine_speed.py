import pytest

from nlichain.search.tuning import machine_speed
from nlichain.search.tuning.machine_speed import seconds_per_weight
from nlichain.trainables.training import speed


@pytest.fixture
def timings(tmp_path, monkeypatch):
    """The timings that the machine will give, in order."""
    coming = []
    monkeypatch.setattr(speed, "seconds_per_weight", lambda *_: coming.pop(0))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return coming


def test_a_recent_speed_is_not_timed_again_for_the_same_threads(timings):
    timings += [1, 2]
    assert [seconds_per_weight(threads, "fp32") for threads in (2, 2, 1, 2)] == [1, 1, 2, 1]


def test_a_later_command_keeps_the_speed_through_noise_but_not_through_a_change_of_load(timings, monkeypatch):
    def in_new_process():
        monkeypatch.setattr(machine_speed, "_recent", {})
        return seconds_per_weight(2, "fp32")

    timings += [25, 10, 11, 9, 25]
    assert [in_new_process() for _ in range(5)] == [25, 10, 10, 10, 25]


def test_a_long_process_times_again_and_needs_no_cache(timings, tmp_path, monkeypatch):
    monkeypatch.setattr(machine_speed, "RECENT_SECONDS", 0)
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    timings += [10, 11]
    assert [seconds_per_weight(2, "fp32") for _ in range(2)] == [10, 11]
