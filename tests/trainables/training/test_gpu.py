"""On a bare GPU machine: PYTHONPATH=.links pytest tests/trainables/training/test_gpu.py"""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from kit import first_job, hyperparameters, random_examples, tiny_model, without_dropout

from nlichain.trainables.common.store import Store
from nlichain.trainables.models import packed
from nlichain.trainables.models.families import ADAPTERS
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.training import devices
from nlichain.trainables.training.batches import StageData
from nlichain.trainables.training.run_stage import run_stage
from nlichain.trainables.training.stepper import Stepper

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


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
    examples = random_examples(32)
    classifier = packed.Packed(tiny_model("bert").cuda(), examples.tokens)
    stepper = Stepper(classifier, examples, devices.new_accelerator(precision, True), hyperparameters())
    classifier.begin_epoch(0)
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
    devices.free_memory()
    before = torch.cuda.memory_allocated()
    epochs = run_stage(replace(job, stage=replace(job.stage, train="other")), StageData(examples, examples))
    next(epochs)
    assert torch.cuda.memory_allocated() > before
    epochs.close()
    devices.free_memory()
    assert torch.cuda.memory_allocated() <= before


def test_a_wrong_packed_step_falls_back_with_a_warning(monkeypatch):
    monkeypatch.setattr(packed, "linear", lambda rows, weight, bias: rows @ weight.T)
    tokens = random_examples(8).tokens
    classifier, warnings = devices.choose_step(tiny_model("bert").cuda(), "tuned", tokens, tokens)
    assert (classifier.step, len(warnings)) == ("stock", 1)
