"""Define what all families share in the padding-free forward pass: the batch, dropout, attention and `Adapter`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nlichain.trainables.models.packed.kernels import Dropout
from nlichain.trainables.models.packed.padding import Padding

# Takes a group's padding mask, queries and keys, and returns what to add to the scaled attention scores.
Bias = Callable[[Tensor, Tensor, Tensor], Tensor]


class PackedBatch(NamedTuple):
    """A batch whose pairs are concatenated without padding, longest pair first."""

    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens]: each token's position in its pair
    types: Tensor  # [tokens]: the token type ids
    into_groups: Padding  # pads queries, keys and values for attention
    out_of_groups: Padding  # removes the padding from attention's output
    into_pairs: Padding  # pads all pairs to one length, for the last layer
    first: Tensor  # [pairs]: the index of each pair's first token
    unsort: Tensor  # [pairs]: the indices that restore the order in which the pairs were requested


@dataclass(frozen=True)
class ForwardPass:
    """The batch and settings of one padding-free forward pass, with methods that apply dropout and attention."""

    batch: PackedBatch
    heads: int
    dropout: Dropout | None  # None in evaluation mode
    fused_attention: bool

    def drop(self, values: Tensor, rate: float, residual: Tensor | None = None) -> Tensor:
        """Apply dropout to `values` if the model is training, and add `residual` if it is given."""
        if self.dropout is None:
            return values if residual is None else residual + values
        return self.dropout(values, rate, residual)

    def attend(self, qkv: Tensor, rate: float, bias: Bias | None = None, terms: int = 1) -> Tensor:
        """Compute multi-head self-attention within each pair, and return it as [tokens, hidden].

        Args:
            qkv: Each token's query, key and value, concatenated, as [tokens, 3 * hidden].
            rate: The dropout rate of the attention weights.
            bias: Computes what to add to the scores, in place of the plain padding mask.
            terms: The number of dot products that a score sums. Scores are divided by sqrt(head size * terms).
        """
        padding = self.batch.into_groups
        head_size = qkv.shape[1] // (3 * self.heads)
        scale = (head_size * terms) ** -0.5
        block_rows = [group.pairs * self.heads * group.width for group in padding.groups for _ in range(3)]
        blocks = iter(padding.pad(qkv.view(-1, head_size)).split(block_rows))
        outputs = []
        for group in padding.groups:
            query, key, value = (next(blocks).view(group.pairs, self.heads, -1, head_size) for _ in range(3))
            mask = group.mask.to(query.dtype)
            if bias is not None:
                mask = bias(mask, query, key)
            if self.fused_attention:
                dropout_p = rate if self.dropout else 0.0
                output = F.scaled_dot_product_attention(query, key, value, mask, dropout_p, scale=scale)
            else:
                output = self.drop(torch.add(mask, query @ key.mT, alpha=scale).softmax(-1), rate) @ value
            outputs.append(output.reshape(-1, head_size))
        padded = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
        return self.batch.out_of_groups.unpad(padded).view(len(qkv), -1)


class Adapter(ABC):
    """The padding-free forward pass of one family. It uses a Transformers classifier's weights, and has none itself."""

    on_gpu = False  # Set this once benchmarks/gpu.py has shown that the adapter is correct and faster on a GPU.

    def __init__(self, model: Any) -> None:
        self.model = model
        self.body = model.base_model

    @property
    def fits_cuda_graphs(self) -> bool:
        """Return whether `logits` ignores filler tokens and never waits for the GPU, as a CUDA graph requires."""
        return True

    def logits(self, words: Tensor, run: ForwardPass) -> Tensor:
        """Compute the [pairs, labels] logits from `words`, the [tokens, size] word embeddings of the batch.

        `run` holds the batch's token positions, and applies dropout and attention.
        """
        return self.above(self.embed(words, run), run, 0)

    @abstractmethod
    def embed(self, words: Tensor, run: ForwardPass) -> Tensor:
        """Compute the first layer's [tokens, hidden] input from the word embeddings."""

    @abstractmethod
    def below(self, hidden: Tensor, run: ForwardPass, layer: int) -> Tensor:
        """Compute the [tokens, hidden] input of the layer with the index `layer` from the first layer's input."""

    @abstractmethod
    def above(self, hidden: Tensor, run: ForwardPass, layer: int) -> Tensor:
        """Compute the [pairs, labels] logits from the input of the layer with the index `layer`."""
