"""The tuned step: the stock model's own weights and mathematics, without the work that changes nothing.

- All tokens of a batch form one flat matrix. Only attention sees padding, in a few groups of similar length.
- The classifier reads the first token alone, so the last layer computes that token alone.
- On a CPU, dropout masks are cut from 64-bit random words, 16 bits an element.
- The optimizer holds only the embedding rows that the training set uses. The others would get a zero gradient at
  every step, so AdamW would only decay them, and that is done once, by the product of the factors.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nlichain.trainables.models.encoders import Model
from nlichain.trainables.models.kernels import Dropout, linear
from nlichain.trainables.models.padding import Group, Padding, group_bounds, to_device
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.training.batches import Tokens

# Attention cells that cost about as much as the calls for one more group.
GROUP_COST = {"cpu": 20_000, "cuda": 4_000_000}


class Layer(NamedTuple):
    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    attention_dropout: float
    out_proj: nn.Linear
    out_dropout: float
    attention_norm: nn.LayerNorm
    up_proj: nn.Linear
    activation: Callable[[Tensor], Tensor]
    down_proj: nn.Linear
    down_dropout: float
    output_norm: nn.LayerNorm


def _bert_layer(layer: Any) -> Layer:
    own, out_proj, wide, out = layer.attention.self, layer.attention.output, layer.intermediate, layer.output
    return Layer(
        own.query, own.key, own.value, own.dropout.p,
        out_proj.dense, out_proj.dropout.p, out_proj.LayerNorm,
        wide.dense, wide.intermediate_act_fn, out.dense, out.dropout.p, out.LayerNorm,
    )  # fmt: skip


def _distilbert_layer(layer: Any) -> Layer:
    own, wide = layer.attention, layer.ffn
    return Layer(
        own.q_lin, own.k_lin, own.v_lin, own.dropout.p,
        own.out_lin, 0.0, layer.sa_layer_norm,
        wide.lin1, wide.activation, wide.lin2, wide.dropout.p, layer.output_layer_norm,
    )  # fmt: skip


class Packed(Classifier):
    step = "tuned"

    def __init__(self, model: Model, train: Tokens | None = None) -> None:
        super().__init__(model)
        self.family, self.body = model.config.model_type, model.base_model
        self.heads: int = model.config.num_attention_heads
        if self.family == "distilbert":
            self.layers = [_distilbert_layer(layer) for layer in self.body.transformer.layer]
        else:
            self.layers = [_bert_layer(layer) for layer in self.body.encoder.layer]
        self.fused_attention = self.device.type != "cpu"  # the CPU's fused kernel has no dropout
        self.dropout = Dropout()
        self.words: Tensor | None = None
        if train is not None:
            self._hold_used_rows(train)

    def _hold_used_rows(self, train: Tokens) -> None:
        table = self.body.embeddings.word_embeddings.weight.requires_grad_(False)
        used = np.flatnonzero(np.bincount(train.ids, minlength=len(table)))
        self._row_of = np.full(len(table), -1)
        self._row_of[used] = np.arange(len(used))
        self._used, self._start, self._decay = to_device(used, self.device), table.clone(), 1.0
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
            table = self.body.embeddings.word_embeddings.weight
            torch.mul(self._start, self._decay, out=table)
            table[self._used] = self.words

    def logits(self, tokens: Tokens, rows: np.ndarray) -> Tensor:
        order = np.argsort(-tokens.lengths[rows], kind="stable")
        lengths = tokens.lengths[rows[order]]
        hidden = self._embed(tokens, rows[order])
        bounds = group_bounds(lengths, GROUP_COST.get(self.device.type, np.inf) / self.heads)
        into, out_of = (Padding(lengths, bounds, parts, self.heads, self.device) for parts in (3, 1))
        for layer in self.layers[:-1]:
            hidden = self._feed_forward(layer, hidden, self._attend(layer, hidden, into, out_of))
        first, attended = self._attend_from_first(self.layers[-1], hidden, lengths)
        first = self._feed_forward(self.layers[-1], first, attended)
        return self._classify(first).index_select(0, to_device(np.argsort(order), self.device))

    def _drop(self, values: Tensor, rate: float, onto: Tensor | None = None) -> Tensor:
        return self.dropout(values, rate if self.model.training else 0.0, onto)

    def _embed(self, tokens: Tokens, rows: np.ndarray) -> Tensor:
        tables = self.body.embeddings
        index, positions = tokens.gather(rows)
        ids = tokens.ids[index].astype(np.int64)
        if self.words is not None and self.model.training:
            hidden = F.embedding(to_device(self._row_of[ids], self.device), self.words)
        else:
            hidden = tables.word_embeddings(to_device(ids, self.device))
        if self.family != "distilbert":
            marked = tokens.types is not None and tables.token_type_embeddings.num_embeddings > 1
            types = tokens.types[index].astype(np.int64) if marked else np.zeros_like(ids)  # type: ignore[index]
            hidden = hidden + tables.token_type_embeddings(to_device(types, self.device))
        offset = tables.padding_idx + 1 if self.family == "roberta" else 0
        hidden = hidden + tables.position_embeddings(to_device(positions + offset, self.device))
        hidden = self._drop(tables.LayerNorm(hidden), tables.dropout.p)
        return self.body.embeddings_project(hidden) if hasattr(self.body, "embeddings_project") else hidden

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

    def _attend_from_first(self, layer: Layer, hidden: Tensor, lengths: np.ndarray) -> tuple[Tensor, Tensor]:
        """With one query a pair, the key weights move onto the query and the value weights after the average.

        No token then needs a key or a value. The key's bias adds the same to every score, and drops out of softmax.
        """
        pairs, width, size = len(lengths), hidden.shape[1], hidden.shape[1] // self.heads
        padding = Padding(lengths, [0, pairs], 1, 1, self.device)
        padded = padding.pad(hidden).view(pairs, -1, width)
        first = hidden.index_select(0, to_device(np.cumsum(lengths) - lengths, self.device))
        query = layer.query(first).view(pairs, self.heads, size).transpose(0, 1)
        probe = (query @ layer.key.weight.view(self.heads, size, width)).transpose(0, 1)
        weights = torch.add(padding.groups[0].mask[:, 0], probe @ padded.mT, alpha=size**-0.5).softmax(-1)
        weights = self._drop(weights, layer.attention_dropout)
        attended = (weights @ padded).transpose(0, 1) @ layer.value.weight.view(self.heads, size, width).mT
        bias = weights.sum(-1, keepdim=True) * layer.value.bias.view(self.heads, size)
        return first, (attended.transpose(0, 1) + bias).reshape(pairs, width)

    def _feed_forward(self, layer: Layer, hidden: Tensor, attended: Tensor) -> Tensor:
        mixed = linear(attended, layer.out_proj.weight, layer.out_proj.bias)
        hidden = layer.attention_norm(self._drop(mixed, layer.out_dropout, hidden))
        wide = layer.activation(linear(hidden, layer.up_proj.weight, layer.up_proj.bias))
        down_proj = linear(wide, layer.down_proj.weight, layer.down_proj.bias)
        return layer.output_norm(self._drop(down_proj, layer.down_dropout, hidden))

    def _classify(self, first: Tensor) -> Tensor:
        model = self.model
        if self.family == "bert":
            return model.classifier(model.dropout(self.body.pooler(first[:, None])))
        if self.family == "distilbert":
            return model.classifier(model.dropout(model.pre_classifier(first).relu()))
        return model.classifier(first[:, None])


@torch.no_grad()
def agrees_with_stock(model: Model, tokens: Tokens) -> bool:
    """Whether the tuned step gives this model's logits on this device, on one batch."""
    model.eval()
    rows = np.arange(min(len(tokens), 8))
    try:
        tuned = Packed(model).logits(tokens, rows)
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, AttributeError):  # a kernel that this GPU lacks, or a model laid out in another way
        return False
    return torch.allclose(tuned, Classifier(model).logits(tokens, rows), atol=2e-3, rtol=1e-3)
