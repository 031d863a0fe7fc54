"""Test the recorded step on a CPU, with an imitation of CUDA graphs. test_gpu.py tests it with real ones."""

import copy
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from kit import hyperparameters, random_examples, tiny_model, without_dropout
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nlichain.trainables.models.packed import kernels, padding
from nlichain.trainables.models.packed.classifier import Packed
from nlichain.trainables.models.packed.families import ADAPTERS
from nlichain.trainables.models.prediction import predict
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.training import graphs
from nlichain.trainables.training.batches import epoch_batches
from nlichain.trainables.training.devices import new_accelerator
from nlichain.trainables.training.stepper import Stepper

EXAMPLES = random_examples(41, longest=90)  # Each epoch ends with a batch of one pair.
SETTINGS = hyperparameters(layer_decay=0.8, class_weights="balanced", weight_decay=0.3)


class Graph(TorchDispatchMode):
    """As a CUDA graph does, it changes nothing while it records, and replays each operator on the same memory."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self.overwritten = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.namespace == "profiler":
            return operator(*arguments, **options or {})
        for declared, given in zip(operator._schema.arguments, arguments, strict=False):
            if declared.alias_info and declared.alias_info.is_write:
                self.overwritten += [(tensor, tensor.clone()) for tensor in tree_leaves(given)]
        result = operator(*arguments, **options or {})
        self.calls.append((operator, arguments, options or {}, result))
        return result

    @torch.no_grad()
    def undo(self):
        for tensor, before in reversed(self.overwritten):
            tensor.data.copy_(before)

    @torch.no_grad()
    def replay(self):
        for operator, arguments, options, recorded in self.calls:
            if operator.is_view or operator is torch.ops.aten._unsafe_view.default:
                continue
            for old, new in zip(tree_leaves(recorded), tree_leaves(operator(*arguments, **options)), strict=True):
                if isinstance(old, torch.Tensor):
                    old.data.copy_(new)
                else:
                    assert old == new, "a value that depends on the batch was read back from the device"


@contextmanager
def recording(graph, *_, **__):
    try:
        with graph:
            yield
    finally:
        graph.undo()


@pytest.fixture
def graphed(monkeypatch):
    """Makes a stepper that takes a GPU's path."""
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", recording)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(kernels, "_mkl_on_amd", lambda: False)

    monkeypatch.setattr(padding, "TOKENS_STEP", 64)  # so that these few batches have several shapes

    def make(model):
        classifier = Packed(copy.deepcopy(model), EXAMPLES.tokens)
        stepper = Stepper(classifier, EXAMPLES, new_accelerator("fp32", False), SETTINGS)
        stepper.on_cpu = False
        stepper.optimizer = torch.optim.AdamW(stepper.optimizer.param_groups, fused=True)
        stepper.graphs = graphs.StepGraphs(classifier.device)
        return stepper

    return make


def train(stepper):
    """Return each step's loss, and the probabilities at the end. The learning rate changes at every step."""
    losses = []
    for epoch in range(2):
        stepper.classifier.begin_epoch(epoch)
        for rows in epoch_batches(41, SETTINGS, epoch):
            losses.append(stepper.step(rows, 1e-4 * (1 + len(losses) % 5)))
    return torch.stack(losses), predict(stepper.classifier, EXAMPLES.tokens)


def train_stock(model):
    return train(Stepper(Classifier(model), EXAMPLES, new_accelerator("fp32", False), SETTINGS))


@pytest.mark.parametrize("family", ADAPTERS)
def test_replayed_steps_train_as_the_stock_step_does(graphed, family):
    model = without_dropout(tiny_model(family))
    stepper = graphed(model)
    torch.testing.assert_close(train(stepper), train_stock(model), atol=2e-4, rtol=1e-4)
    assert len(stepper.graphs.recordings) > 1


@pytest.mark.parametrize("failing", [0, 3])
def test_a_step_that_runs_out_of_memory_is_taken_once_without_graphs(graphed, monkeypatch, failing):
    model = without_dropout(tiny_model("bert"))
    stepper = graphed(model)
    backward = stepper._shaped_backward
    calls = []

    def tight(labelled):
        calls.append(backward(labelled))
        if len(calls) > failing:
            raise torch.OutOfMemoryError
        return calls[-1]

    monkeypatch.setattr(stepper, "_shaped_backward", tight)
    torch.testing.assert_close(train(stepper), train_stock(model), atol=2e-4, rtol=1e-4)
    assert (stepper.graphs, stepper.pairs_per_pass) == (None, 41)


def test_validation_that_lacks_the_graphs_memory_gets_it(graphed):
    stepper = graphed(tiny_model("bert"))

    def validate():
        if stepper.graphs:
            raise torch.OutOfMemoryError
        return "scores"

    assert (stepper.making_room(lambda: "scores"), bool(stepper.graphs)) == ("scores", True)
    assert stepper.making_room(validate) == "scores"


def test_a_large_batch_gets_no_graph(graphed, monkeypatch):
    monkeypatch.setattr(graphs, "MAX_TOKENS", 100)
    stepper = graphed(tiny_model("bert").train())
    assert torch.stack([stepper.step(np.arange(8), 1e-4) for _ in range(3)]).isfinite().all()
    assert not stepper.graphs.recordings
