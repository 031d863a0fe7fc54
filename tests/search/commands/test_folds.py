import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from kit import LABELS, new_schedule, rewrite, rows_of, simulate, summary_of
from sklearn.metrics import f1_score

from nlichain import InputError, run_curve, run_study
from nlichain.ensembling.candidates import bag_of_words
from nlichain.search.config.loader import read_study
from nlichain.search.study.candidates import stored_candidates
from nlichain.search.study.data.corpus import read_corpus
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.tuning.allocation import ResourceAllocation
from nlichain.trainables.stage import Epoch, Outcome, Tally, load_probabilities


def probabilities(path):
    return np.array([[float(row[label]) for label in LABELS] for row in rows_of(path)])


def test_each_pair_is_scored_by_the_model_that_did_not_see_it_and_test_by_their_mean(study, here, cli, tmp_path):
    file, out = study(target={"folds": 3}, metric="macro_f1", search={"trials": 2}), tmp_path / "out"
    found, corpus = run_study(file, out), read_corpus(read_study(file).study)
    prefix, *stages = (job.stage for job in here)
    assert (len(corpus.train), len(stages), found["intermediate_stages_trained"], found["folds"]) == (78, 6, 1, 3)
    assert prefix.validation not in {corpus.dev.digest, *(stage.validation for stage in stages)}
    directory, gold = (
        StudyDirectory(out),
        [LABELS.index(row["label"]) for row in rows_of(out / "predictions/dev/labels.csv")],
    )
    for trial, row in zip(directory.trials(), found["trials"], strict=True):
        dev, test = (probabilities(out / f"predictions/{split}/{trial.id}.csv") for split in ("dev", "test"))
        for fold, key in enumerate(trial.keys):
            stage, part = (
                next(s for s in stages if s.key == key),
                corpus.preprocessed(read_study(file).study.preprocessing).by_fold[fold],
            )
            assert (stage.train, stage.validation) == (part.train.digest, part.dev.digest)
            assert not {pair.group for pair in part.train.pairs} & {pair.group for pair in part.dev.pairs}
            assert dev[corpus.rows_in(fold)] == pytest.approx(load_probabilities(directory.store, key, "result"))
        own = [np.load(path) for key in trial.keys for path in (out / "stages" / key).glob("test-*/*/*.npy")]
        assert test == pytest.approx(np.mean(own, axis=0))
        assert row["dev_macro_f1"] == pytest.approx(f1_score(gold, dev.argmax(1), average="macro"))
    labels = corpus.alphabetical_labels
    baseline = {model.id: model for model in stored_candidates(directory, directory.manifest())}["b000"]
    part = corpus.preprocessed(baseline.preprocessing).by_fold[1]
    files = bag_of_words.fit(part.train.texts, [pair.label for pair in part.train.pairs], "macro_f1")
    out_of_fold = bag_of_words.load(files, labels, baseline.preprocessing)(part.dev.texts)
    assert baseline.predictions["dev"].probabilities[0, corpus.rows_in(1)] == pytest.approx(out_of_fold)
    assert "usually scores slightly higher" in (out / "report.html").read_text()
    cli("select", out, "--members", "t000", "t001")
    assert cli("export", out, "--out", tmp_path / "model", "--no-log")[0] == 0
    printed = cli("predict", tmp_path / "model", tmp_path / "test.jsonl", "--out", tmp_path / "p.csv")[1]
    assert f"macro F1 {summary_of(out)['ensemble']['test_macro_f1']:.4f}" in printed


@pytest.mark.may_warn("the folds overlap")  # some generated pairs are duplicates
def test_folds_learn_the_generated_task_from_random_weights(study, here, tmp_path):
    search = {"trials": 1, "learning_rate": [0.005]}
    file = study(target={"train": "first.jsonl", "folds": 3}, chains=[[]], search=search, training={"max_epochs": 4})
    summary = run_study(file, tmp_path / "out")
    assert summary["majority_baseline"]["dev_accuracy"] < 0.4
    assert min(summary["ensemble"][f"{split}_accuracy"] for split in ("dev", "cv", "test")) > 0.65


@pytest.mark.undertrained
def test_a_fold_runs_every_epoch_and_keeps_the_last(study, here, tmp_path):
    changes, draw = {"chains": [[]], "search": {"trials": 1}}, np.random.default_rng(0)
    file = study(target={"folds": 5}, training={"max_epochs": 6, "patience": 1}, **changes)
    rewrite(tmp_path / "train.jsonl", lambda pair: pair | {"label": LABELS[draw.integers(3)]})  # so that scores wander
    run_study(file, tmp_path / "out")
    outcomes = [stage.outcome for stage in StudyDirectory(tmp_path / "out").trials()[0].stages]
    assert [(len(each.epochs), each.best_index) for each in outcomes] == [(6, 5)] * 5
    assert any(each.best.score < max(epoch.score for epoch in each.epochs) for each in outcomes)


def test_only_a_lost_fold_trains_again(study, here, tmp_path, monkeypatch):
    from nlichain.trainables.training import run_stage

    file, out = study(target={"folds": 3}, chains=[[]], search={"trials": 1}), tmp_path / "out"
    before, trained, real = run_study(file, out), [], run_stage.train
    shutil.rmtree(out / "stages" / (lost := here[1].stage.key))
    monkeypatch.setattr(run_stage, "train", lambda stage, *rest: trained.append(stage.key) or real(stage, *rest))
    assert (run_study(file, out)["ensemble"], trained) == (before["ensemble"], [lost])


def fold_result(right):
    tally = Tally.of("accuracy", np.array([[right, 0], [100, 0], [100, 0]]))
    return Outcome((Epoch(1, right / 100, right / 100, 1, 1),), done=True, tally=tally)


def test_folds_start_side_by_side_and_only_a_hopeless_trial_is_pruned(study, tmp_path):
    rates = {0.1: 80, 0.2: 76, 0.3: 40}
    file = study(target={"folds": 5}, chains=[[]], search={"trials": 3, "learning_rate": [*rates], "prune": True})
    wide = new_schedule(file, tmp_path / "wide")
    jobs = [wide.next_job(ResourceAllocation(1, 0, 1, 1, 5)) for _ in range(5)]
    assert {wide.trials.owner(job.stage.key).id for job in jobs} == {"t000"}
    schedule = new_schedule(file, tmp_path / "out")
    ran = simulate(schedule, lambda stage, _: fold_result(rates[stage.settings.learning_rate]), slots=1)
    ended = [(trial.status, trial.outcome.best.score, trial.outcome.done) for trial in schedule.trials.by_id.values()]
    assert (ended, len(ran)) == ([("finished", 0.8, True), ("finished", 0.76, True), ("pruned", 0.4, False)], 12)


def test_a_zero_shot_model_is_scored_once_and_a_curve_keeps_the_first_fold_out(study, nli_encoder, here, tmp_path):
    changes = {"encoders": [str(nli_encoder)], "zero_shot": True, "chains": [[]], "search": {"trials": 1}}
    file = study(target={"folds": 3, "test": None}, curve={"sizes": ["all"], "seeds": 1}, **changes)
    assert (len(run_study(file, tmp_path / "out")["zero_shot"]), len(here)) == (1, 1 + 3)
    (row,) = run_curve(file, tmp_path / "out")["curve"]
    assert (row["size"] + row["pairs"], row["sd"], here[-1].stage.validation) == (78, None, here[1].stage.validation)
    assert row["accuracy"] == StudyDirectory(tmp_path / "out").trials("curve")[0].outcome.best.accuracy


def test_a_curve_says_which_sizes_are_above_the_data(study, here, cli, tmp_path):
    file = study(chains=[[]], curve={"sizes": [500, 1000], "seeds": 1, "min_steps": 1})
    assert "train has 48 pairs, so that size replaces 500 and 1,000" in cli("curve", file, "--out", tmp_path / "out")[2]


def test_what_folds_ask_of_a_study_file(study, finished, tmp_path):
    assert read_study(
        study(target={"folds": 5, "dev": None}, training={"recipe": "classic", "max_epochs": None})
    ).study.search.max_epochs
    assert len(read_corpus(read_study(study(target={"folds": 5, "dev": 0.5})).study).train) == 48
    with pytest.raises(InputError, match=r"target.dev` is missing.*folds: 5"):
        read_study(study(target={"dev": None}))
    with pytest.raises(InputError, match="will stop on"):
        read_study(study(target={"folds": 5}, training={"intermediate": {"stop_on": "target"}}))
    with pytest.raises(InputError, match=r"different study: target\.folds changed"):
        run_study(study(target={"folds": 5}), finished / "out")


def test_a_dev_file_joins_before_test_is_cut_and_keeps_its_ids(study, tmp_path):
    file = study(target={"folds": 3, "test": 0.25})
    for name in ("train", "dev"):
        rows = iter(range(100))
        rewrite(
            tmp_path / f"{name}.jsonl", lambda pair, rows=rows: pair | {"id": (at := next(rows)), "patient": at % 12}
        )
    corpus = read_corpus(read_study(file).study)
    assert not {pair.group for pair in corpus.train.pairs} & {pair.group for pair in corpus.test.pairs}
    ids = {pair.id for pair in corpus.dev.pairs + corpus.test.pairs}
    assert ids == {*map(str, range(30)), *(f"train-{at}" for at in range(48))}


def test_copies_of_a_pair_in_other_groups_are_warned_of(study, tmp_path):
    file, rows = study(target={"folds": 3}), iter(range(100))
    (of_hypotheses,) = read_corpus(read_study(file).study).warnings
    assert "share their hypothesis with another fold" in of_hypotheses
    shutil.copy(tmp_path / "train.jsonl", tmp_path / "dev.jsonl")
    rewrite(tmp_path / "train.jsonl", lambda pair: pair | {"patient": next(rows) // 4})
    warning, _ = read_corpus(read_study(file).study).warnings
    assert ("the folds overlap" in warning, "share their pair" in warning) == (True, True)


def test_changed_labels_head_the_suspects_whose_text_stays_out_unless_asked_for(study, here, cli, tmp_path):
    from nlichain.search.commands.demo import generated_pairs, write_pairs

    write_pairs(tmp_path / "train.jsonl", pairs := generated_pairs(150, 0, noise=0))
    changed = {pair["id"]: LABELS[LABELS.index(pair["label"]) - 1] for pair in pairs[::15]}
    hints = dict(zip(LABELS, ("no no no", "some some some", "day day day"), strict=True))  # a task that is soon learnt
    rewrite(tmp_path / "train.jsonl", lambda pair: pair | {"hypothesis": hints[pair["label"]]})
    rewrite(tmp_path / "train.jsonl", lambda pair: pair | {"label": changed.get(pair["id"], pair["label"])})
    changes = {"chains": [[]], "search": {"trials": 1, "learning_rate": [0.005]}}
    run_study(study(target={"folds": 3, "dev": None}, **changes), out := tmp_path / "out")
    rows = rows_of(out / "tables/suspect-labels.csv")
    assert list(rows[0]) == ["id", "label", "predicted", "confidence"]
    assert sum(changed.get(row["id"]) == row["label"] for row in rows[:10]) >= 7  # under one, by chance
    assert sorted(rows, key=lambda row: -float(row["confidence"])) == rows
    for flags in (["--with-text"], []):
        cli("report", out, *flags)
        shown = ["the patient" in (out / name).read_text() for name in ("tables/suspect-labels.csv", "report.html")]
        assert shown == [bool(flags)] * 2


def test_a_stored_study_with_folds_and_its_exports_open_whole(cli, here, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "fixtures/format-3", tmp_path / "old")
    stored, again = summary_of(folder / "out"), run_study(folder / "study.yaml", folder / "out")
    assert (again["trials"], again["ensemble"]["members"], here) == (
        stored["trials"],
        stored["ensemble"]["members"],
        [],
    )
    assert json.loads((folder / "out/study.json").read_text())["format"] == 5
    assert cli("export", folder / "out", "--single", "--out", folder / "again", "--no-log")[0] == 0
    printed = {
        model: cli("predict", folder / model, folder / "test.jsonl", "--out", tmp_path / f"{model}.csv")[1]
        for model in ("out", "export", "single", "again")
    }
    assert all(f"accuracy {stored['ensemble']['test_accuracy']:.4f}" in printed[model] for model in ("out", "export"))
    assert probabilities(tmp_path / "single.csv") == pytest.approx(probabilities(tmp_path / "again.csv"), abs=1e-4)
