"""What the packed step needs to know of a family: where its stock model keeps each part."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

Drop = Callable[[Tensor, float], Tensor]  # the step's dropout, at a rate


class Layer(NamedTuple):
    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    attention_dropout: float
    out_proj: nn.Linear
    out_dropout: float
    attention_norm: nn.LayerNorm
    up_proj: nn.Linear
    activation: Callable[[Tensor], Tensor]
    down_proj: nn.Linear
    down_dropout: float
    output_norm: nn.LayerNorm


class Adapter(ABC):
    """A view of a Transformers classifier. It holds no weight of its own."""

    def __init__(self, model: Any) -> None:
        self.model, self.body = model, model.base_model

    @abstractmethod
    def layers(self) -> list[Layer]: ...

    @abstractmethod
    def embed(self, words: Tensor, positions: Tensor, types: Tensor, drop: Drop) -> Tensor:
        """From each token's word embedding, its position in its pair and its segment, to the first layer's input."""

    @abstractmethod
    def classify(self, first: Tensor) -> Tensor:
        """From the last state of each pair's first token, to logits."""
