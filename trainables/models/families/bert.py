"""BERT."""

from typing import Any

from torch import Tensor

from nlichain.trainables.models.families.adapter import Adapter, Drop, Layer


class Bert(Adapter):
    def layers(self) -> list[Layer]:
        return [_layer(layer) for layer in self.body.encoder.layer]

    def embed(self, words: Tensor, positions: Tensor, types: Tensor, drop: Drop) -> Tensor:
        tables = self.body.embeddings
        summed = words + tables.token_type_embeddings(types) + tables.position_embeddings(positions)
        return drop(tables.LayerNorm(summed), tables.dropout.p)

    def classify(self, first: Tensor) -> Tensor:
        return self.model.classifier(self.model.dropout(self.body.pooler(first[:, None])))


def _layer(layer: Any) -> Layer:
    own, out, up, down = layer.attention.self, layer.attention.output, layer.intermediate, layer.output
    return Layer(
        own.query, own.key, own.value, own.dropout.p,
        out.dense, out.dropout.p, out.LayerNorm,
        up.dense, up.intermediate_act_fn, down.dense, down.dropout.p, down.LayerNorm,
    )  # fmt: skip
