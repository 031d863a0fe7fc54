"""ELECTRA: BERT's layers, on embeddings that may be narrower than they are."""

from torch import Tensor

from nlichain.trainables.models.families.adapter import Drop
from nlichain.trainables.models.families.bert import Bert


class Electra(Bert):
    def embed(self, words: Tensor, positions: Tensor, types: Tensor, drop: Drop) -> Tensor:
        hidden = super().embed(words, positions, types, drop)
        return self.body.embeddings_project(hidden) if hasattr(self.body, "embeddings_project") else hidden

    def classify(self, first: Tensor) -> Tensor:
        return self.model.classifier(first[:, None])
