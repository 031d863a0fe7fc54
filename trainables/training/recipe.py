"""How a stage's settings fall on a model's parameters and on its classes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from nlichain.trainables.hyperparameters import ClassWeights
from nlichain.trainables.models.encoders import Model

# What the first layer already reads, though a model may list it after its layers: MPNet's and DeBERTa's positions.
_BELOW_THE_LAYERS = ("embed", "relative_attention_bias", "deberta.encoder.")


def _stacks(module: nn.Module) -> Iterator[list[nn.ModuleList]]:
    """The outermost lists of layers, from input to output. XLM keeps a layer's parts in lists side by side."""
    if lists := [child for child in module.children() if isinstance(child, nn.ModuleList)]:
        yield lists
    for child in module.children():
        if not isinstance(child, nn.ModuleList):
            yield from _stacks(child)


def depths(model: Model) -> tuple[dict[str, int], int]:
    """Each parameter's depth, and the number of layers. Embeddings are at 0, and the head is above the last layer."""
    of_tensor: dict[int, int] = {}
    layers = 0
    for lists in _stacks(model.base_model):
        for stack in lists:
            for depth, layer in enumerate(stack, layers + 1):
                of_tensor |= dict.fromkeys(map(id, layer.parameters()), depth)
        layers += max(map(len, lists))
    reached = 0
    for name, tensor in model.base_model.named_parameters(model.base_model_prefix):
        if id(tensor) in of_tensor:
            reached = of_tensor[id(tensor)]
        elif any(part in name for part in _BELOW_THE_LAYERS):
            of_tensor[id(tensor)] = 0
        elif reached < layers:
            of_tensor[id(tensor)] = reached
    return {name: of_tensor.get(id(tensor), layers + 1) for name, tensor in model.named_parameters()}, layers


def freeze(model: Model, layers: int) -> None:
    """Stop training the lowest layers, and with them the embeddings. The head always trains."""
    depth, count = depths(model)
    for name, tensor in model.named_parameters():
        if layers and depth[name] <= min(layers, count):
            tensor.requires_grad_(False)


def set_dropout(model: Model, rate: float | None) -> None:
    """Everywhere that the model has any. Some families hold a rate as a plain number."""
    for module in model.modules() if rate is not None else ():
        if isinstance(module, nn.Dropout):
            module.p = rate or 0.0
        for name, value in vars(module).items():
            if "dropout" in name and isinstance(value, float):
                setattr(module, name, rate)


def rate_scales(model: Model, trained: Mapping[str, Tensor], layer_decay: float) -> tuple[list[float], float]:
    """The share of the learning rate that each tensor gets, and the embeddings' share."""
    depth, layers = depths(model)
    # The packed step's own tensor of embedding rows is not the model's.
    return [layer_decay ** (layers + 1 - depth.get(name, 0)) for name in trained], layer_decay ** (layers + 1)


def parameter_groups(tensors: Sequence[Tensor], scales: Sequence[float], weight_decay: float) -> list[dict[str, Any]]:
    """Matrices first, then biases and norms, which do not decay. Snapshots number their moments in this order."""
    groups: dict[tuple[bool, float], list[Tensor]] = {}
    for tensor, scale in sorted(zip(tensors, scales, strict=True), key=lambda each: each[0].ndim <= 1):
        groups.setdefault((tensor.ndim > 1, scale), []).append(tensor)
    return [
        {"params": members, "weight_decay": weight_decay * decays, "scale": scale}
        for (decays, scale), members in groups.items()
    ]


def class_weights(gold: np.ndarray, labels: int, kind: ClassWeights) -> np.ndarray | None:
    """`balanced` gives each class that occurs the same total weight, and the average pair a weight of one."""
    if kind == "none":
        return None
    counts = np.bincount(gold, minlength=labels)
    return (len(gold) / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)
