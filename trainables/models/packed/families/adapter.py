"""This module defines the interface that a family of encoders implements to support the padding-free step."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor

from nlichain.trainables.models.packed.forward import ForwardPass


class Adapter(ABC):
    """The padding-free forward pass of one family. It uses a Transformers classifier's weights, and has none itself."""

    on_gpu = False  # Set this once benchmarks/gpu.py has shown that the adapter is correct and faster on a GPU.

    def __init__(self, model: Any) -> None:
        self.model = model
        self.body = model.base_model

    @abstractmethod
    def logits(self, words: Tensor, run: ForwardPass) -> Tensor:
        """Compute the [pairs, labels] logits from `words`, the [tokens, size] word embeddings of the batch."""
