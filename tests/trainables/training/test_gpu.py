"""On a bare GPU machine: PYTHONPATH=.links pytest tests/trainables/training/test_gpu.py"""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from kit import first_job, hyperparameters, random_examples, tiny_model, without_dropout

from nlichain.trainables.common.store import Store
from nlichain.trainables.models import gpus, step
from nlichain.trainables.models.memory import free_memory
from nlichain.trainables.models.packed import classifier as packed
from nlichain.trainables.models.packed import padding
from nlichain.trainables.models.packed.families import ADAPTERS, bert
from nlichain.trainables.models.prediction import predict
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.stage import load_probabilities
from nlichain.trainables.training import devices, graphs
from nlichain.trainables.training.batches import StageData, epoch_batches
from nlichain.trainables.training.run_stage import run_stage
from nlichain.trainables.training.stepper import Stepper

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


RECIPE = {"layer_decay": 0.8, "class_weights": "balanced", "weight_decay": 0.3}
EXAMPLES = random_examples(100, longest=90)


@pytest.fixture
def with_graphs(monkeypatch):
    monkeypatch.setattr(graphs, "ENABLED", True)


@pytest.fixture(params=[False, True], ids=["eager", "graphs"])
def with_and_without_graphs(monkeypatch, request):
    monkeypatch.setattr(graphs, "ENABLED", request.param)


def new_stepper(model, precision="fp32", **settings):
    classifier = packed.Packed(copy.deepcopy(model).cuda(), EXAMPLES.tokens)
    return Stepper(classifier, EXAMPLES, devices.new_accelerator(precision, True), hyperparameters(**settings))


def two_epochs(stepper):
    """Return each step's loss. The learning rate differs at every step, and each epoch's last batch is short."""
    losses = []
    for epoch in range(2):
        stepper.classifier.begin_epoch(epoch)
        for rows in epoch_batches(100, hyperparameters(), epoch):
            losses.append(stepper.step(rows, 1e-4 * (1 + len(losses) % 5)))
        predict(stepper.classifier, EXAMPLES.tokens)
    return torch.stack(losses)


@pytest.mark.parametrize("family", ADAPTERS)
@pytest.mark.usefixtures("with_graphs")
def test_graphs_train_as_the_stock_step_does(family, monkeypatch):
    monkeypatch.setattr(padding, "TOKENS_STEP", 64)  # so that these few batches have several shapes
    model = without_dropout(tiny_model(family))
    graphed = new_stepper(model, **RECIPE)
    stock = Stepper(Classifier(model.cuda()), EXAMPLES, graphed.accelerator, hyperparameters(**RECIPE))
    torch.testing.assert_close(two_epochs(graphed), two_epochs(stock), atol=2e-3, rtol=1e-3)
    assert len(graphed.graphs.recordings) > 1
    found = [predict(stepper.classifier, EXAMPLES.tokens) for stepper in (graphed, stock)]
    torch.testing.assert_close(*found, atol=1e-3, rtol=0)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.usefixtures("with_graphs")
def test_a_replay_draws_the_dropout_and_scales_the_loss_as_an_unrecorded_step_does(precision):
    found = []
    for records in (True, False):
        stepper = new_stepper(tiny_model("bert"), precision)
        if not records:
            stepper.graphs.replay = lambda *_: None
        found.append(two_epochs(stepper))
        assert bool(stepper.graphs.recordings) == records
    torch.testing.assert_close(*found, atol=0, rtol=1e-2)


@pytest.mark.usefixtures("with_graphs")
def test_a_replayed_step_that_overflows_in_fp16_changes_no_weight():
    stepper = new_stepper(tiny_model("bert"), "fp16")
    stepper.classifier.begin_epoch(0)
    for _ in range(3):
        stepper.step(np.arange(8), 1e-3)
    before = stepper.classifier.model.classifier.weight.clone()
    scale = stepper.accelerator.scaler.get_scale()
    stepper.classifier.model.classifier.bias.data.fill_(1e6)
    assert not math.isfinite(stepper.step(np.arange(8), 1e-3))
    assert torch.equal(stepper.classifier.model.classifier.weight, before)
    assert stepper.accelerator.scaler.get_scale() == scale / 2


@pytest.mark.usefixtures("with_graphs")
def test_a_recording_that_runs_out_of_memory_loses_no_step(monkeypatch):
    model = without_dropout(tiny_model("bert"))
    expected = two_epochs(new_stepper(model))
    stepper = new_stepper(model)
    backward = stepper._backward

    def too_large(*arguments):
        loss = backward(*arguments)
        if torch.cuda.is_current_stream_capturing():
            torch.empty(2**42, device="cuda")
        return loss

    monkeypatch.setattr(stepper, "_backward", too_large)
    torch.testing.assert_close(two_epochs(stepper), expected, atol=2e-3, rtol=1e-3)
    assert stepper.graphs is None


@pytest.mark.usefixtures("with_and_without_graphs")
def test_stages_in_one_process_leave_no_memory_behind(tmp_path):
    job = replace(first_job(Store(tmp_path), tiny_model("bert", intermediate_size=2**14)), gpus=1)
    reserved = []
    for name in "abc":
        list(run_stage(replace(job, stage=replace(job.stage, train=name)), StageData(EXAMPLES, EXAMPLES)))
        free_memory()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[2] <= reserved[0]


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


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.usefixtures("with_and_without_graphs")
def test_a_step_never_waits_for_the_device(precision):
    stepper = new_stepper(tiny_model("bert"), precision)
    stepper.classifier.begin_epoch(0)
    for _ in range(2):  # the second step records a graph, which waits once
        stepper.step(np.arange(16), 1e-3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = stepper.step(np.arange(16), 1e-3) + stepper.step(np.arange(16, 48), 1e-3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.usefixtures("with_and_without_graphs")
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


@pytest.mark.usefixtures("with_and_without_graphs")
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


def test_nccl_accepts_every_gradient_where_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    stepper = new_stepper(tiny_model("deberta-v2").train(), "bf16")
    stepper._accumulate(np.arange(8), 8)
    before = [tensor.grad.clone() for tensor in stepper.tensors]
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        stepper._sum_gradients()
        torch.testing.assert_close([tensor.grad for tensor in stepper.tensors], before)
    finally:
        torch.distributed.destroy_process_group()


def test_attention_stays_off_cudnn():
    stepper = new_stepper(tiny_model("bert", hidden_size=256), "bf16")
    with (
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile,
        torch.autocast("cuda"),
    ):
        stepper.step(np.arange(8), 0.0)
        predict(Classifier(stepper.classifier.model), EXAMPLES.tokens)
    seen = {event.name for event in profile.events() if "scaled_dot_product" in event.name}
    assert seen
    assert not [name for name in seen if "cudnn" in name]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(("family", "frozen"), [("bert", 0), ("bert", 1), ("deberta-v2", 1)])
@pytest.mark.usefixtures("with_and_without_graphs")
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
