"""XLM-R: RoBERTa, but its tokenizer can read a typed "<pad>" as the padding token, which takes no position."""

import torch
from torch import Tensor

from nlichain.trainables.models.packed.families.roberta import Roberta
from nlichain.trainables.models.packed.forward import PackedBatch


class XlmRoberta(Roberta):
    on_gpu = False

    def positions(self, batch: PackedBatch) -> Tensor:
        padding = self.body.embeddings.padding_idx
        counts = (batch.ids != padding).long()
        so_far, starts = counts.cumsum(0), torch.arange(len(counts), device=counts.device) - batch.positions
        return (so_far - (so_far - counts)[starts]) * counts + padding
