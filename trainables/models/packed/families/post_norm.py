"""BERT's kind of layer, which normalises after each residual sum. A family says where it keeps each part."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nlichain.trainables.models.packed.families.adapter import Adapter
from nlichain.trainables.models.packed.forward import ForwardPass
from nlichain.trainables.models.packed.kernels import linear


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

    @classmethod
    def of(cls, layer: Any, query: nn.Linear, key: nn.Linear, value: nn.Linear) -> "Layer":
        """Of a layer whose other parts have BERT's names."""
        out, up, down = layer.attention.output, layer.intermediate, layer.output
        return cls(
            query, key, value, layer.attention.self.dropout.p,
            out.dense, out.dropout.p, out.LayerNorm,
            up.dense, up.intermediate_act_fn, down.dense, down.dropout.p, down.LayerNorm,
        )  # fmt: skip

    def after_attention(self, hidden: Tensor, attended: Tensor, run: ForwardPass) -> Tensor:
        hidden = self.attention_norm(run.drop(linear(attended, self.out_proj), self.out_dropout, hidden))
        down = linear(self.activation(linear(hidden, self.up_proj)), self.down_proj)
        return self.output_norm(run.drop(down, self.down_dropout, hidden))


class PostNorm(Adapter):
    on_gpu = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._layers = self.layers()

    @abstractmethod
    def layers(self) -> list[Layer]: ...

    @abstractmethod
    def embed(self, words: Tensor, run: ForwardPass) -> Tensor:
        """The first layer's input."""

    @abstractmethod
    def classify(self, first: Tensor) -> Tensor:
        """From the last state of each pair's first token, to logits."""

    def logits(self, words: Tensor, run: ForwardPass) -> Tensor:
        hidden, (*lower, last) = self.embed(words, run), self._layers
        for layer in lower:
            attended = run.attend(linear(hidden, layer.query, layer.key, layer.value), layer.attention_dropout)
            hidden = layer.after_attention(hidden, attended, run)
        first = hidden.index_select(0, run.batch.first)
        return self.classify(last.after_attention(first, _attend_from_first(last, first, hidden, run), run))


def _attend_from_first(layer: Layer, first: Tensor, hidden: Tensor, run: ForwardPass) -> Tensor:
    """With one query a pair, the key weights move onto the query and the value weights after the average.

    No token then needs a key or a value. The key's bias adds the same to every score, and drops out of softmax.
    """
    (pairs, width), heads, padding = first.shape, run.heads, run.batch.into_pairs
    size, padded = width // heads, padding.pad(hidden).view(pairs, -1, width)
    query = layer.query(first).view(pairs, heads, size).transpose(0, 1)
    probe = (query @ layer.key.weight.view(heads, size, width)).transpose(0, 1)
    weights = torch.add(padding.groups[0].mask[:, 0], probe @ padded.mT, alpha=size**-0.5).softmax(-1)
    weights = run.drop(weights, layer.attention_dropout)
    attended = (weights @ padded).transpose(0, 1) @ layer.value.weight.view(heads, size, width).mT
    bias = weights.sum(-1, keepdim=True) * layer.value.bias.view(heads, size)
    return (attended.transpose(0, 1) + bias).reshape(pairs, width)
