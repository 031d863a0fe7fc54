"""Compute the indices that pad a flat batch of tokens for attention, and that remove the padding afterwards."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

Place = Callable[[np.ndarray], Tensor]  # puts an array on the model's device
# The smallest differences between the widths, and between the numbers of tokens, of two shapes.
WIDTH_STEP = 64
TOKENS_STEP = 256


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Convert an array to a tensor on `device`, without making the CPU wait for the GPU."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


class _Gather(torch.autograd.Function):
    """A selection of rows whose backward pass also selects rows, by the inverse index.

    Autograd's own backward pass for `index_select` is a scatter-add, which is several times slower.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, index: Tensor, inverse: Tensor, gradient_mask: Tensor | None) -> Tensor:
        ctx.inverse = inverse
        ctx.gradient_mask = gradient_mask
        return rows.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        gradient = gradients[0].index_select(0, ctx.inverse)
        return gradient if ctx.gradient_mask is None else gradient.mul_(ctx.gradient_mask), None, None, None


class Group(NamedTuple):
    """Pairs of similar length that are padded to one width for attention."""

    pairs: int
    width: int  # the number of tokens to which each pair is padded
    mask: Tensor  # [pairs, 1, 1, width]: 0 on tokens, minus infinity on padding


class Padding:
    """A mapping between a flat [tokens, parts, heads, size] tensor and one padded block for each group of pairs.

    A block is [parts, pairs, heads, width, size]. Both forms are passed as matrices with `size` columns.

    Args:
        lengths: Each pair's number of rows in the flat tensor. The first pair of a group is its longest.
        bounds: The index of each group's first pair, followed by the number of pairs.
        parts: The number of vectors for each token and head: 3 for query, key and value, and otherwise 1.
        heads: The number of attention heads.
        place: Puts the indices on the device of the tensors that will be padded.
        attended: The number of each pair's rows that can be attended to. The rows after them are filler.
    """

    def __init__(
        self, lengths: np.ndarray, bounds: list[int], parts: int, heads: int, place: Place, attended: np.ndarray
    ) -> None:
        starts = np.cumsum(lengths) - lengths
        self.groups = []
        flat_indices = []
        token_masks = []
        for first, end in pairwise(bounds):
            width = int(lengths[first])
            is_token = np.arange(width) < lengths[first:end, None]
            tokens = (starts[first:end, None] + np.arange(width) * is_token)[:, None, :]
            within_token = np.arange(parts * heads).reshape(parts, 1, heads, 1)
            flat_indices.append((tokens * (parts * heads) + within_token).ravel())
            token_masks.append(np.broadcast_to(is_token[:, None, :], (parts, end - first, heads, width)).ravel())
            mask = np.where(np.arange(width) < attended[first:end, None], np.float32(0), np.float32(-np.inf))
            self.groups.append(Group(end - first, width, place(mask[:, None, None, :])))
        flat_index = np.concatenate(flat_indices)  # for each padded row, the flat row that it copies
        is_token = np.concatenate(token_masks)
        padded_index = np.empty(int(lengths.sum()) * parts * heads, np.int64)  # for each flat row, its padded row
        padded_index[flat_index[is_token]] = np.flatnonzero(is_token)
        self._flat_index = place(flat_index)
        self._padded_index = place(padded_index)
        self._is_token = place(is_token.astype(np.float32)[:, None])

    def pad(self, rows: Tensor) -> Tensor:
        """Arrange flat rows into padded blocks.

        A padding position holds a copy of its pair's first token. The caller must mask it, so that it gets no gradient.
        """
        return _Gather.apply(rows, self._flat_index, self._padded_index, None)

    def unpad(self, rows: Tensor) -> Tensor:
        """Remove the padding from padded blocks, and return the rows in their flat order."""
        return _Gather.apply(rows, self._padded_index, self._flat_index, self._is_token)


class Shape(NamedTuple):
    """The size of a batch that is extended with filler tokens, so that many batches have tensors of the same sizes."""

    pairs: int
    tokens: int  # in all pairs together
    width: int  # the number of tokens in the longest pair

    @classmethod
    def around(cls, lengths: np.ndarray) -> "Shape":
        """Return the smallest of a few standard shapes that holds pairs of these lengths."""
        width = _round_up(int(lengths.max()), WIDTH_STEP)
        tokens = _round_up(int(lengths.sum() - lengths.max()) + width, TOKENS_STEP)
        return cls(len(lengths), min(tokens, len(lengths) * width), width)

    def fill(self, lengths: np.ndarray) -> np.ndarray:
        """Return each pair's length with its filler. `lengths` is in descending order, and so is the result."""
        room = self.width - lengths
        return lengths + (self.tokens - lengths.sum() - (room.cumsum() - room)).clip(0, room)


def _round_up(number: int, min_step: int) -> int:
    """Round up to a multiple of `min_step`. Large numbers get larger steps, four for each doubling."""
    step = max(min_step, 2 ** number.bit_length() // 8)
    return -(-number // step) * step


def group_bounds(lengths: np.ndarray, min_saving: float) -> list[int]:
    """Divide pairs into groups of similar length, and return each group's first index, then the number of pairs.

    `lengths` is in descending order. A group is split in two if that avoids more than `min_saving` attention scores.
    """

    def split(first: int, end: int) -> list[int]:
        squares = lengths[first:end].astype(np.int64) ** 2
        savings = (squares[0] - squares) * np.arange(end - first, 0, -1)
        middle = first + int(savings.argmax())
        return [first] if savings.max() <= min_saving else split(first, middle) + split(middle, end)

    return [*split(0, len(lengths)), len(lengths)]
