"""Calls from several threads take turns."""

import _thread
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from kit import eventually

import nlichain
from nlichain.search.commands import curve, prompt, run
from nlichain.search.display.terminal import Display

ROWS = [{"premise": "a", "hypothesis": "b", "label": "entailment"}]


@pytest.fixture
def commands(monkeypatch):
    """The start of each command, which is also where its time limit starts. A command on the folder `held` waits."""
    starts = []
    release = threading.Event()

    def command(study, out, *_):
        starts.append(out)
        if out == "held":
            release.wait()

    @contextmanager
    def another_study():
        with ThreadPoolExecutor() as pool:
            pool.submit(nlichain.run_study, {}, "held")
            eventually(lambda: starts)
            try:
                yield pool, starts
            finally:
                release.set()

    for module, name in ((run, "run"), (curve, "curve"), (prompt, "prompt")):
        monkeypatch.setattr(module, name, command)
    return another_study


@pytest.mark.parametrize("name", ["fit", "run_study", "run_curve", "run_prompts"])
def test_a_call_starts_only_when_the_study_of_another_thread_has_ended(commands, name):
    with commands() as (pool, starts):
        call = pool.submit(getattr(nlichain, name), ROWS, "out")
        time.sleep(0.3)
        assert starts == ["held"]
    assert (call.result(), starts) == (None, ["held", "out"])


def test_a_waiting_call_says_so_and_can_be_interrupted(commands, monkeypatch):
    monkeypatch.setattr(Display, "say", lambda _, text: "another thread" in text and _thread.interrupt_main())
    with commands() as (_, starts), pytest.raises(KeyboardInterrupt):
        nlichain.fit(ROWS, "interrupted")
    nlichain.fit(ROWS, "later")
    assert starts == ["held", "later"]
