"""Probabilities for a set of pairs: in a stage, and from an export."""

from collections.abc import Callable

import torch
from torch import Tensor

from nlichain.trainables.models.memory import free_memory, is_out_of_memory
from nlichain.trainables.models.packed.padding import to_device
from nlichain.trainables.models.step import without_cudnn_attention
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import Tokens, length_batches

SCORING_TOKENS = {"cpu": 2048, "cuda": 16384}
Heartbeat = Callable[[float], None]  # told that work goes on, and how much of the epoch is done


@torch.no_grad()
@without_cudnn_attention()
def predict(
    classifier: Classifier, tokens: Tokens, heartbeat: Heartbeat = lambda _: None, rank: int = 0, workers: int = 1
) -> Tensor:
    """Probabilities in row order, and zeros in the rows of other workers. Batches shrink until they fit in memory."""
    classifier.finalize()
    device, budget = classifier.device, SCORING_TOKENS.get(classifier.device.type, 2048)
    while True:
        found = torch.zeros(len(tokens), classifier.model.config.num_labels, device=device)
        try:
            for rows in length_batches(tokens, budget, rank, workers):
                found[to_device(rows, device)] = classifier.logits(tokens, rows).float().softmax(-1)
                heartbeat(1.0)
            return found
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error) or budget <= tokens.lengths.max():
                raise
        budget //= 2
        free_memory()
