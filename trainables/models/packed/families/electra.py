"""This module adapts ELECTRA to the padding-free step.

It has BERT's layers, but its embeddings may be narrower than the layers and are then projected to their width.
"""

from torch import Tensor

from nlichain.trainables.models.packed.families.bert import Bert
from nlichain.trainables.models.packed.forward import ForwardPass


class Electra(Bert):
    def embed(self, words: Tensor, run: ForwardPass) -> Tensor:
        hidden = super().embed(words, run)
        return self.body.embeddings_project(hidden) if hasattr(self.body, "embeddings_project") else hidden

    def classify(self, first: Tensor) -> Tensor:
        return self.model.classifier(first[:, None])
