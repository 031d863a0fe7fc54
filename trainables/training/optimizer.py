"""Gradient clipping and AdamW for a CPU, where they cost what their passes over memory cost."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class ClippingAdamW(torch.optim.AdamW):
    """torch's fused AdamW, with its state. It clips as it reads a gradient, and takes gradients in bf16 too."""

    def __init__(self, groups: list[dict[str, Any]], max_norm: float) -> None:
        super().__init__(groups, fused=True)
        self._max_norm, self._scratch = max_norm, torch.empty(0)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        gradients = [each.grad for group in self.param_groups for each in group["params"] if each.grad is not None]
        norm = torch.stack([each.float() for each in torch._foreach_norm(gradients)]).norm()
        divisor = ((norm + 1e-6) / self._max_norm).clamp(min=1)
        for group in self.param_groups:
            ready = {each: each.grad for each in group["params"] if each.grad is not None}
            for tensor in [each for each in ready if ready[each].dtype != each.dtype]:
                # One buffer serves them in turn, and is still in the cache when the update reads it.
                widened = self._scratch.resize_(tensor.shape).copy_(ready.pop(tensor))
                self._update(group, {tensor: widened}, divisor)
            self._update(group, ready, divisor)

    def _update(self, group: dict[str, Any], gradients: dict[Tensor, Tensor], divisor: Tensor) -> None:
        for tensor in gradients:
            if not self.state[tensor]:
                moments = {name: torch.zeros_like(tensor) for name in ("exp_avg", "exp_avg_sq")}
                self.state[tensor] = {"step": torch.zeros(()), **moments}
        first, second, steps = (
            [self.state[tensor][name] for tensor in gradients] for name in ("exp_avg", "exp_avg_sq", "step")
        )
        adamw(
            list(gradients), list(gradients.values()), first, second, [], steps, fused=True, grad_scale=divisor,
            beta1=group["betas"][0], beta2=group["betas"][1],
            **{name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")},
        )  # fmt: skip
