"""This module adapts BERT to the padding-free step."""

from torch import Tensor

from nlichain.trainables.models.packed.families.post_norm import Layer, PostNorm
from nlichain.trainables.models.packed.forward import ForwardPass, PackedBatch


class Bert(PostNorm):
    def layers(self) -> list[Layer]:
        return [
            Layer.of(layer, layer.attention.self.query, layer.attention.self.key, layer.attention.self.value)
            for layer in self.body.encoder.layer
        ]

    def positions(self, batch: PackedBatch) -> Tensor:
        """Return each token's row in the table of position embeddings."""
        return batch.positions

    def embed(self, words: Tensor, run: ForwardPass) -> Tensor:
        tables = self.body.embeddings
        positions = self.positions(run.batch)
        summed = words + tables.token_type_embeddings(run.batch.types) + tables.position_embeddings(positions)
        return run.drop(tables.LayerNorm(summed), tables.dropout.p)

    def classify(self, first: Tensor) -> Tensor:
        return self.model.classifier(self.model.dropout(self.body.pooler(first[:, None])))
