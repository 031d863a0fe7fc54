"""The two operations for which a CPU has something faster than torch's own."""

import os
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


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


def _product(left: Tensor, right: Tensor) -> Tensor:
    found = torch.empty(len(left), right.shape[1])
    with np.errstate(all="ignore"):  # the loop reports divergence
        np.matmul(left.detach().numpy(), right.detach().numpy(), out=found.numpy())
    return found


class NumpyLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return _product(rows, weight.T).add_(bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (rows, weight), gradient = ctx.saved_tensors, gradients[0].contiguous()
        return _product(gradient, weight), _product(gradient.T, rows), gradient.sum(0)


def linear(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The choice rests on the hardware and never on a timing, so that a result can be repeated to the last bit."""
    # With more threads, the two libraries' pools would fight over the cores.
    if rows.is_cpu and _mkl_on_amd() and torch.get_num_threads() == 1 and not torch.is_autocast_enabled("cpu"):
        return NumpyLinear.apply(rows, weight, bias)
    return F.linear(rows, weight, bias)
