import errno
import gc
import itertools
import shutil
import weakref
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import safetensors.torch
import torch
from kit import LABELS, first_job, hyperparameters, random_examples, tiny_model, without_dropout

from nlichain.trainables.common import transfers
from nlichain.trainables.common.errors import StoreError
from nlichain.trainables.common.store import Damaged, Store
from nlichain.trainables.hyperparameters import Hyperparameters
from nlichain.trainables.models.encoders import build_model
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.stage import Job, Stage, load_outcome, load_probabilities, stage_entry
from nlichain.trainables.training import checkpoints, devices, loop
from nlichain.trainables.training import run_stage as running
from nlichain.trainables.training import stepper as stepping
from nlichain.trainables.training.batches import StageData, epoch_batches
from nlichain.trainables.training.run_stage import run_stage
from nlichain.trainables.training.stepper import Stepper

DATA = StageData(
    random_examples(24, longest=12), random_examples(22, 1, 12), {"test": random_examples(9, 2, 12).tokens}
)
FULL = OSError(errno.ENOSPC, "No space left on device")
RELEASED = Path(__file__).with_name("released")


def until_the_disk_is_full(pieces):
    yield from itertools.islice(pieces, 1)
    raise FULL


def two_stages(store):
    first = first_job(store, tiny_model("bert", num_hidden_layers=2), max_epochs=2)
    return first, replace(first, stage=replace(first.stage, parent=first.stage.key), predict={"test": "text"})


def run_chain(store, jobs):
    curves = [[(e.loss, e.score) for e in list(run_stage(job, DATA))[-1].epochs] for job in jobs]
    key = jobs[-1].stage.key
    parts = [load_probabilities(store, key, part).tolist() for part in ("result", "test-text")]
    return curves, parts, store.load(stage_entry(key, "weights"))["model.safetensors"]


def test_a_chain_survives_a_store_that_fails_at_each_write_in_turn(tmp_path, monkeypatch):
    expected = run_chain(Store(tmp_path / "whole"), two_stages(Store(tmp_path / "whole")))
    put, spool = Store._put, Store._spool
    for failing in itertools.count(1):
        store, writes = Store(tmp_path / str(failing)), itertools.count(1)
        jobs = two_stages(store)

        def faulty(self, path, data, exclusive, writes=writes, failing=failing):
            if next(writes) >= failing:
                raise FULL
            put(self, path, data, exclusive)

        def cut_short(self, name, pieces, held, writes=writes, failing=failing):
            return spool(self, name, until_the_disk_is_full(pieces) if next(writes) >= failing else pieces, held)

        with monkeypatch.context() as patch:
            patch.setattr(Store, "_put", faulty)
            patch.setattr(Store, "_spool", cut_short)
            try:
                run_chain(store, jobs)
                break
            except StoreError as error:
                assert "No space left" in str(error)
        files = set(Store(store.url).sizes("stages"))
        entries = [name.removesuffix("/entry.json") for name in files if name.endswith("/entry.json")]
        assert all(store.intact(entry) for entry in entries)
        assert all(any(name.startswith(entry + "/") for entry in entries) for name in files)
        assert run_chain(store, jobs) == expected
    assert failing > 20


def test_a_stage_goes_on_from_its_last_epoch_and_an_abandoned_one_frees_its_model(tmp_path, monkeypatch):
    models = []
    monkeypatch.setattr(
        "nlichain.trainables.training.run_stage.build_model",
        lambda *a, **k: models.append(weakref.ref(m := build_model(*a, **k))) or m,
    )
    job = first_job(Store(tmp_path), tiny_model("bert"), max_epochs=5, patience=5)
    epochs = run_stage(job, DATA)
    next(epochs), next(epochs), epochs.close(), gc.collect()
    assert models[0]() is None
    assert Store(tmp_path).names(stage_entry(job.stage.key, "snapshots")) == ["00002"]
    assert [len(outcome.epochs) for outcome in run_stage(job, DATA)] == [3, 4, 5]
    assert Store(tmp_path).names(f"stages/{job.stage.key}") == ["result", "weights"]


@pytest.mark.parametrize(("begun", "goes_on", "epochs"), [(None, "tuned", [2, 3]), ("tuned", "stock", [1, 2, 3])])
def test_a_stage_begun_on_the_stock_step_ends_on_it_and_a_packed_one_starts_again(tmp_path, begun, goes_on, epochs):
    job = first_job(Store(tmp_path), tiny_model("deberta-v2"), step="stock")
    first = run_stage(replace(job, step=begun), DATA)
    assert next(first).step == (begun or "stock")
    first.close()
    rest = list(run_stage(replace(job, step=goes_on), DATA))
    assert [(len(outcome.epochs), outcome.step) for outcome in rest] == [(count, "stock") for count in epochs]


@pytest.mark.parametrize("step", ["tuned", "stock"])
def test_patience_stops_training_and_the_best_epoch_is_kept(tmp_path, step):
    store = Store(tmp_path)
    job = first_job(store, tiny_model("bert"), max_epochs=40, patience=2, learning_rate=5e-3, step=step)
    *_, outcome = run_stage(job, DATA)
    assert len(outcome.epochs) == outcome.best_index + 3 < 40
    model = build_model(store.load(stage_entry(job.stage.key, "weights"))).eval()
    again = Classifier(model).logits(DATA.validation.tokens, np.arange(22)).softmax(-1).detach().numpy()
    np.testing.assert_allclose(load_probabilities(store, job.stage.key, "result"), again, atol=1e-5)
    assert (again.argmax(1) == DATA.validation.gold).mean() == outcome.best.accuracy


def test_a_stage_predicts_any_number_of_named_sets_and_a_trained_one_adds_only_those_it_lacks(tmp_path):
    store, sets = Store(tmp_path), {"a": DATA.validation.tokens, "b": DATA.train.tokens, "c": DATA.validation.tokens}
    job, data = first_job(store, tiny_model("bert"), max_epochs=1), DATA._replace(unlabelled=sets)
    *_, first = run_stage(replace(job, predict={"a": "1", "b": "2"}), data)
    before = store.sizes("stages")
    assert list(run_stage(replace(job, predict={"a": "1", "b": "2", "c": "3"}), data)) == [first]
    assert before.items() < store.sizes("stages").items()
    found = {part: load_probabilities(store, job.stage.key, part) for part in ("result", "a-1", "b-2", "c-3")}
    assert found["b-2"].shape == (24, 3)
    np.testing.assert_allclose([found["a-1"], found["c-3"]], [found["result"]] * 2, atol=1e-6)


def test_the_head_carries_over_only_between_the_same_labels(tmp_path):
    store = Store(tmp_path)
    job = first_job(store, tiny_model("bert"), max_epochs=1)
    list(run_stage(job, DATA))
    files = store.load(stage_entry(job.stage.key, "weights"))
    own, same, other = build_model(files), build_model(files, LABELS), build_model(files, ("a", "b", "c"))
    assert torch.equal(own.classifier.weight, same.classifier.weight)
    assert not torch.equal(own.classifier.weight, other.classifier.weight)
    assert torch.equal(own.bert.pooler.dense.weight, other.bert.pooler.dense.weight)


def test_three_labels_stop_on_two_by_adding_neutral_and_contradiction():
    stage = Stage("", None, "", "", LABELS, ("entailment", "not_entailment"), Hyperparameters(1, 1, 1, 1, 8, 0))
    np.testing.assert_allclose(loop._to_validation_labels(stage, np.array([[0.3, 0.4, 0.3]])), [[0.4, 0.6]])


def test_a_batch_that_does_not_fit_is_split_and_keeps_its_meaning():
    class Small(Classifier):
        def logits(self, tokens, rows):
            if len(rows) > 3:
                raise torch.OutOfMemoryError
            return super().logits(tokens, rows)

    losses = []
    for kind in (Classifier, Small):
        stepper = Stepper(
            kind(without_dropout(tiny_model("bert"))),
            DATA.train,
            devices.new_accelerator("fp32", False),
            hyperparameters(),
        )
        losses.append([stepper.step(rows, 1e-3).item() for rows in np.arange(24).reshape(3, 8)])
    assert losses[1] == pytest.approx(losses[0], abs=1e-4)


@pytest.fixture
def fp16(monkeypatch):
    """Gives each stage the loss scaler and the autocast of fp16, which Accelerate provides only on a GPU."""

    def new_accelerator(*_):
        accelerator = devices.new_accelerator("fp32", False)
        accelerator.scaler = torch.amp.GradScaler("cpu")
        accelerator.autocast = lambda: torch.autocast("cpu", torch.float16)
        return accelerator

    monkeypatch.setattr(running, "new_accelerator", new_accelerator)
    monkeypatch.setattr(stepping, "ClippingAdamW", lambda groups, _: torch.optim.AdamW(groups, fused=True))


def overflowing(monkeypatch, when):
    """Make the logits infinite in fp16, whenever `when(is the model training)` is true."""
    logits = Classifier.logits

    def overflow(self, tokens, rows):
        overflows = torch.is_autocast_enabled("cpu") and when(self.model.training)
        return logits(self, tokens, rows) * (torch.inf if overflows else 1)

    monkeypatch.setattr(Classifier, "logits", overflow)


def test_a_batch_or_a_prediction_that_overflows_in_fp16_is_not_divergence(tmp_path, monkeypatch, fp16):
    steps = itertools.count()
    overflowing(monkeypatch, lambda training: not training or next(steps) == 1)
    store = Store(tmp_path)
    job = replace(first_job(store, tiny_model("bert"), step="stock"), predict={"test": "text"})
    *_, outcome = run_stage(job, DATA)
    assert [0.8 < epoch.loss < 1.5 for epoch in outcome.epochs] == [True] * 3
    np.testing.assert_allclose(load_probabilities(store, job.stage.key, "test-text").sum(1), 1, atol=1e-5)


def test_a_stage_in_which_most_batches_overflow_names_fp16(tmp_path, monkeypatch, fp16):
    steps = itertools.count()
    overflowing(monkeypatch, lambda training: training and next(steps) > 0)
    with pytest.raises(loop.Diverged, match="overflowed in fp16"):
        list(run_stage(first_job(Store(tmp_path), tiny_model("bert"), step="stock"), DATA))


def test_the_optimizers_state_is_freed_before_a_stage_predicts(tmp_path, monkeypatch):
    moments = []
    alive = []
    state = Stepper.state

    def watched(self):
        found = state(self)
        moments.extend(map(weakref.ref, found.values()))
        return found

    def count_alive(*_):
        gc.collect()
        alive.append(sum(moment() is not None for moment in moments))

    monkeypatch.setattr(Stepper, "state", watched)
    monkeypatch.setattr(checkpoints, "save_predictions", count_alive)
    list(run_stage(replace(first_job(Store(tmp_path), tiny_model("bert")), predict={"test": "text"}), DATA))
    assert moments
    assert alive == [0]


def test_gradients_are_summed_over_workers_without_a_copy(monkeypatch):
    classifier = Classifier(tiny_model("bert"))
    stepper = Stepper(classifier, DATA.train, devices.new_accelerator("fp32", False), hyperparameters())
    classifier.logits(DATA.train.tokens, np.arange(4)).sum().backward()
    reduced = []
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda tensor, **_: reduced.append(tensor) or Mock())
    stepper._sum_gradients()
    assert [tensor.data_ptr() for tensor in reduced] == [tensor.grad.data_ptr() for tensor in stepper.tensors]


def test_a_damaged_parent_is_named(tmp_path):
    first, second = two_stages(Store(tmp_path))
    list(run_stage(first, DATA))
    (weights,) = tmp_path.glob("stages/*/weights/*/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    with pytest.raises(Damaged, match=first.stage.key):
        next(run_stage(second, DATA))


def test_warm_up_ends_within_an_epoch_and_decay_ends_near_zero():
    rates = [loop.schedule(step, 100, 80, "classic") for step in range(8000)]
    assert rates.index(1) == 99
    assert 0 < rates[-1] < rates[0] < 0.02


def test_a_tiny_set_is_repeated_until_an_epoch_has_enough_steps():
    batches = epoch_batches(10, Hyperparameters(1, 16, 1, 1, 8, 0, min_steps=25), 0)
    assert [sorted(batch) for batch in batches] == [list(range(10))] * 25


def test_a_worker_fetches_the_weights_that_it_starts_from_once_and_again_if_they_are_replaced(bucket, monkeypatch):
    store, kept, fetched, download = Store(bucket), running.WorkerCache(), [], transfers.download
    job = first_job(store, tiny_model("bert"), max_epochs=1)
    monkeypatch.setattr(transfers, "download", lambda fs, path: fetched.append(path) or download(fs, path))
    for seed in (1, 2):
        stage = replace(job.stage, settings=replace(job.stage.settings, seed=seed))
        assert list(run_stage(replace(job, stage=stage), DATA, cache=kept))[-1].done
    assert sum("encoders/e/weights" in path and path.endswith(".safetensors") for path in fetched) == 1
    store.replace("encoders/e/weights", {"other": b"weights"})
    with kept.weights.opened(store, "encoders/e/weights") as files:
        assert {name: file.read() for name, file in files.items()} == {"other": b"weights"}


def test_a_snapshot_that_is_ended_late_holds_its_own_epoch_and_resumes_from_s3_to_the_bit(
    bucket, tmp_path, monkeypatch
):
    def job_in(store):
        job = first_job(store, tiny_model("bert"), max_epochs=4, patience=4, learning_rate=5e-3)
        return replace(job, predict={"test": "text"})

    curves, *expected = run_chain(Store(tmp_path), [job_in(Store(tmp_path))])
    store, unfinished, prepare = Store(bucket), [], checkpoints.prepare_snapshot
    job = job_in(store)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "prepare_snapshot", lambda *a: unfinished.append(prepare(*a)) or (lambda: None))
        list(itertools.islice(run_stage(job, DATA), 3))
    unfinished.pop(1)()
    assert store.names(stage_entry(job.stage.key, "snapshots")) == ["00002"]
    assert len(next(run_stage(job, DATA)).epochs) == 3
    assert run_chain(store, [job]) == (curves, *expected)
    for finish in unfinished:  # this closes their temporary files
        finish()


def test_no_copy_of_the_weights_but_the_best_lasts_into_the_next_epoch(tmp_path, monkeypatch):
    copies, alive, state = [], [], Classifier.state

    def watched(self):
        found = state(self)
        copies.append(weakref.ref(found["classifier.weight"]))
        return found

    monkeypatch.setattr(Classifier, "state", watched)
    scores = iter(np.repeat([0.1, 0.3, 0.2, 0.2, 0.1], 2).tolist())
    monkeypatch.setattr(loop, "score", lambda *_: next(scores))
    job = first_job(Store(tmp_path), tiny_model("bert"), max_epochs=5, patience=5)
    *_, outcome = run_stage(job, DATA, lambda _: alive.append(sum(copy() is not None for copy in copies)))
    assert (outcome.best_index, len(outcome.epochs)) == (1, 5)
    assert max(alive) == 1


def test_a_damaged_snapshot_is_dropped_and_the_stage_starts_again(tmp_path):
    job = first_job(Store(tmp_path), tiny_model("bert"))
    list(itertools.islice(run_stage(job, DATA), 2))
    (moments,) = tmp_path.glob("stages/*/snapshots/*/*/optimizer.safetensors")
    moments.write_bytes(moments.read_bytes()[:-4] + b"oops")
    assert [len(outcome.epochs) for outcome in run_stage(job, DATA)] == [1, 2, 3]


def test_a_snapshot_of_an_earlier_release_resumes_to_the_stage_that_it_finished(tmp_path):
    ours, theirs = (Store(shutil.copytree(RELEASED / name, tmp_path / name)) for name in ("interrupted", "finished"))
    settings = hyperparameters(max_epochs=5, patience=5, learning_rate=2e-4)
    stage = Stage("e", None, "train", "validation", LABELS, LABELS, settings)
    expected = load_outcome(theirs, stage.key)
    assert list(run_stage(Job(stage, theirs.url, theirs.url), DATA)) == [expected]
    outcomes = list(run_stage(Job(stage, ours.url, ours.url), DATA))
    assert [len(outcome.epochs) for outcome in outcomes] == [4, 5]
    assert [e.loss for e in outcomes[-1].epochs] == pytest.approx([e.loss for e in expected.epochs], abs=1e-6)
    weights = [store.load(stage_entry(stage.key, "weights"))["model.safetensors"] for store in (ours, theirs)]
    torch.testing.assert_close(*map(safetensors.torch.load, weights))
