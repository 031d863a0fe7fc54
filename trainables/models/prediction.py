"""Compute a classifier's probabilities for a set of pairs, both during training and in exported models."""

from collections.abc import Callable

import torch
from torch import Tensor

from nlichain.trainables.models.memory import free_memory, is_out_of_memory
from nlichain.trainables.models.packed.padding import to_device
from nlichain.trainables.models.step import without_cudnn_attention
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import Tokens, length_batches

SCORING_TOKENS = {"cpu": 2048, "cuda": 16384}  # the largest number of tokens in a batch, padding included
# A callback that is called after each batch to show that work continues, with the fraction of the epoch that is done.
Heartbeat = Callable[[float], None]


@torch.no_grad()
@without_cudnn_attention()
def predict(
    classifier: Classifier, tokens: Tokens, heartbeat: Heartbeat = lambda _: None, rank: int = 0, workers: int = 1
) -> Tensor:
    """Return the classifier's probabilities for these pairs, as a [pairs, labels] tensor on its device.

    If memory runs out, prediction starts again with batches of half the size.

    Args:
        classifier: The model. It is put in evaluation mode.
        tokens: The pairs.
        heartbeat: Called after each batch.
        rank: This worker's index among the data-parallel workers.
        workers: The number of workers. Each predicts only its share of the pairs, and leaves zeros in the other rows.
    """
    classifier.finalize()
    device = classifier.device
    budget = SCORING_TOKENS.get(device.type, 2048)
    while True:
        probabilities = torch.zeros(len(tokens), classifier.model.config.num_labels, device=device)
        try:
            for rows in length_batches(tokens, budget, rank, workers):
                probabilities[to_device(rows, device)] = classifier.logits(tokens, rows).float().softmax(-1)
                heartbeat(1.0)
            return probabilities
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error) or budget <= tokens.lengths.max():
                raise
        budget //= 2
        free_memory()
