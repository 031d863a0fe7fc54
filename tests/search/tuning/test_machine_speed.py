import itertools

from nlichain.search.tuning import machine_speed
from nlichain.search.tuning.machine_speed import seconds_per_weight
from nlichain.trainables.training import speed


def test_a_speed_is_remembered_for_its_threads_until_it_is_old_and_needs_no_cache(tmp_path, monkeypatch):
    timings = itertools.count(1.0)
    monkeypatch.setattr(speed, "seconds_per_weight", lambda *_: next(timings))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [seconds_per_weight(threads, "fp32") for threads in (2, 2, 1, 2)] == [1, 1, 2, 1]
    monkeypatch.setattr(machine_speed, "REMEMBERED_SECONDS", -1)
    assert seconds_per_weight(2, "fp32") == 3
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert seconds_per_weight(2, "fp32") == 4
