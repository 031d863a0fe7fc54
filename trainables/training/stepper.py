"""Run optimizer steps: compute the loss, apply AdamW, and split a batch that does not fit in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import Tensor, nn
from torch.optim.adamw import adamw

from nlichain.trainables.hyperparameters import Hyperparameters
from nlichain.trainables.models.memory import free_memory, is_out_of_memory
from nlichain.trainables.models.packed.padding import to_device
from nlichain.trainables.models.step import without_cudnn_attention
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.training.batches import Examples
from nlichain.trainables.training.recipe import class_weights, parameter_groups

MAX_GRADIENT_NORM = 1.0


class Stepper:
    """Holds the optimizer of one fine-tuning run, and computes the loss and updates the weights for each batch.

    A batch is shared among the workers, and split further if memory runs out. Neither changes the gradient.
    """

    def __init__(
        self, classifier: Classifier, examples: Examples, accelerator: Accelerator, settings: Hyperparameters
    ) -> None:
        self.classifier = classifier
        self.examples = examples
        self.accelerator = accelerator
        self.tensors = list(classifier.trained().values())
        groups, self.embedding_scale = parameter_groups(classifier.model, classifier.trained(), settings)
        self.on_cpu = classifier.device.type == "cpu"
        self.optimizer = accelerator.prepare(
            ClippingAdamW(groups, MAX_GRADIENT_NORM) if self.on_cpu else torch.optim.AdamW(groups, fused=True)
        )
        one_worker = accelerator.num_processes == 1
        if one_worker and self.on_cpu and classifier.step == "tuned" and accelerator.mixed_precision == "bf16":
            self._set_gradient_dtype(torch.bfloat16)
        self.weight_decay = settings.weight_decay
        weights = class_weights(examples.gold, classifier.model.config.num_labels, settings.class_weights)
        self.class_weights = None if weights is None else to_device(weights, classifier.device)
        self.pairs_per_pass = len(examples.gold)  # lowered when memory runs out

    def _set_gradient_dtype(self, dtype: torch.dtype) -> None:
        """Set the dtype in which the linear layers' weight gradients are stored.

        In bf16 training they are computed in bf16, so they need fp32 only if several of them are summed.
        """
        for module in self.classifier.model.modules():
            if isinstance(module, nn.Linear):
                module.weight.grad_dtype = dtype

    @without_cudnn_attention()
    def step(self, rows: np.ndarray, learning_rate: float) -> Tensor:
        """Take one optimizer step on the training pairs whose indices are `rows`.

        Returns the summed loss of this worker's share of them, as a tensor on the device, so the CPU need not wait.
        """
        share = rows[self.accelerator.process_index :: self.accelerator.num_processes]
        while True:
            try:
                loss = self._accumulate(share, len(rows))
                break
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or min(self.pairs_per_pass, len(share)) == 1:
                    raise
            self.pairs_per_pass = (min(self.pairs_per_pass, len(share)) + 1) // 2
            self.optimizer.zero_grad()
            self._set_gradient_dtype(torch.float32)
            free_memory()
        if self.accelerator.num_processes > 1:
            self._sum_gradients()
        if not self.on_cpu:
            self.accelerator.clip_grad_norm_(self.tensors, MAX_GRADIENT_NORM)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["scale"]
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.classifier.decay(1 - learning_rate * self.embedding_scale * self.weight_decay)
        return loss

    def _accumulate(self, rows: np.ndarray, batch_size: int) -> Tensor:
        """Accumulate the gradients of `rows` towards the mean loss of the whole batch, and return their summed loss."""
        total = torch.zeros((), device=self.classifier.device)
        # A worker with no rows still runs one pair, at weight zero, so that it has gradients for the all-reduce.
        weight = 1 if len(rows) else 0
        rows = rows if len(rows) else np.zeros(1, int)
        for start in range(0, len(rows), self.pairs_per_pass):
            part = rows[start : start + self.pairs_per_pass]
            with self.accelerator.autocast():
                logits = self.classifier.logits(self.examples.tokens, part)
            gold = to_device(self.examples.gold[part], self.classifier.device)
            loss = F.cross_entropy(logits.float(), gold, self.class_weights, reduction="sum") * weight
            self.accelerator.backward(loss / batch_size)
            total += loss.detach()
        return total

    def _sum_gradients(self) -> None:
        """Sum the gradients over all workers, in one all-reduce after the backward pass.

        DistributedDataParallel's hooks would hang if only one of the workers split its batch.
        """
        gradients = [tensor.grad for tensor in self.tensors if tensor.grad is not None]
        summed = self.accelerator.reduce(torch.cat([gradient.reshape(-1) for gradient in gradients]), "sum")
        for gradient, part in zip(gradients, summed.split([gradient.numel() for gradient in gradients]), strict=True):
            gradient.copy_(part.view_as(gradient))

    def state(self) -> dict[str, Tensor]:
        """Return the optimizer's state as named tensors. They are not copies, so the next step changes them."""
        moments = self.optimizer.state_dict()["state"]
        state = {f"{index}.{name}": value for index in moments for name, value in moments[index].items()}
        if self.accelerator.scaler is not None:
            state["loss_scale"] = torch.tensor(self.accelerator.scaler.get_scale())
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load optimizer state that `state()` returned."""
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in state.items():
            if key != "loss_scale":
                index, name = key.split(".")
                moments.setdefault(int(index), {})[name] = value.to(self.classifier.device, copy=True)
            elif (scaler := self.accelerator.scaler) is not None:
                scaler.load_state_dict(scaler.state_dict() | {"scale": float(value)})
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})


class ClippingAdamW(torch.optim.AdamW):
    """A fused AdamW that clips the gradients' total norm during the update, and also accepts bf16 gradients.

    It is for a CPU, where the time of clipping and of AdamW depends on their number of passes over memory. Its state
    has the same form as that of torch's own AdamW.
    """

    def __init__(self, groups: list[dict[str, Any]], max_norm: float) -> None:
        super().__init__(groups, fused=True)
        self._max_norm = max_norm
        self._scratch = torch.empty(0)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        gradients = [param.grad for group in self.param_groups for param in group["params"] if param.grad is not None]
        total_norm = torch.stack([norm.float() for norm in torch._foreach_norm(gradients)]).norm()
        divisor = ((total_norm + 1e-6) / self._max_norm).clamp(min=1)
        for group in self.param_groups:
            pending = {param: param.grad for param in group["params"] if param.grad is not None}
            for tensor in [param for param in pending if pending[param].dtype != param.dtype]:
                # One fp32 buffer is reused for all bf16 gradients, so it is still in the CPU's cache for the update.
                widened = self._scratch.resize_(tensor.shape).copy_(pending.pop(tensor))
                self._update(group, {tensor: widened}, divisor)
            self._update(group, pending, divisor)

    def _update(self, group: dict[str, Any], gradients: dict[Tensor, Tensor], divisor: Tensor) -> None:
        """Apply AdamW to the parameters that are the keys of `gradients`, with each gradient divided by `divisor`."""
        for tensor in gradients:
            if not self.state[tensor]:
                moments = {name: torch.zeros_like(tensor) for name in ("exp_avg", "exp_avg_sq")}
                self.state[tensor] = {"step": torch.zeros(()), **moments}
        exp_avgs, exp_avg_sqs, steps = (
            [self.state[tensor][name] for tensor in gradients] for name in ("exp_avg", "exp_avg_sq", "step")
        )
        adamw(
            list(gradients), list(gradients.values()), exp_avgs, exp_avg_sqs, [], steps,
            fused=True, grad_scale=divisor, beta1=group["betas"][0], beta2=group["betas"][1],
            **{name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")},
        )  # fmt: skip
