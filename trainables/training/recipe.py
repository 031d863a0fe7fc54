"""Apply a stage's hyperparameters to a model: frozen layers, dropout, layer-wise decay, and class weights."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from nlichain.trainables.hyperparameters import ClassWeights
from nlichain.trainables.models.encoders import Model

# Parts of the names of parameters that the first layer already uses, and that therefore count as embeddings. MPNet and
# DeBERTa list their relative-position tables after their layers.
_BELOW_THE_LAYERS = ("embed", "relative_attention_bias", "deberta.encoder.")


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
    """Freeze the lowest `layers` layers and its embeddings, or nothing if `layers` is 0. The head always trains."""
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


def rate_scales(model: Model, trained: Mapping[str, Tensor], layer_decay: float) -> tuple[list[float], float]:
    """Return the layer-wise learning-rate multiplier of each tensor in `trained`, and that of the embeddings."""
    depth, layers = depths(model)
    # The padding-free step's table of used words is not a parameter of the model. It has the embeddings' depth of 0.
    return [layer_decay ** (layers + 1 - depth.get(name, 0)) for name in trained], layer_decay ** (layers + 1)


def parameter_groups(tensors: Sequence[Tensor], scales: Sequence[float], weight_decay: float) -> list[dict[str, Any]]:
    """Group tensors for the optimizer by their learning-rate multiplier and by whether they get weight decay.

    Matrices come first. Biases and norms follow, and get no weight decay. Snapshots number the optimizer's state in
    this order, so it must not change.
    """
    groups: dict[tuple[bool, float], list[Tensor]] = {}
    for tensor, scale in sorted(zip(tensors, scales, strict=True), key=lambda pair: pair[0].ndim <= 1):
        groups.setdefault((tensor.ndim > 1, scale), []).append(tensor)
    return [
        {"params": members, "weight_decay": weight_decay if decays else 0.0, "scale": scale}
        for (decays, scale), members in groups.items()
    ]


def class_weights(gold: np.ndarray, labels: int, kind: ClassWeights) -> np.ndarray | None:
    """Return the loss weight of each of the `labels` classes, or None if `kind` is `none`.

    With `balanced`, every class that occurs in `gold` gets the same total weight, and the mean weight of a pair is 1.
    """
    if kind == "none":
        return None
    counts = np.bincount(gold, minlength=labels)
    return (len(gold) / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)
