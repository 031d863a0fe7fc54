"""Index arithmetic for the padding-free step: where each token of a flat batch goes while attention runs."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """A copy that does not make the host wait for the GPU."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


class _Move(torch.autograd.Function):
    """A gather whose gradient is a gather too. Autograd's own scatters and adds, which is several times slower."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, there: Tensor, back: Tensor, real: Tensor | None) -> Tensor:
        ctx.back, ctx.real = back, real
        return rows.index_select(0, there)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        moved = gradients[0].index_select(0, ctx.back)
        return moved if ctx.real is None else moved.mul_(ctx.real), None, None, None


class Group(NamedTuple):
    pairs: int
    width: int
    mask: Tensor  # [pairs, 1, 1, width]: 0 on tokens, minus infinity on padding


class Padding:
    """Pads a flat [tokens, parts, heads, size] tensor into one [parts, pairs, heads, width, size] block a group."""

    def __init__(self, lengths: np.ndarray, bounds: list[int], parts: int, heads: int, device: torch.device) -> None:
        starts, self.groups, sources, reals = np.cumsum(lengths) - lengths, [], [], []
        for first, last in zip(bounds, bounds[1:], strict=False):  # noqa: RUF007
            width = int(lengths[first])
            real = np.arange(width) < lengths[first:last, None]
            tokens = (starts[first:last, None] + np.arange(width) * real)[:, None, :]
            inner = np.arange(parts * heads).reshape(parts, 1, heads, 1)
            sources.append((tokens * (parts * heads) + inner).ravel())
            reals.append(np.broadcast_to(real[:, None, :], (parts, last - first, heads, width)).ravel())
            mask = np.where(real, np.float32(0), np.float32(-np.inf))[:, None, None, :]
            self.groups.append(Group(last - first, width, to_device(mask, device)))
        source, real = np.concatenate(sources), np.concatenate(reals)
        home = np.empty(int(lengths.sum()) * parts * heads, np.int64)
        home[source[real]] = np.flatnonzero(real)
        self._source, self._home = to_device(source, device), to_device(home, device)
        self._real = to_device(real.astype(np.float32)[:, None], device)

    def pad(self, rows: Tensor) -> Tensor:
        """Padding repeats a real token. It must get no gradient, which masked attention ensures."""
        return _Move.apply(rows, self._source, self._home, None)

    def unpad(self, rows: Tensor) -> Tensor:
        return _Move.apply(rows, self._home, self._source, self._real)


def group_bounds(lengths: np.ndarray, worth: float) -> list[int]:
    """Split pairs, longest first, into groups. A split is made where it saves more than `worth` attention cells."""

    def split(first: int, last: int) -> list[int]:
        squares = lengths[first:last].astype(np.int64) ** 2
        saved = (squares[0] - squares) * np.arange(last - first, 0, -1)
        at = int(saved.argmax())
        return [first] if saved[at] <= worth else split(first, first + at) + split(first + at, last)

    return [*split(0, len(lengths)), len(lengths)]
