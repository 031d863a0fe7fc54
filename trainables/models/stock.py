"""The stock path: any Transformers classifier on padded batches. The packed step has the same interface."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlichain.trainables.hyperparameters import Step
from nlichain.trainables.models.encoders import Model, reads_as_xlnet
from nlichain.trainables.models.packed.padding import to_device
from nlichain.trainables.models.tokens import Tokens


class Classifier:
    step: Step = "stock"

    def __init__(self, model: Model) -> None:
        self.model = model
        self.device: torch.device = model.device

    def logits(self, tokens: Tokens, rows: np.ndarray) -> Tensor:
        if self.model.config.is_encoder_decoder and not self._end_alike(tokens, rows):
            return torch.cat([self.forward(self.batch(tokens, row)) for row in rows[:, None]])
        return self.forward(self.batch(tokens, rows))

    def _end_alike(self, tokens: Tokens, rows: np.ndarray) -> bool:
        """BART and T5 refuse a batch whose pairs have unequal numbers of end tokens, as where a text holds "</s>"."""
        spans = zip(tokens.starts[rows], tokens.lengths[rows], strict=True)
        return len({(tokens.ids[at : at + size] == self.model.config.eos_token_id).sum() for at, size in spans}) == 1

    def batch(self, tokens: Tokens, rows: np.ndarray) -> Any:
        """All that `forward` needs of these pairs, on the device. It reads no weight."""
        real = np.arange(tokens.lengths[rows].max()) < tokens.lengths[rows, None]
        if reads_as_xlnet(self.model.config):  # it classifies from the last position
            real = real[:, ::-1].copy()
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
        config = self.model.config
        if tokens.types is None or not (getattr(config, "type_vocab_size", 0) > 1 or reads_as_xlnet(config)):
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
