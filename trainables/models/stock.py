"""The stock path: any Transformers classifier on padded batches. The packed step has the same interface."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlichain.trainables.hyperparameters import Step
from nlichain.trainables.models.encoders import Model
from nlichain.trainables.models.padding import to_device
from nlichain.trainables.models.tokens import Tokens


class Classifier:
    step: Step = "stock"

    def __init__(self, model: Model) -> None:
        self.model = model
        self.device: torch.device = model.device

    def logits(self, tokens: Tokens, rows: np.ndarray) -> Tensor:
        return self.forward(self.batch(tokens, rows))

    def batch(self, tokens: Tokens, rows: np.ndarray) -> Any:
        """All that `forward` needs of these pairs, on the device. It reads no weight."""
        real = np.arange(tokens.lengths[rows].max()) < tokens.lengths[rows, None]
        index, _ = tokens.gather(rows)
        inputs = {"attention_mask": real.astype(np.int64)}
        inputs["input_ids"] = np.full(real.shape, self.model.config.pad_token_id or 0, np.int64)
        inputs["input_ids"][real] = tokens.ids[index]
        if (types := self._types(tokens, index)) is not None:
            inputs["token_type_ids"] = np.zeros(real.shape, np.int64)
            inputs["token_type_ids"][real] = types
        return {name: to_device(array, self.device) for name, array in inputs.items()}

    def _types(self, tokens: Tokens, index: np.ndarray) -> np.ndarray | None:
        """Each token's segment, where both the tokenizer and the model tell segments apart."""
        if tokens.types is None or getattr(self.model.config, "type_vocab_size", 0) <= 1:
            return None
        return tokens.types[index]

    def forward(self, batch: Any) -> Tensor:
        """Logits, in the order of the batch's rows."""
        return self.model(**batch).logits

    def trained(self) -> dict[str, Tensor]:
        """The tensors that the optimizer updates."""
        return {name: value for name, value in self.model.named_parameters() if value.requires_grad}

    def state(self) -> dict[str, Tensor]:
        """A copy, on the host, of everything that training changes."""
        return {name: value.detach().to("cpu", copy=True) for name, value in self.trained().items()}

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor]) -> None:
        for name, value in self.trained().items():
            value.copy_(state[name])

    def begin_epoch(self, seed: int) -> None:
        self.model.train()
        torch.manual_seed(seed)

    def decay(self, factor: float) -> None:
        """Hear of one step's weight decay, for weights that the optimizer does not hold."""

    def finalize(self) -> None:
        """Make `model` whole, and ready to predict or to be saved."""
        self.model.eval()
