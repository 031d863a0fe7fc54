"""Run optimizer steps: compute the loss, apply AdamW, and split a batch that would take much memory."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import Tensor, nn
from torch.optim.adamw import adamw

from nlichain.trainables.hyperparameters import Hyperparameters
from nlichain.trainables.models.memory import Result, free_memory, if_it_fits, is_out_of_memory
from nlichain.trainables.models.packed.classifier import Packed
from nlichain.trainables.models.packed.forward import PackedBatch
from nlichain.trainables.models.packed.padding import Place, Shape, to_device
from nlichain.trainables.models.step import without_cudnn_attention
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import pairs_per_cpu_pass
from nlichain.trainables.training import graphs
from nlichain.trainables.training.batches import Examples
from nlichain.trainables.training.recipe import class_weights, parameter_groups

MAX_GRADIENT_NORM = 1.0
NO_LABEL = -100  # cross_entropy ignores a pair with this label


class Stepper:
    """Holds the optimizer of one fine-tuning run, and computes the loss and updates the weights for each batch.

    A batch is shared among the workers, and split further if memory runs out or, on a CPU, if it has many tokens.
    Neither changes the gradient. On one NVIDIA GPU, the padding-free step is replayed from CUDA graphs if
    `graphs.ENABLED` is set.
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
        self._full_batch = min(settings.batch_size, len(examples.gold))
        self.pairs_per_pass = len(examples.gold)  # lowered when memory runs out
        if self.on_cpu:
            part = pairs_per_cpu_pass(self._full_batch, float(examples.tokens.lengths.mean()))
            if part < self._full_batch:
                self.pairs_per_pass = part
            elif one_worker and classifier.step == "tuned" and accelerator.mixed_precision == "bf16":
                self._set_gradient_dtype(torch.bfloat16)
        self.weight_decay = settings.weight_decay
        weights = class_weights(examples.gold, classifier.model.config.num_labels, settings.class_weights)
        self.class_weights = None if weights is None else to_device(weights, classifier.device)
        self._scales = torch.tensor([float(group["scale"]) for group in groups], device=classifier.device)
        self._rates = torch.empty_like(self._scales)
        recordable = graphs.ENABLED and isinstance(classifier, Packed) and classifier.adapter.fits_cuda_graphs
        on_nvidia = not self.on_cpu and not torch.version.hip
        self.graphs = graphs.StepGraphs(classifier.device) if recordable and on_nvidia and one_worker else None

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
        self._set_learning_rate(learning_rate)
        self.classifier.decay(1 - learning_rate * self.embedding_scale * self.weight_decay)
        share = rows[self.accelerator.process_index :: self.accelerator.num_processes]
        while True:
            try:
                if self.graphs is None or (shape := self._shape(rows)).tokens > graphs.MAX_TOKENS:
                    loss = self._accumulate(share, len(rows))
                    break
                build = partial(self._shaped_batch, rows, shape)
                if (replayed := self.graphs.replay(shape, build, self._recorded_step)) is not None:
                    return replayed
                loss = self._shaped_backward(build(partial(to_device, device=self.classifier.device)))
                break
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or (not self.graphs and min(self.pairs_per_pass, len(share)) <= 1):
                    raise
            if self.graphs:  # The batch may fit without the graphs' memory and without filler.
                self.graphs = None
            else:
                self.pairs_per_pass = (min(self.pairs_per_pass, len(share)) + 1) // 2
            self.optimizer.zero_grad()
            self._set_gradient_dtype(torch.float32)
            free_memory()
        if self.accelerator.num_processes > 1:
            self._sum_gradients()
        self._update()
        return loss

    def _set_learning_rate(self, learning_rate: float) -> None:
        rates: Any = [learning_rate * group["scale"] for group in self.optimizer.param_groups]
        if self.graphs:  # A graph would keep a number as a constant, so each group reads its rate from a tensor.
            rates = torch.mul(self._scales, learning_rate, out=self._rates)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate

    def _update(self) -> None:
        """Clip the gradients, update the weights, and free the gradients."""
        if not self.on_cpu:
            self.accelerator.clip_grad_norm_(self.tensors, MAX_GRADIENT_NORM)
            for group in self.optimizer.param_groups:  # torch warns if this is set outside a recording.
                group["capturable"] = torch.cuda.is_current_stream_capturing()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def _accumulate(self, rows: np.ndarray, batch_size: int) -> Tensor:
        """Accumulate the gradients of `rows` towards the mean loss of the whole batch, and return their summed loss."""
        total = torch.zeros((), device=self.classifier.device)
        # A worker with no rows still runs one pair, without its label, so that it has gradients for the all-reduce.
        gold = self.examples.gold[rows] if len(rows) else np.array([NO_LABEL])
        rows = rows if len(rows) else np.zeros(1, int)
        for start in range(0, len(rows), self.pairs_per_pass):
            part = slice(start, start + self.pairs_per_pass)
            with self.accelerator.autocast():
                logits = self.classifier.logits(self.examples.tokens, rows[part])
            total += self._backward(logits, to_device(gold[part], self.classifier.device), batch_size)
        return total

    def _backward(self, logits: Tensor, gold: Tensor, batch_size: int | Tensor) -> Tensor:
        loss = F.cross_entropy(logits.float(), gold, self.class_weights, reduction="sum", ignore_index=NO_LABEL)
        self.accelerator.backward(loss / batch_size)
        return loss.detach()

    def _filled(self, rows: np.ndarray) -> np.ndarray:
        """Repeat the rows of an epoch's last batch until it is full, so that it needs no graph of its own."""
        return np.resize(rows, max(self._full_batch, len(rows)))

    def _shape(self, rows: np.ndarray) -> Shape:
        return Shape.around(self.examples.tokens.lengths[self._filled(rows)])

    def _shaped_batch(self, rows: np.ndarray, shape: Shape, place: Place) -> tuple[PackedBatch, Tensor]:
        """Return these pairs as a batch of this shape, and their labels. The repeats that fill it have no label."""
        assert isinstance(self.classifier, Packed)
        gold = np.full(shape.pairs, NO_LABEL)
        gold[: len(rows)] = self.examples.gold[rows]
        return self.classifier.batch(self.examples.tokens, self._filled(rows), shape, place), place(gold)

    def _shaped_backward(self, labelled: tuple[PackedBatch, Tensor]) -> Tensor:
        batch, gold = labelled
        with self.accelerator.autocast():
            logits = self.classifier.forward(batch)
        return self._backward(logits, gold, (gold != NO_LABEL).sum())

    def _recorded_step(self, labelled: tuple[PackedBatch, Tensor]) -> Tensor:
        loss = self._shaped_backward(labelled)
        self._update()
        return loss

    def _sum_gradients(self) -> None:
        """Sum the gradients over all workers after the backward pass. This is done in place, so it needs no memory.

        DistributedDataParallel's hooks would hang if only one of the workers split its batch.
        """
        gradients = [tensor.grad for tensor in self.tensors if tensor.grad is not None]
        for pending in [torch.distributed.all_reduce(gradient, async_op=True) for gradient in gradients]:
            pending.wait()

    def making_room(self, compute: Callable[[], Result]) -> Result:
        """Return the result of `compute`. If it lacks the memory that the graphs hold, train on without them."""
        if self.graphs is not None:
            if (result := if_it_fits(compute)) is not None:
                return result
            self.graphs = None
            free_memory()
        return compute()

    def close(self) -> None:
        """Free the optimizer's state and the graphs. Accelerate keeps the optimizer for as long as it exists itself."""
        self.graphs = None
        self.optimizer.state.clear()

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
