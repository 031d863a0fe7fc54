"""Adapt BERT and its variants to the padding-free step: RoBERTa, XLM-R, ELECTRA and DistilBERT.

All apply LayerNorm after each residual connection, and have a head that reads only each pair's first token.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nlichain.trainables.models.packed.forward import Adapter, ForwardPass, PackedBatch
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
        """Apply the layer's output projection and feed-forward block, each with its residual and LayerNorm.

        `hidden` is the layer's input and `attended` its self-attention output, both [tokens, hidden]. `run` is the
        current forward pass, which applies dropout during training.
        """
        hidden = self.attention_norm(run.drop(linear(attended, self.out_proj), self.out_dropout, hidden))
        down = linear(self.activation(linear(hidden, self.up_proj)), self.down_proj)
        return self.output_norm(run.drop(down, self.down_dropout, hidden))


class Bert(Adapter):
    """BERT's forward pass. Each variant overrides the parts in which it differs."""

    on_gpu = True

    def below(self, hidden: Tensor, run: ForwardPass, layer: int) -> Tensor:
        return _through(self.layers[:layer], hidden, run)

    def above(self, hidden: Tensor, run: ForwardPass, layer: int) -> Tensor:
        *lower, last = self.layers[layer:]
        hidden = _through(lower, hidden, run)
        first = hidden.index_select(0, run.batch.first)
        return self.classify(last.after_attention(first, _attend_from_first(last, first, hidden, run), run))

    @cached_property
    def layers(self) -> list[Layer]:
        """Return the model's layers, from input to output."""
        return [
            Layer.of(layer, layer.attention.self.query, layer.attention.self.key, layer.attention.self.value)
            for layer in self.body.encoder.layer
        ]

    def positions(self, batch: PackedBatch) -> Tensor:
        """Return each token's row in the table of position embeddings."""
        return batch.positions

    def embed(self, words: Tensor, run: ForwardPass) -> Tensor:
        """Add position and token type embeddings to the word embeddings `words`, then apply LayerNorm and dropout."""
        tables = self.body.embeddings
        positions = self.positions(run.batch)
        summed = words + tables.token_type_embeddings(run.batch.types) + tables.position_embeddings(positions)
        return run.drop(tables.LayerNorm(summed), tables.dropout.p)

    def classify(self, first: Tensor) -> Tensor:
        """Compute the logits from `first`, the [pairs, hidden] final states of each pair's first token."""
        return self.model.classifier(self.model.dropout(self.body.pooler(first[:, None])))


class Roberta(Bert):
    """RoBERTa's position ids start after the id of the padding token, and its head has no separate pooler."""

    def positions(self, batch: PackedBatch) -> Tensor:
        return batch.positions + (self.body.embeddings.padding_idx + 1)

    def classify(self, first: Tensor) -> Tensor:
        return self.model.classifier(first[:, None])


class XlmRoberta(Roberta):
    """XLM-R is RoBERTa, except that its tokenizer can turn a "<pad>" in the text into the padding token.

    The stock model skips that token when it counts positions.
    """

    on_gpu = False

    def positions(self, batch: PackedBatch) -> Tensor:
        padding_id = self.body.embeddings.padding_idx
        counted = (batch.ids != padding_id).long()
        running_count = counted.cumsum(0)
        pair_starts = torch.arange(len(counted), device=counted.device) - batch.positions
        return (running_count - (running_count - counted)[pair_starts]) * counted + padding_id


class Electra(Bert):
    """ELECTRA's embeddings may be narrower than its layers, and are then projected to the layers' width."""

    def embed(self, words: Tensor, run: ForwardPass) -> Tensor:
        hidden = super().embed(words, run)
        return self.body.embeddings_project(hidden) if hasattr(self.body, "embeddings_project") else hidden

    def classify(self, first: Tensor) -> Tensor:
        return self.model.classifier(first[:, None])


class DistilBert(Bert):
    """DistilBERT has no token type embeddings, and no dropout after attention's output projection."""

    @cached_property
    def layers(self) -> list[Layer]:
        return [
            Layer(
                layer.attention.q_lin, layer.attention.k_lin, layer.attention.v_lin, layer.attention.dropout.p,
                layer.attention.out_lin, 0.0, layer.sa_layer_norm,
                layer.ffn.lin1, layer.ffn.activation, layer.ffn.lin2, layer.ffn.dropout.p, layer.output_layer_norm,
            )
            for layer in self.body.transformer.layer
        ]  # fmt: skip

    def embed(self, words: Tensor, run: ForwardPass) -> Tensor:
        tables = self.body.embeddings
        return run.drop(tables.LayerNorm(words + tables.position_embeddings(run.batch.positions)), tables.dropout.p)

    def classify(self, first: Tensor) -> Tensor:
        return self.model.classifier(self.model.dropout(self.model.pre_classifier(first).relu()))


def _through(layers: list[Layer], hidden: Tensor, run: ForwardPass) -> Tensor:
    for layer in layers:
        attended = run.attend(linear(hidden, layer.query, layer.key, layer.value), layer.attention_dropout)
        hidden = layer.after_attention(hidden, attended, run)
    return hidden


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
