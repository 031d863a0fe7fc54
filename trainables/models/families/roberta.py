"""RoBERTa: BERT's layers, with positions that start after the padding token's id."""

from torch import Tensor

from nlichain.trainables.models.families.adapter import Drop
from nlichain.trainables.models.families.bert import Bert


class Roberta(Bert):
    def embed(self, words: Tensor, positions: Tensor, types: Tensor, drop: Drop) -> Tensor:
        return super().embed(words, positions + (self.body.embeddings.padding_idx + 1), types, drop)

    def classify(self, first: Tensor) -> Tensor:
        return self.model.classifier(first[:, None])
