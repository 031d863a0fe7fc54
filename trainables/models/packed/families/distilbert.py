"""This module adapts DistilBERT to the padding-free step.

Unlike BERT, it has no token type embeddings, and no dropout after attention's output projection.
"""

from typing import Any

from torch import Tensor

from nlichain.trainables.models.packed.families.post_norm import Layer, PostNorm
from nlichain.trainables.models.packed.forward import ForwardPass


class DistilBert(PostNorm):
    def layers(self) -> list[Layer]:
        return [_layer(layer) for layer in self.body.transformer.layer]

    def embed(self, words: Tensor, run: ForwardPass) -> Tensor:
        tables = self.body.embeddings
        return run.drop(tables.LayerNorm(words + tables.position_embeddings(run.batch.positions)), tables.dropout.p)

    def classify(self, first: Tensor) -> Tensor:
        return self.model.classifier(self.model.dropout(self.model.pre_classifier(first).relu()))


def _layer(layer: Any) -> Layer:
    attention = layer.attention
    ffn = layer.ffn
    return Layer(
        attention.q_lin, attention.k_lin, attention.v_lin, attention.dropout.p,
        attention.out_lin, 0.0, layer.sa_layer_norm,
        ffn.lin1, ffn.activation, ffn.lin2, ffn.dropout.p, layer.output_layer_norm,
    )  # fmt: skip
