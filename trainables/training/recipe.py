"""Apply a stage's settings to a model: its head, frozen layers, dropout, layer-wise decay, and class weights."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from accelerate.utils import broadcast
from torch import Tensor, nn

from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.hyperparameters import ClassWeights, Hyperparameters
from nlichain.trainables.models.encoders import Model
from nlichain.trainables.models.heads import HEAD_FIT_PAIRS, relabel
from nlichain.trainables.models.merging import Match
from nlichain.trainables.models.prediction import Heartbeat
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import Tokens
from nlichain.trainables.stage import Stage

# Parts of the names of parameters that the first layer already uses, and that therefore count as embeddings. MPNet and
# DeBERTa list their relative-position tables after their layers.
_BELOW_THE_LAYERS = ("embed", "relative_attention_bias", "deberta.encoder.")


def adapt_head(classifier: Classifier, match: Match, stage: Stage, train: Tokens, heartbeat: Heartbeat) -> None:
    """Change the model's existing head in place to output the stage's labels, with the same result on every worker.

    `match` gives each existing output's label index, or None to drop it. If several outputs share a label, the
    merged output is fitted on a sample of `train`.
    """
    rows = np.random.default_rng(derive_seed(stage.settings.seed, "fit")).permutation(len(train))[:HEAD_FIT_PAIRS]
    rows = rows[np.argsort(-train.lengths[rows], kind="stable")]
    model = classifier.model.eval()
    size = min(stage.settings.batch_size, 16)

    def sample_logits() -> Tensor:
        batches = []
        for start in range(0, len(rows), size):
            batches.append(classifier.logits(train, rows[start : start + size]))
            heartbeat(0.0)
        return broadcast(torch.cat(batches))  # Workers on different hardware would round differently.

    relabel(model, match, stage.labels, sample_logits)


def _layer_lists(module: nn.Module) -> Iterator[list[nn.ModuleList]]:
    """Yield the outermost `ModuleList`s of a model from input to output, grouped by the module that holds them.

    A group has several lists in XLM, which keeps each part of its layers in a separate list.
    """
    if lists := [child for child in module.children() if isinstance(child, nn.ModuleList)]:
        yield lists
    for child in module.children():
        if not isinstance(child, nn.ModuleList):
            yield from _layer_lists(child)


def depths(model: Model) -> tuple[dict[str, int], int]:
    """Return each parameter's depth by name, and the model's number of layers.

    The embeddings have depth 0, the layers have depths from 1, and the head is one deeper than the last layer.
    """
    depth_by_id: dict[int, int] = {}
    layers = 0
    for lists in _layer_lists(model.base_model):
        for stack in lists:
            for depth, layer in enumerate(stack, layers + 1):
                depth_by_id |= dict.fromkeys(map(id, layer.parameters()), depth)
        layers += max(map(len, lists))
    current_depth = 0
    for name, tensor in model.base_model.named_parameters(model.base_model_prefix):
        if id(tensor) in depth_by_id:
            current_depth = depth_by_id[id(tensor)]
        elif any(part in name for part in _BELOW_THE_LAYERS):
            depth_by_id[id(tensor)] = 0
        elif current_depth < layers:
            depth_by_id[id(tensor)] = current_depth
    return {name: depth_by_id.get(id(tensor), layers + 1) for name, tensor in model.named_parameters()}, layers


def freeze(model: Model, layers: int) -> None:
    """Freeze the embeddings and the lowest `layers` layers, or nothing if `layers` is 0. The head always trains."""
    depth, count = depths(model)
    for name, tensor in model.named_parameters():
        if layers and depth[name] <= min(layers, count):
            tensor.requires_grad_(False)


def set_dropout(model: Model, rate: float | None) -> None:
    """Set every dropout rate in the model to `rate`, or leave them all unchanged if it is None."""
    if rate is None:
        return
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = rate
        for name, value in vars(module).items():
            if "dropout" in name and isinstance(value, float):  # Some families keep a rate as a plain number.
                setattr(module, name, rate)


def parameter_groups(
    model: Model, trained: Mapping[str, Tensor], settings: Hyperparameters
) -> tuple[list[dict[str, Any]], float]:
    """Group the `trained` tensors for the optimizer, by their layer-wise learning-rate multiplier and weight decay.

    Matrices come first. Biases and norms follow, and get no weight decay. Snapshots number the optimizer's state in
    this order, so it must not change.

    Returns:
        The groups, each with its multiplier under `scale`, and the multiplier of the embeddings.
    """
    depth, layers = depths(model)
    members: dict[tuple[float, bool], list[Tensor]] = {}
    for name, tensor in sorted(trained.items(), key=lambda item: item[1].ndim <= 1):
        # The padding-free step's table of used words is not a parameter of the model. It has the embeddings' depth, 0.
        scale = settings.layer_decay ** (layers + 1 - depth.get(name, 0))
        members.setdefault((scale, tensor.ndim > 1), []).append(tensor)
    groups = [
        {"params": tensors, "weight_decay": settings.weight_decay if is_matrix else 0.0, "scale": scale}
        for (scale, is_matrix), tensors in members.items()
    ]
    return groups, settings.layer_decay ** (layers + 1)


def class_weights(gold: np.ndarray, labels: int, kind: ClassWeights) -> np.ndarray | None:
    """Return the loss weight of each of the `labels` classes, or None if `kind` is `none`.

    `gold` [pairs] holds each training pair's label index.
    With `balanced`, every class that occurs in `gold` gets the same total weight, and the mean weight of a pair is 1.
    """
    if kind == "none":
        return None
    counts = np.bincount(gold, minlength=labels)
    return (len(gold) / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)
