"""ELECTRA: BERT's layers, on embeddings that may be narrower than they are."""

from torch import Tensor

from nlichain.trainables.models.packed.families.bert import Bert
from nlichain.trainables.models.packed.forward import ForwardPass


class Electra(Bert):
    def embed(self, words: Tensor, run: ForwardPass) -> Tensor:
        hidden = super().embed(words, run)
        return self.body.embeddings_project(hidden) if hasattr(self.body, "embeddings_project") else hidden

    def classify(self, first: Tensor) -> Tensor:
        return self.model.classifier(first[:, None])
