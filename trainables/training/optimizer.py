"""Combine gradient clipping with AdamW for a CPU, where the time of both depends on their passes over memory."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class ClippingAdamW(torch.optim.AdamW):
    """A fused AdamW that clips the gradients' total norm during the update, and also accepts bf16 gradients.

    Its state has the same form as that of torch's own AdamW.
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
