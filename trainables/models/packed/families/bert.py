"""BERT."""

from torch import Tensor

from nlichain.trainables.models.packed.families.post_norm import Layer, PostNorm
from nlichain.trainables.models.packed.forward import ForwardPass, PackedBatch


class Bert(PostNorm):
    def layers(self) -> list[Layer]:
        stack = [(layer, layer.attention.self) for layer in self.body.encoder.layer]
        return [Layer.of(layer, own.query, own.key, own.value) for layer, own in stack]

    def positions(self, batch: PackedBatch) -> Tensor:
        return batch.positions

    def embed(self, words: Tensor, run: ForwardPass) -> Tensor:
        tables, batch = self.body.embeddings, run.batch
        summed = words + tables.token_type_embeddings(batch.types) + tables.position_embeddings(self.positions(batch))
        return run.drop(tables.LayerNorm(summed), tables.dropout.p)

    def classify(self, first: Tensor) -> Tensor:
        return self.model.classifier(self.model.dropout(self.body.pooler(first[:, None])))
