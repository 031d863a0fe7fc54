"""The two operations for which a CPU has something faster than torch's own."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Dropout:
    def __init__(self, seed: int = 0) -> None:
        self._bits = np.random.SFC64(seed)

    def __call__(self, values: Tensor, rate: float, onto: Tensor | None = None) -> Tensor:
        """Dropout of `values`, added to `onto` if that is given."""
        if rate and values.device.type == "cpu" and rate < 0.999:
            dropped = round(rate * 2**16)
            words = self._bits.random_raw(-(-values.numel() // 4)).view(np.uint16)[: values.numel()]
            keep = torch.from_numpy((words >= dropped).view(np.uint8)).view(values.shape).to(values.dtype)
            scale = 2**16 / (2**16 - dropped)  # from the rate as rounded, so that there is no bias
            return (values * keep).mul_(scale) if onto is None else torch.addcmul(onto, values, keep, value=scale)
        values = F.dropout(values, rate) if rate else values
        return values if onto is None else onto + values


@cache
def _mkl_on_amd() -> bool:
    """There MKL takes a slow path, and NumPy's OpenBLAS multiplies about a fifth faster."""
    amd = "AMD" in str(torch.cpu.get_capabilities().get("cpu_name", ""))
    return amd and torch.backends.mkl.is_available() and "OPENBLAS_CORETYPE" not in os.environ


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """The choice rests on the hardware and never on a timing, so that the same cores give the same bits."""
    # With more threads, the two libraries' pools would fight over the cores.
    if left.dtype != torch.float32 or not _mkl_on_amd() or torch.get_num_threads() > 1:
        return left @ right if bias is None else torch.addmm(bias, left, right)
    found = torch.empty(len(left), right.shape[1])
    with np.errstate(all="ignore"):  # the loop reports divergence
        np.matmul(left.detach().numpy(), right.detach().numpy(), out=found.numpy())
    return found if bias is None else found.add_(bias)


def _joined(parts: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """End to end and in this precision, in one pass over them."""
    if len(parts) == 1:
        return parts[0].to(dtype)
    whole = torch.empty(len(parts) * len(parts[0]), *parts[0].shape[1:], dtype=dtype)
    for place, part in zip(whole.chunk(len(parts)), parts, strict=True):
        place.copy_(part)
    return whole


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, count: int, *parameters: Tensor) -> Tensor:
        """`parameters` are `count` weights of one shape, and then their biases if they have any."""
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else rows.dtype
        rows, weight = rows.to(dtype), _joined(parameters[:count], dtype)
        ctx.save_for_backward(rows, weight)
        ctx.count = count
        return _product(rows, weight.T, _joined(parameters[count:], dtype) if parameters[count:] else None)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), gradient = ctx.saved_tensors, gradients[0].contiguous()
        biases = gradient.sum(0).chunk(ctx.count) if len(ctx.needs_input_grad) > 2 + ctx.count else ()
        return _product(gradient, weight), None, *_product(gradient.T, rows).chunk(ctx.count), *biases


def linear(rows: Tensor, *layers: nn.Linear) -> Tensor:
    """The layers' outputs, side by side."""
    weights, biases = [layer.weight for layer in layers], [layer.bias for layer in layers if layer.bias is not None]
    if rows.is_cpu:
        return _Linear.apply(rows, len(layers), *weights, *biases)
    if len(layers) == 1:
        return layers[0](rows)
    return F.linear(rows, torch.cat([*weights]), torch.cat([*biases]))
