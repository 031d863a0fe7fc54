"""The packed step: the stock model's own weights and mathematics, without the work that changes nothing.

- All tokens of a batch form one flat matrix. Only attention sees padding, in a few groups of similar length.
- The classifier reads the first token alone, so the last layer computes that token alone.
- On a CPU, dropout masks are cut from 64-bit random words, 16 bits an element.
- The optimizer holds only the embedding rows that the training set uses. The others would get a zero gradient at
  every step, so AdamW would only decay them, and that is done once, by the product of the factors.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nlichain.trainables.hyperparameters import Step
from nlichain.trainables.models.encoders import Model
from nlichain.trainables.models.families import ADAPTERS
from nlichain.trainables.models.families.adapter import Layer
from nlichain.trainables.models.kernels import Dropout, linear
from nlichain.trainables.models.padding import Group, Padding, group_bounds, to_device
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import Tokens

# Attention cells that cost about as much as the calls for one more group.
GROUP_COST = {"cpu": 20_000, "cuda": 4_000_000}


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


class Packed(Classifier):
    step: Step = "tuned"

    def __init__(self, model: Model, train: Tokens | None = None) -> None:
        super().__init__(model)
        self.adapter = ADAPTERS[model.config.model_type](model)
        self.layers, self.table = self.adapter.layers(), model.get_input_embeddings()
        self.heads: int = model.config.num_attention_heads
        self.fused_attention = self.device.type != "cpu"  # the CPU's fused kernel has no dropout
        self.dropout = Dropout()
        self.words: Tensor | None = None
        self._decay = 1.0
        if train is not None and self.table.weight.requires_grad:
            self._hold_used_rows(train)

    def _hold_used_rows(self, train: Tokens) -> None:
        table = self.table.weight.requires_grad_(False)
        used = np.flatnonzero(np.bincount(train.ids, minlength=len(table)))
        row_of = np.full(len(table), -1)
        row_of[used] = np.arange(len(used))
        self._row_of = to_device(row_of, self.device)
        self._used, self._start = to_device(used, self.device), table.clone()
        self.words = nn.Parameter(table[self._used])

    def trained(self) -> dict[str, Tensor]:
        return super().trained() | ({} if self.words is None else {"used_words": self.words})

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"unused_decay": torch.tensor(self._decay, dtype=torch.float64)}

    def restore(self, state: dict[str, Tensor]) -> None:
        super().restore(state)
        self._decay = float(state["unused_decay"])

    def begin_epoch(self, seed: int) -> None:
        super().begin_epoch(seed)
        self.dropout = Dropout(seed)

    def decay(self, factor: float) -> None:
        self._decay *= factor

    @torch.no_grad()
    def finalize(self) -> None:
        super().finalize()
        if self.words is not None:
            table = self.table.weight
            torch.mul(self._start, self._decay, out=table)
            table[self._used] = self.words

    def batch(self, tokens: Tokens, rows: np.ndarray) -> PackedBatch:
        order, device = np.argsort(-tokens.lengths[rows], kind="stable"), self.device
        lengths = tokens.lengths[rows[order]]
        index, positions = tokens.gather(rows[order])
        types = self._types(tokens, index)
        bounds = group_bounds(lengths, GROUP_COST.get(device.type, np.inf) / self.heads)
        return PackedBatch(
            ids=to_device(tokens.ids[index].astype(np.int64), device),
            positions=to_device(positions, device),
            types=to_device(np.zeros(len(index), np.int64) if types is None else types.astype(np.int64), device),
            into_groups=Padding(lengths, bounds, 3, self.heads, device),
            out_of_groups=Padding(lengths, bounds, 1, self.heads, device),
            into_pairs=Padding(lengths, [0, len(rows)], 1, 1, device),
            first=to_device(np.cumsum(lengths) - lengths, device),
            unsort=to_device(np.argsort(order), device),
        )

    def forward(self, batch: PackedBatch) -> Tensor:
        if self.words is not None and self.model.training:
            words = F.embedding(self._row_of.index_select(0, batch.ids), self.words)
        else:
            words = self.table(batch.ids)
        hidden = self.adapter.embed(words, batch.positions, batch.types, self._drop)
        for layer in self.layers[:-1]:
            attended = self._attend(layer, hidden, batch.into_groups, batch.out_of_groups)
            hidden = self._feed_forward(layer, hidden, attended)
        first, attended = self._attend_from_first(self.layers[-1], hidden, batch)
        first = self._feed_forward(self.layers[-1], first, attended)
        return self.adapter.classify(first).index_select(0, batch.unsort)

    def _drop(self, values: Tensor, rate: float, onto: Tensor | None = None) -> Tensor:
        return self.dropout(values, rate if self.model.training else 0.0, onto)

    def _attend(self, layer: Layer, hidden: Tensor, into: Padding, out_of: Padding) -> Tensor:
        parts = layer.query, layer.key, layer.value
        joined = linear(hidden, torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts]))
        size = hidden.shape[1] // self.heads
        cells = [group.pairs * self.heads * group.width for group in into.groups for _ in parts]
        blocks = into.pad(joined.view(-1, size)).split(cells)
        attended = [
            self._attend_group(layer, group, *(block.view(group.pairs, self.heads, -1, size) for block in three))
            for group, *three in zip(into.groups, blocks[::3], blocks[1::3], blocks[2::3], strict=True)
        ]
        return out_of.unpad(torch.cat(attended) if len(attended) > 1 else attended[0]).view(len(hidden), -1)

    def _attend_group(self, layer: Layer, group: Group, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        size, mask = query.shape[-1], group.mask.to(query.dtype)
        if self.fused_attention:
            rate = layer.attention_dropout if self.model.training else 0.0
            return F.scaled_dot_product_attention(query, key, value, mask, rate).reshape(-1, size)
        weights = torch.add(mask, query @ key.mT, alpha=size**-0.5).softmax(-1)
        return (self._drop(weights, layer.attention_dropout) @ value).view(-1, size)

    def _attend_from_first(self, layer: Layer, hidden: Tensor, batch: PackedBatch) -> tuple[Tensor, Tensor]:
        """With one query a pair, the key weights move onto the query and the value weights after the average.

        No token then needs a key or a value. The key's bias adds the same to every score, and drops out of softmax.
        """
        pairs, width, size = len(batch.first), hidden.shape[1], hidden.shape[1] // self.heads
        padding = batch.into_pairs
        padded = padding.pad(hidden).view(pairs, -1, width)
        first = hidden.index_select(0, batch.first)
        query = layer.query(first).view(pairs, self.heads, size).transpose(0, 1)
        probe = (query @ layer.key.weight.view(self.heads, size, width)).transpose(0, 1)
        weights = torch.add(padding.groups[0].mask[:, 0], probe @ padded.mT, alpha=size**-0.5).softmax(-1)
        weights = self._drop(weights, layer.attention_dropout)
        attended = (weights @ padded).transpose(0, 1) @ layer.value.weight.view(self.heads, size, width).mT
        bias = weights.sum(-1, keepdim=True) * layer.value.bias.view(self.heads, size)
        return first, (attended.transpose(0, 1) + bias).reshape(pairs, width)

    def _feed_forward(self, layer: Layer, hidden: Tensor, attended: Tensor) -> Tensor:
        projected = linear(attended, layer.out_proj.weight, layer.out_proj.bias)
        hidden = layer.attention_norm(self._drop(projected, layer.out_dropout, hidden))
        up = layer.activation(linear(hidden, layer.up_proj.weight, layer.up_proj.bias))
        down = linear(up, layer.down_proj.weight, layer.down_proj.bias)
        return layer.output_norm(self._drop(down, layer.down_dropout, hidden))


@torch.no_grad()
def agrees_with_stock(model: Model, tokens: Tokens) -> bool:
    """Whether the packed step gives this model's logits on this device, on one batch."""
    model.eval()
    rows = np.arange(min(len(tokens), 8))
    found = Packed(model).logits(tokens, rows)
    return torch.allclose(found, Classifier(model).logits(tokens, rows), atol=2e-3, rtol=1e-3)
