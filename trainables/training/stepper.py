"""One optimizer step: the loss, AdamW, and splitting a batch that does not fit."""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import Tensor, nn

from nlichain.trainables.hyperparameters import Hyperparameters
from nlichain.trainables.models.memory import free_memory, is_out_of_memory
from nlichain.trainables.models.packed.padding import to_device
from nlichain.trainables.models.step import without_cudnn_attention
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.training.batches import Examples
from nlichain.trainables.training.optimizer import ClippingAdamW
from nlichain.trainables.training.recipe import class_weights, parameter_groups, rate_scales

MAX_GRADIENT_NORM = 1.0


class Stepper:
    """One optimizer step on one global batch, whatever the number of workers and whatever fits in memory."""

    def __init__(
        self, classifier: Classifier, examples: Examples, accelerator: Accelerator, settings: Hyperparameters
    ) -> None:
        self.classifier, self.examples, self.accelerator = classifier, examples, accelerator
        self.tensors = list(classifier.trained().values())
        scales, self.lowest_scale = rate_scales(classifier.model, classifier.trained(), settings.layer_decay)
        groups = parameter_groups(self.tensors, scales, settings.weight_decay)
        self.on_cpu = classifier.device.type == "cpu"
        self.optimizer = accelerator.prepare(
            ClippingAdamW(groups, MAX_GRADIENT_NORM) if self.on_cpu else torch.optim.AdamW(groups, fused=True)
        )
        alone = accelerator.num_processes == 1
        if alone and self.on_cpu and classifier.step == "tuned" and accelerator.mixed_precision == "bf16":
            self._hold_gradients_in(torch.bfloat16)
        self.weight_decay = settings.weight_decay
        weights = class_weights(examples.gold, classifier.model.config.num_labels, settings.class_weights)
        self.class_weights = None if weights is None else to_device(weights, classifier.device)
        self.fits = len(examples.gold)  # pairs in one forward pass, lowered when memory runs out

    def _hold_gradients_in(self, dtype: torch.dtype) -> None:
        """Those of dense layers are computed in bf16, and need fp32 only where several are summed."""
        for module in self.classifier.model.modules():
            if isinstance(module, nn.Linear):
                module.weight.grad_dtype = dtype

    @without_cudnn_attention()
    def step(self, rows: np.ndarray, learning_rate: float) -> Tensor:
        """Returns the summed loss of this worker's share, on the device."""
        mine = rows[self.accelerator.process_index :: self.accelerator.num_processes]
        while True:
            try:
                loss = self._accumulate(mine, len(rows))
                break
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or min(self.fits, len(mine)) == 1:
                    raise
            self.fits = (min(self.fits, len(mine)) + 1) // 2
            self.optimizer.zero_grad()
            self._hold_gradients_in(torch.float32)
            free_memory()
        if self.accelerator.num_processes > 1:
            self._sum_gradients()
        if not self.on_cpu:
            self.accelerator.clip_grad_norm_(self.tensors, MAX_GRADIENT_NORM)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["scale"]
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.classifier.decay(1 - learning_rate * self.lowest_scale * self.weight_decay)
        return loss

    def _accumulate(self, rows: np.ndarray, batch_size: int) -> Tensor:
        total = torch.zeros((), device=self.classifier.device)
        # A worker with no rows still runs one pair, at weight zero, so that it has gradients to add.
        for part in [rows[at : at + self.fits] for at in range(0, len(rows), self.fits)] or [np.zeros(1, int)]:
            with self.accelerator.autocast():
                logits = self.classifier.logits(self.examples.tokens, part)
            gold = to_device(self.examples.gold[part], self.classifier.device)
            loss = F.cross_entropy(logits.float(), gold, self.class_weights, reduction="sum") * bool(len(rows))
            self.accelerator.backward(loss / batch_size)
            total += loss.detach()
        return total

    def _sum_gradients(self) -> None:
        """One reduction after the backward pass. DDP's hooks would hang if one worker alone split its batch."""
        gradients = [tensor.grad for tensor in self.tensors if tensor.grad is not None]
        summed = self.accelerator.reduce(torch.cat([gradient.reshape(-1) for gradient in gradients]), "sum")
        for gradient, part in zip(gradients, summed.split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(part.view_as(gradient))

    def state(self) -> dict[str, Tensor]:
        """The optimizer's own tensors, on its device. The next step changes them."""
        moments = self.optimizer.state_dict()["state"]
        state = {f"{at}.{name}": value for at in moments for name, value in moments[at].items()}
        if self.accelerator.scaler is not None:
            state["loss_scale"] = torch.tensor(self.accelerator.scaler.get_scale())
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in state.items():
            if key != "loss_scale":
                at, name = key.split(".")
                moments.setdefault(int(at), {})[name] = value.to(self.classifier.device, copy=True)
            elif (scaler := self.accelerator.scaler) is not None:
                scaler.load_state_dict(scaler.state_dict() | {"scale": float(value)})
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
