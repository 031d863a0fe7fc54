"""On a bare GPU machine: PYTHONPATH=.links pytest tests/trainables/training/test_gpu.py"""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from kit import first_job, hyperparameters, random_examples, tiny_model, without_dropout

from nlichain.trainables.common.store import Store
from nlichain.trainables.models import gpus, step
from nlichain.trainables.models.memory import free_memory
from nlichain.trainables.models.packed import classifier as packed
from nlichain.trainables.models.packed.families import ADAPTERS, bert
from nlichain.trainables.models.prediction import predict
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.stage import load_probabilities
from nlichain.trainables.training import devices
from nlichain.trainables.training.batches import StageData
from nlichain.trainables.training.run_stage import run_stage
from nlichain.trainables.training.stepper import Stepper

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


RECIPE = {"layer_decay": 0.8, "class_weights": "balanced", "weight_decay": 0.3}
EXAMPLES = random_examples(100, longest=90)


def new_stepper(model, precision="fp32"):
    classifier = packed.Packed(copy.deepcopy(model).cuda(), EXAMPLES.tokens)
    return Stepper(classifier, EXAMPLES, devices.new_accelerator(precision, True), hyperparameters())


@pytest.mark.parametrize("family", ADAPTERS)
def test_logits_and_gradients_equal_the_stock_models(family):
    tokens, stock = random_examples(24).tokens, without_dropout(tiny_model(family)).cuda().train()
    fast = packed.Packed(copy.deepcopy(stock))
    found = [each.logits(tokens, np.arange(24)) for each in (fast, Classifier(stock))]
    for logits in found:
        logits.square().mean().backward()
    torch.testing.assert_close(*found, atol=1e-4, rtol=0)
    for ours, theirs in zip(fast.model.parameters(), stock.parameters(), strict=True):
        torch.testing.assert_close(
            torch.zeros_like(ours) if ours.grad is None else ours.grad, theirs.grad, atol=1e-4, rtol=0
        )


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_step_never_waits_for_the_device(precision):
    stepper = new_stepper(tiny_model("bert"), precision)
    stepper.classifier.begin_epoch(0)
    stepper.step(np.arange(16), 1e-3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = stepper.step(np.arange(16, 32), 1e-3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_a_stage_learns_in_mixed_precision_and_an_abandoned_one_frees_the_device(tmp_path):
    examples = random_examples(64)
    job = replace(first_job(Store(tmp_path), tiny_model("bert"), max_epochs=20, patience=20), gpus=1)
    *_, outcome = run_stage(job, StageData(examples, examples))
    assert (outcome.step, outcome.precision in ("bf16", "fp16")) == ("tuned", True)
    assert outcome.epochs[-1].loss < outcome.epochs[0].loss
    free_memory()
    before = torch.cuda.memory_allocated()
    epochs = run_stage(replace(job, stage=replace(job.stage, train="other")), StageData(examples, examples))
    next(epochs)
    assert torch.cuda.memory_allocated() > before
    epochs.close()
    free_memory()
    assert torch.cuda.memory_allocated() <= before


def test_a_wrong_packed_step_falls_back_with_a_warning(monkeypatch):
    monkeypatch.setattr(step, "_comparisons", {})
    monkeypatch.setattr(bert, "linear", lambda rows, *own: torch.cat([rows @ layer.weight.T for layer in own], 1))
    tokens = random_examples(8).tokens
    classifier, warnings = step.choose_step(tiny_model("bert").cuda(), "tuned", tokens, tokens)
    assert (classifier.step, len(warnings)) == ("stock", 1)


def test_a_batch_that_really_does_not_fit_is_split():
    model, rows = without_dropout(tiny_model("bert", intermediate_size=2**15)), np.arange(64)
    whole, split = new_stepper(model), new_stepper(model)
    for stepper in (whole, split):
        stepper.classifier.begin_epoch(0)
    expected = [whole.step(rows[:size], 1e-5).item() for size in (2, 2, 64, 64)]
    free_memory()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**30) / torch.cuda.mem_get_info()[1])
    try:
        found = [split.step(rows[:size], 1e-5).item() for size in (2, 2, 64, 64)]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert split.pairs_per_pass < 64
    assert found == pytest.approx(expected, rel=1e-3)


def test_attention_stays_off_cudnn():
    stepper = new_stepper(tiny_model("bert", hidden_size=256), "bf16")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile, torch.autocast("cuda"):
        stepper.step(np.arange(8), 0.0)
        predict(Classifier(stepper.classifier.model), EXAMPLES.tokens)
    seen = {event.name for event in profile.events() if "scaled_dot_product" in event.name}
    assert seen
    assert not [name for name in seen if "cudnn" in name]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(("family", "frozen"), [("bert", 0), ("bert", 1), ("deberta-v2", 1)])
def test_a_resumed_stage_ends_like_an_unbroken_one(family, frozen, precision, tmp_path):
    relative = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 32}
    model, found = tiny_model(family, **relative if family != "bert" else {}), []
    for store in (Store(tmp_path / "unbroken"), Store(tmp_path / "resumed")):
        job = replace(first_job(store, model, precision=precision, frozen_layers=frozen, **RECIPE), gpus=1)
        if found:
            next(epochs := run_stage(job, StageData(EXAMPLES, EXAMPLES)))
            epochs.close()
        outcomes = list(run_stage(job, StageData(EXAMPLES, EXAMPLES)))
        assert len(outcomes) == 3 - len(found)
        found.append([epoch.loss for epoch in outcomes[-1].epochs])
        assert np.isfinite(load_probabilities(store, job.stage.key, "result")).all()
    assert found[1] == pytest.approx(found[0], abs=2e-3)


def test_this_gpu_is_found_usable_and_would_not_be_without_its_kernels(monkeypatch):
    assert gpus.gpu_fault() is None
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_35"])
    assert f"{torch.cuda.get_device_name()} cannot be used" in gpus.gpu_fault()
