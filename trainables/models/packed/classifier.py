"""The packed step: the stock model's own weights and mathematics, without the work that changes nothing.

- All tokens of a batch form one flat matrix. Only attention sees padding, in a few groups of similar length.
- Where the classifier reads the first token alone, the last layer computes that token alone.
- On a CPU, dropout masks are cut from 64-bit random words, 16 bits an element.
- The optimizer holds only the embedding rows that the training set uses. The others would get a zero gradient at
  every step, so AdamW would only decay them, and that is done once, by the product of the factors.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nlichain.trainables.hyperparameters import Step
from nlichain.trainables.models.encoders import Model
from nlichain.trainables.models.packed.families import ADAPTERS
from nlichain.trainables.models.packed.forward import ForwardPass, PackedBatch
from nlichain.trainables.models.packed.kernels import Dropout
from nlichain.trainables.models.packed.padding import Padding, group_bounds, to_device
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import Tokens

# Attention cells that cost about as much as the calls for one more group.
GROUP_COST = {"cpu": 20_000, "cuda": 4_000_000}


class Packed(Classifier):
    step: Step = "tuned"

    def __init__(self, model: Model, train: Tokens | None = None) -> None:
        super().__init__(model)
        self.adapter = ADAPTERS[model.config.model_type](model)
        self.table = model.get_input_embeddings()
        self.heads: int = model.config.num_attention_heads
        self.fused_attention = self.device.type != "cpu"  # the CPU's fused kernel has no dropout
        self.dropout = Dropout()
        self.words: Tensor | None = None
        self._decay = 1.0
        if train is not None and self.table.weight.requires_grad:
            self._hold_used_rows(train)

    def _hold_used_rows(self, train: Tokens) -> None:
        table = self.table.weight.requires_grad_(False)
        used = np.flatnonzero(np.bincount(train.ids, minlength=len(table)))
        row_of = np.full(len(table), -1)
        row_of[used] = np.arange(len(used))
        self._row_of = to_device(row_of, self.device)
        self._padding_row = int(row_of[self.table.padding_idx]) if self.table.padding_idx in used else None
        self._used, self._start = to_device(used, self.device), table.clone()
        self.words = nn.Parameter(table[self._used])

    def trained(self) -> dict[str, Tensor]:
        return super().trained() | ({} if self.words is None else {"used_words": self.words})

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"unused_decay": torch.tensor(self._decay, dtype=torch.float64)}

    def restore(self, state: dict[str, Tensor]) -> None:
        super().restore(state)
        self._decay = float(state["unused_decay"])

    def begin_epoch(self, seed: int) -> None:
        super().begin_epoch(seed)
        self.dropout = Dropout(seed)

    def decay(self, factor: float) -> None:
        self._decay *= factor

    @torch.no_grad()
    def finalize(self) -> None:
        super().finalize()
        if self.words is not None:
            table = self.table.weight
            torch.mul(self._start, self._decay, out=table)
            table[self._used] = self.words

    def batch(self, tokens: Tokens, rows: np.ndarray) -> PackedBatch:
        order, device = np.argsort(-tokens.lengths[rows], kind="stable"), self.device
        lengths = tokens.lengths[rows[order]]
        index, positions = tokens.gather(rows[order])
        types = self._types(tokens, index)
        bounds = group_bounds(lengths, GROUP_COST.get(device.type, np.inf) / self.heads)
        return PackedBatch(
            ids=to_device(tokens.ids[index].astype(np.int64), device),
            positions=to_device(positions, device),
            types=to_device(np.zeros(len(index), np.int64) if types is None else types.astype(np.int64), device),
            into_groups=Padding(lengths, bounds, 3, self.heads, device),
            out_of_groups=Padding(lengths, bounds, 1, self.heads, device),
            into_pairs=Padding(lengths, [0, len(rows)], 1, 1, device),
            first=to_device(np.cumsum(lengths) - lengths, device),
            unsort=to_device(np.argsort(order), device),
        )

    def forward(self, batch: PackedBatch) -> Tensor:
        if self.words is not None and self.model.training:
            words = F.embedding(self._row_of.index_select(0, batch.ids), self.words, self._padding_row)
        else:
            words = self.table(batch.ids)
        run = ForwardPass(batch, self.heads, self.dropout if self.model.training else None, self.fused_attention)
        return self.adapter.logits(words, run).index_select(0, batch.unsort)


@torch.no_grad()
def agrees_with_stock(model: Model, tokens: Tokens) -> bool:
    """Whether the packed step gives this model's logits on this device, on one batch."""
    model.eval()
    rows = np.arange(min(len(tokens), 8))
    found = Packed(model).logits(tokens, rows)
    return torch.allclose(found, Classifier(model).logits(tokens, rows), atol=2e-3, rtol=1e-3)
