"""What the packed step needs of a family."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor

from nlichain.trainables.models.packed.forward import ForwardPass


class Adapter(ABC):
    """A view of a Transformers classifier. It holds no weight of its own."""

    on_gpu = False  # set once benchmarks/gpu.py has shown it right and faster there

    def __init__(self, model: Any) -> None:
        self.model, self.body = model, model.base_model

    @abstractmethod
    def logits(self, words: Tensor, run: ForwardPass) -> Tensor:
        """From the word embedding of each token of the batch."""
