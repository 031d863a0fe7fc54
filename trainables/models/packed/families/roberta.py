"""This module adapts RoBERTa to the padding-free step.

It has BERT's layers, but its position ids start after the id of the padding token.
"""

from torch import Tensor

from nlichain.trainables.models.packed.families.bert import Bert
from nlichain.trainables.models.packed.forward import PackedBatch


class Roberta(Bert):
    def positions(self, batch: PackedBatch) -> Tensor:
        return batch.positions + (self.body.embeddings.padding_idx + 1)

    def classify(self, first: Tensor) -> Tensor:
        return self.model.classifier(first[:, None])
