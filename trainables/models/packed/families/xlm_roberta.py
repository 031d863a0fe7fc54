"""This module adapts XLM-R to the padding-free step.

It is RoBERTa, except that its tokenizer can turn a "<pad>" in the text into the padding token. The stock model skips
that token when it counts positions.
"""

import torch
from torch import Tensor

from nlichain.trainables.models.packed.families.roberta import Roberta
from nlichain.trainables.models.packed.forward import PackedBatch


class XlmRoberta(Roberta):
    on_gpu = False

    def positions(self, batch: PackedBatch) -> Tensor:
        padding_id = self.body.embeddings.padding_idx
        counted = (batch.ids != padding_id).long()
        running_count = counted.cumsum(0)
        pair_starts = torch.arange(len(counted), device=counted.device) - batch.positions
        return (running_count - (running_count - counted)[pair_starts]) * counted + padding_id
