"""What the families' packed forward passes share: the batch, dropout, and attention within each pair."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nlichain.trainables.models.packed.kernels import Dropout
from nlichain.trainables.models.packed.padding import Padding

# From a group's padding mask, queries and keys, to what is added to its scaled scores.
Bias = Callable[[Tensor, Tensor, Tensor], Tensor]


class PackedBatch(NamedTuple):
    """Pairs end to end, longest first."""

    ids: Tensor
    positions: Tensor
    types: Tensor
    into_groups: Padding  # of queries, keys and values
    out_of_groups: Padding
    into_pairs: Padding  # for the last layer
    first: Tensor  # where each pair begins
    unsort: Tensor  # back to the order of the rows that were asked for


@dataclass(frozen=True)
class ForwardPass:
    batch: PackedBatch
    heads: int
    dropout: Dropout | None  # None outside training
    fused_attention: bool

    def drop(self, values: Tensor, rate: float, onto: Tensor | None = None) -> Tensor:
        """Dropout of `values`, added to `onto` if that is given."""
        if self.dropout is None:
            return values if onto is None else onto + values
        return self.dropout(values, rate, onto)

    def attend(self, joined: Tensor, rate: float, bias: Bias | None = None, terms: int = 1) -> Tensor:
        """From each token's query, key and value, side by side. A score that sums more `terms` is scaled down more."""
        into, size = self.batch.into_groups, joined.shape[1] // (3 * self.heads)
        cells = [group.pairs * self.heads * group.width for group in into.groups for _ in range(3)]
        blocks, scale, attended = into.pad(joined.view(-1, size)).split(cells), (size * terms) ** -0.5, []
        for at, group in enumerate(into.groups):
            query, key, value = (block.view(group.pairs, self.heads, -1, size) for block in blocks[3 * at : 3 * at + 3])
            mask = group.mask.to(query.dtype)
            mask = mask if bias is None else bias(mask, query, key)
            if self.fused_attention:
                found = F.scaled_dot_product_attention(query, key, value, mask, rate * bool(self.dropout), scale=scale)
            else:
                found = self.drop(torch.add(mask, query @ key.mT, alpha=scale).softmax(-1), rate) @ value
            attended.append(found.reshape(-1, size))
        whole = torch.cat(attended) if len(attended) > 1 else attended[0]
        return self.batch.out_of_groups.unpad(whole).view(len(joined), -1)
