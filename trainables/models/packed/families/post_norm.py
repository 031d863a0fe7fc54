"""Run BERT-style layers, which apply LayerNorm after each residual connection, on a padding-free batch."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nlichain.trainables.models.packed.families.adapter import Adapter
from nlichain.trainables.models.packed.forward import ForwardPass
from nlichain.trainables.models.packed.kernels import linear


class Layer(NamedTuple):
    """The modules and dropout rates of one Transformer layer, under names that are the same for every family."""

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

    @classmethod
    def of(cls, layer: Any, query: nn.Linear, key: nn.Linear, value: nn.Linear) -> "Layer":
        """Collect the parts of a layer that names its modules as BERT does, apart from the three projections given."""
        out = layer.attention.output
        up = layer.intermediate
        down = layer.output
        return cls(
            query, key, value, layer.attention.self.dropout.p,
            out.dense, out.dropout.p, out.LayerNorm,
            up.dense, up.intermediate_act_fn, down.dense, down.dropout.p, down.LayerNorm,
        )  # fmt: skip

    def after_attention(self, hidden: Tensor, attended: Tensor, run: ForwardPass) -> Tensor:
        """Compute the rest of the layer from its input `hidden` and its self-attention output `attended`."""
        hidden = self.attention_norm(run.drop(linear(attended, self.out_proj), self.out_dropout, hidden))
        down = linear(self.activation(linear(hidden, self.up_proj)), self.down_proj)
        return self.output_norm(run.drop(down, self.down_dropout, hidden))


class PostNorm(Adapter):
    """The base of the adapters for BERT-style encoders whose head reads only each pair's first token."""

    on_gpu = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._layers = self.layers()

    @abstractmethod
    def layers(self) -> list[Layer]:
        """Return the model's layers, from input to output."""

    @abstractmethod
    def embed(self, words: Tensor, run: ForwardPass) -> Tensor:
        """Compute the first layer's input from the word embeddings."""

    @abstractmethod
    def classify(self, first: Tensor) -> Tensor:
        """Compute the logits from `first`, the [pairs, hidden] final states of each pair's first token."""

    def logits(self, words: Tensor, run: ForwardPass) -> Tensor:
        hidden = self.embed(words, run)
        *lower, last = self._layers
        for layer in lower:
            attended = run.attend(linear(hidden, layer.query, layer.key, layer.value), layer.attention_dropout)
            hidden = layer.after_attention(hidden, attended, run)
        first = hidden.index_select(0, run.batch.first)
        return self.classify(last.after_attention(first, _attend_from_first(last, first, hidden, run), run))


def _attend_from_first(layer: Layer, first: Tensor, hidden: Tensor, run: ForwardPass) -> Tensor:
    """Compute the self-attention output of each pair's first token only, as [pairs, hidden].

    With one query for each pair, the key projection can be applied to the query, and the value projection to the
    weighted average of the states. No key or value is then computed for any token. The key's bias adds the same amount
    to every score, so softmax cancels it.
    """
    pairs, width = first.shape
    heads = run.heads
    size = width // heads
    padding = run.batch.into_pairs
    padded = padding.pad(hidden).view(pairs, -1, width)
    query = layer.query(first).view(pairs, heads, size).transpose(0, 1)
    projected_query = (query @ layer.key.weight.view(heads, size, width)).transpose(0, 1)
    weights = torch.add(padding.groups[0].mask[:, 0], projected_query @ padded.mT, alpha=size**-0.5).softmax(-1)
    weights = run.drop(weights, layer.attention_dropout)
    attended = (weights @ padded).transpose(0, 1) @ layer.value.weight.view(heads, size, width).mT
    bias = weights.sum(-1, keepdim=True) * layer.value.bias.view(heads, size)
    return (attended.transpose(0, 1) + bias).reshape(pairs, width)
