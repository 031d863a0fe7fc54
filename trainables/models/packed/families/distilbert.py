"""DistilBERT: no segments, and no dropout after attention's output."""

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
    own, ffn = layer.attention, layer.ffn
    return Layer(
        own.q_lin, own.k_lin, own.v_lin, own.dropout.p,
        own.out_lin, 0.0, layer.sa_layer_norm,
        ffn.lin1, ffn.activation, ffn.lin2, ffn.dropout.p, layer.output_layer_norm,
    )  # fmt: skip
