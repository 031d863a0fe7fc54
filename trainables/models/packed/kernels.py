"""Dropout and linear layers that are faster on a CPU than torch's own."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

MIN_ELEMENTS_FOR_ONEDNN = 2**17  # oneDNN compiles a kernel for each new shape, which a small matrix does not repay.


class Dropout:
    """Dropout that, on a CPU, draws 16 random bits for each element from its own seeded generator."""

    def __init__(self, seed: int = 0) -> None:
        self._generator = np.random.SFC64(seed)

    def __call__(self, values: Tensor, rate: float, residual: Tensor | None = None) -> Tensor:
        """Apply dropout to `values`, and add `residual` if it is given."""
        if rate and values.device.type == "cpu" and rate < 0.999:
            threshold = round(rate * 2**16)
            draws = self._generator.random_raw(math.ceil(values.numel() / 4)).view(np.uint16)[: values.numel()]
            keep = torch.from_numpy((draws >= threshold).view(np.uint8)).view(values.shape).to(values.dtype)
            scale = 2**16 / (2**16 - threshold)  # Using the rounded rate keeps the mean unbiased.
            if residual is None:
                return (values * keep).mul_(scale)
            return torch.addcmul(residual, values, keep, value=scale)
        values = F.dropout(values, rate) if rate else values
        return values if residual is None else residual + values


@cache
def _mkl_on_amd() -> bool:
    """Return whether torch uses MKL on an AMD CPU, where oneDNN multiplies fp32 matrices up to three times as fast."""
    amd = "AMD" in str(torch.cpu.get_capabilities().get("cpu_name", ""))
    return amd and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


def _matmul(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `left @ right + bias`, computed by the library that is faster on this kind of CPU.

    The choice never depends on a timing, so the same hardware always gives bit-identical results.
    """
    if left.dtype == torch.float32 and right.numel() >= MIN_ELEMENTS_FOR_ONEDNN and _mkl_on_amd():
        return torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")
    return left @ right if bias is None else torch.addmm(bias, left, right)


def _concatenate_as(parts: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """Concatenate tensors of equal shape along the first axis and convert them to `dtype`, copying each only once."""
    if len(parts) == 1:
        return parts[0].to(dtype)
    joined = torch.empty(len(parts) * len(parts[0]), *parts[0].shape[1:], dtype=dtype)
    for destination, part in zip(joined.chunk(len(parts)), parts, strict=True):
        destination.copy_(part)
    return joined


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, count: int, *parameters: Tensor) -> Tensor:
        """Apply `count` linear layers of one shape to `rows` in one matrix product.

        `parameters` holds the layers' weights, followed by their biases if they have any.
        """
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else rows.dtype
        rows = rows.to(dtype)
        weight = _concatenate_as(parameters[:count], dtype)
        ctx.save_for_backward(rows, weight)
        ctx.count = count
        return _matmul(rows, weight.T, _concatenate_as(parameters[count:], dtype) if parameters[count:] else None)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        gradient = gradients[0].contiguous()
        bias_gradients = gradient.sum(0).chunk(ctx.count) if len(ctx.needs_input_grad) > 2 + ctx.count else ()
        return _matmul(gradient, weight), None, *_matmul(gradient.T, rows).chunk(ctx.count), *bias_gradients


def linear(rows: Tensor, *layers: nn.Linear) -> Tensor:
    """Apply linear layers of one shape to `rows`, and return their outputs concatenated along the last axis."""
    weights = [layer.weight for layer in layers]
    biases = [layer.bias for layer in layers if layer.bias is not None]
    if rows.is_cpu:
        return _Linear.apply(rows, len(layers), *weights, *biases)
    if len(layers) == 1:
        return layers[0](rows)
    return F.linear(rows, torch.cat([*weights]), torch.cat([*biases]))
