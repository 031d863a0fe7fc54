"""The time limit, tested with a fake clock that only simulated stages advance."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from kit import new_schedule, scored, simulate, summary_of, warnings_of

from nlichain.search.study.directory import StudyDirectory
from nlichain.search.tuning import budget
from nlichain.search.tuning.allocation import ResourceAllocation
from nlichain.search.tuning.cost import CostModel
from nlichain.search.tuning.plan import Plan
from nlichain.search.tuning.workload import TRAINING_COST, Rate
from nlichain.trainables.stage import Epoch, Outcome

TOKENS = 10  # in a pair


class Knowing(Plan):
    def head_fits(self, encoder):
        return encoder == "knows"


def new_budget(schedule, deadline, slots, seconds_to_score_a_pair):
    allocation = ResourceAllocation(1, 0, 1, 1, slots)
    costs = CostModel(schedule.plan, allocation, schedule.n_trials, lambda _, pairs: TOKENS * len(pairs))
    costs.probed_rates = dict.fromkeys(schedule.plan.encoders, Rate.from_scoring(seconds_to_score_a_pair / TOKENS))
    return budget.TimeBudget(costs, deadline)


@pytest.fixture
def timed(study, tmp_path, monkeypatch):
    """Runs the study on one slot, where a pair takes a second to train on. Returns its trials and the time taken."""

    def run(limit, guess=1.0, **changes):
        clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
        monkeypatch.setattr(budget, "time", clock)
        base = {
            "encoders": ["plain", "knows"],
            "search": {"trials": 24},
            "training": {"recipe": "anneal", "max_epochs": 4},
        }
        schedule = new_schedule(study(**base | changes), tmp_path / "out", Knowing)
        schedule.budget = new_budget(schedule, limit, 1, guess / TRAINING_COST)

        def result_of(stage, record):
            pairs, epochs = 48 if hasattr(record, "id") else 400, min(stage.settings.max_epochs, 9)
            clock.now += epochs * (pairs + 30 * 0.3) + 40 * 0.3
            return replace(Outcome((Epoch(1, 0.5, 0.5, pairs, pairs),) * epochs), done=True, seconds_per_pair=0.3)

        simulate(schedule, result_of, slots=1, whole=False)
        assert not schedule.trials.open
        return list(schedule.trials.by_id.values()), clock.now

    return run


@pytest.mark.parametrize("guess", [0.5, 1, 1.2])
def test_the_search_fills_the_limit_from_the_most_promising_configuration(timed, guess):
    trials, seconds = timed(1100, guess)
    assert [(trial.encoder, trial.chain, trial.cut_to) for trial in trials[:2]] == [
        ("knows", (), None),
        ("plain", (), None),
    ]
    assert (len(trials), seconds < 1100) == (4, True)
    assert not any(trial.chain for trial in trials)  # its prefix alone takes longer


def test_trials_that_stop_early_need_no_time_for_all_their_epochs(timed):
    trials, seconds = timed(2500, chains=[[]], training={"recipe": "classic", "max_epochs": 80})
    assert (len(trials), seconds < 2500, [trial.flags for trial in trials]) == (4, True, [[]] * 4)


def test_a_longer_limit_reaches_the_chains(timed):
    trials, seconds = timed(5000)
    assert (len({trial.config for trial in trials}), 4500 < seconds < 5000) == (4, True)


@pytest.mark.parametrize(("limit", "epochs"), [(200, 2), (1, 1)])
def test_a_short_limit_shortens_the_one_trial_that_must_run(timed, limit, epochs):
    (trial,), _ = timed(limit)
    assert (trial.status, trial.cut_to, len(trial.outcome.epochs)) == ("finished", epochs, epochs)


@pytest.mark.parametrize(("limit", "cut_to"), [(200, 2), (300, None)])
def test_a_later_run_trains_a_shortened_trial_in_full_if_that_fits(timed, limit, cut_to):
    (first,), _ = timed(200)
    (second,), _ = timed(limit)
    assert (second.id, second.seed, second.params) == (first.id, first.seed, first.params)
    assert (second.status, second.cut_to, len(second.outcome.epochs)) == ("finished", cut_to, cut_to or 4)


@pytest.mark.undertrained
def test_a_shortened_trial_that_learned_nothing_is_not_selected_and_is_trained_when_the_limit_is_lifted(
    study, nli_encoder, here, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(budget.TimeBudget, "shorten_to_fit", lambda _, trial, *__: trial.replace(cut_to=1))
    encoders = [{"name": str(nli_encoder), "keep_head": True}]
    file, out = study(encoders=encoders, chains=[[]], search={"trials": 1, "learning_rate": [0.5]}), tmp_path / "out"
    assert "The time limit shortened t000" in cli("run", file, "--out", out, "--time-limit", "1h")[2]
    (trial,) = summary_of(out)["trials"]
    assert (trial["status"], "predicted one label" in trial["reason"]) == ("pruned", True)
    assert json.loads((out / "selection.json").read_text())["pool"] == ["z000"]
    assert cli("run", file, "--out", out)[0] == 0
    (trial,) = summary_of(out)["trials"]
    assert (trial["id"], trial["status"], trial["epochs"], "cut_to" in trial) == ("t000", "finished", 3, False)


def test_a_shortened_trial_stays_in_the_folder_until_the_full_one_has_ended(timed, tmp_path):
    (shortened,), _ = timed(200, chains=[[]])
    schedule = new_schedule(tmp_path / "study.yaml", tmp_path / "out", Knowing)
    key = schedule.next_job(ResourceAllocation(1, 0, 1, 1, 1)).stage.key
    schedule.on_result(key, scored(0.5, done=False))
    assert (schedule.record_of(key).id, StudyDirectory(tmp_path / "out").trials()[0]) == (shortened.id, shortened)
    schedule.on_result(key, scored(0.5, 0.6))
    assert StudyDirectory(tmp_path / "out").trials()[0].keys == (key,)


@pytest.mark.parametrize(("slots", "epochs"), [(1, 1), (2, 2), (5, None)])
def test_the_limit_counts_the_folds_that_run_at_once(study, tmp_path, slots, epochs):
    schedule = new_schedule(study(target={"folds": 5}, chains=[[]]), tmp_path / "out")
    trial = schedule.trials.source.ask(set(), schedule.plan.configs)
    assert new_budget(schedule, time.monotonic() + 2000, slots, 1).shorten_to_fit(trial, [], []).cut_to == epochs


def test_a_limit_too_short_for_a_trial_gives_the_zero_shot_model_and_a_later_run_goes_on(
    study, nli_encoder, here, cli, tmp_path
):
    file, out = study(encoders=[{"name": str(nli_encoder), "keep_head": True}], chains=[[]]), tmp_path / "out"
    status, _, said = cli("run", file, "--out", out, "--time-limit", "1s")
    summary = summary_of(out)
    assert (status, summary["trials"], summary["ensemble"]["members"]) == (0, [], {"z000": 1})
    assert "time limit is too short" in said
    assert cli("run", file, "--out", out, "--time-limit", "10h")[0] == 0
    assert (len(summary_of(out)["trials"]), warnings_of(summary_of(out))) == (4, [])


def test_a_trial_that_outlasts_its_estimate_is_set_aside_and_goes_on_later(study, here, cli, tmp_path, monkeypatch):
    late = SimpleNamespace(monotonic=lambda: time.monotonic() + 1e6 * (len(here) > 1))
    monkeypatch.setattr(budget, "time", late)
    file, out = study(chains=[[]], search={"trials": 2}), tmp_path / "out"
    assert cli("run", file, "--out", out, "--time-limit", "1h")[0] == 0
    assert summary_of(out)["ensemble"]["members"] == {"t000": 1}
    assert [trial["status"] for trial in summary_of(out)["trials"]] == ["finished"]
    assert cli("run", file, "--out", out)[0] == 0
    assert [trial["status"] for trial in summary_of(out)["trials"]] == ["finished", "finished"]
    assert here[1].stage == here[2].stage
