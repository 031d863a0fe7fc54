"""Which stages get which settings, and which seeds and first hyperparameters trials get."""

import pytest
from kit import new_schedule, scored, simulate

from nlichain import run_study
from nlichain.trainables.common.hashing import derive_seed

RANGE = {"trials": 8, "learning_rate": {"low": 1e-5, "high": 1e-3}, "batch_size": [8, 16]}


def stages(file, out):
    schedule = new_schedule(file, out)
    ran = simulate(schedule, lambda stage, record: scored(0.5))
    return [stage for stage in ran if stage.key in schedule.graph.prefixes], list(schedule.trials.by_id.values()), ran


def test_searched_settings_leave_prefixes_shared_and_fixed_ones_reach_them(study, tmp_path):
    searched = {
        "max_epochs": {"low": 1, "high": 9},
        "weight_decay": [0.1, 0.2],
        "layer_decay": {"low": 0.5, "high": 0.9},
    }
    searched |= {"class_weights": [True], "frozen_layers": [1]}
    (plain,), *_ = stages(study(), tmp_path / "plain")
    (prefix,), trials, ran = stages(study(search=searched | {"trials": 8}), tmp_path / "searched")
    assert prefix.key == plain.key
    settings = {stage.key: stage.settings for stage in ran}
    assert all(getattr(settings[t.keys[0]], name) == t.params[name] for t in trials for name in searched)
    assert {(type(t.params["max_epochs"]), t.params["class_weights"]) for t in trials} == {(int, "balanced")}
    (fixed,), *_ = stages(study(training={"layer_decay": 0.8}), tmp_path / "fixed")
    assert (fixed.settings.layer_decay, fixed.key == plain.key) == (0.8, False)


@pytest.mark.parametrize("recipe", ["classic", "anneal"])
def test_every_configuration_gets_the_same_first_settings(study, tmp_path, recipe):
    _, trials, _ = stages(study(encoders=["a", "b"], search=RANGE, training={"recipe": recipe}), tmp_path / "out")
    assert len({trial.config for trial in trials[:4]}) == 4
    assert [trial.params == trials[0].params for trial in trials] == [True] * 4 + [False] * 4
    assert (trials[0].params == {"learning_rate": 1e-4, "batch_size": 8}) == (recipe == "anneal")


def test_annealing_runs_every_schedule_to_its_end(study, tmp_path):
    *_, ran = stages(study(chains=[[]], training={"recipe": "anneal", "max_epochs": 30}), tmp_path / "out")
    assert {(stage.settings.max_epochs, stage.settings.patience) for stage in ran} == {(30, 30)}


@pytest.mark.undertrained
def test_two_paths_to_one_encoder_give_the_same_seeds(study, encoder, here, tmp_path):
    (tmp_path / "enc").symlink_to(encoder)
    for out, path in (("relative", "./enc"), ("absolute", str(encoder))):
        file = study(encoders=[path], chains=[[]], search={"trials": 2}, training={"max_epochs": 1})
        run_study(file, tmp_path / out)
    seeds = [job.stage.settings.seed for job in here]
    assert seeds[:2] == seeds[2:]
    assert len(set(seeds)) == 2


def test_an_encoder_without_a_seed_name_is_seeded_by_its_name(study, tmp_path):
    _, trials, _ = stages(study(encoders=["a"], chains=[[]], search={"trials": 3}), tmp_path / "out")
    points = [(0.002, 0), (0.005, 0), (0.002, 1)]
    expected = [derive_seed(0, [["a", [], True, 0], rate, 8], repeat) for rate, repeat in points]
    assert [trial.seed for trial in trials] == expected
