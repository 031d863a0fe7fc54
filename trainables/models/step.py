"""Chooses between the padding-free forward pass and the stock one."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from nlichain.trainables.models.encoders import Model
from nlichain.trainables.models.memory import is_out_of_memory
from nlichain.trainables.models.packed.classifier import Packed, agrees_with_stock
from nlichain.trainables.models.packed.families import is_packable
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import Tokens


def _on_every_worker(holds: bool, device: torch.device) -> bool:
    failures = torch.tensor(float(not holds), device=device)
    if torch.distributed.is_initialized():
        torch.distributed.all_reduce(failures)
    return not failures.item()


def _packed_step_works(model: Model, sample: Tokens) -> bool:
    try:
        return agrees_with_stock(model, sample)
    except (RuntimeError, AttributeError) as error:  # a kernel that this GPU lacks, or a model laid out in another way
        if is_out_of_memory(error):
            raise
        return False


def choose_step(model: Model, step: str, sample: Tokens, train: Tokens | None) -> tuple[Classifier, tuple[str, ...]]:
    """The packed step where it applies, and any warning. On a GPU it must first match the stock model."""
    if step == "stock" or not is_packable(model.config, model.device.type != "cpu"):
        return Classifier(model), ()
    if model.device.type != "cpu" and not _on_every_worker(_packed_step_works(model, sample), model.device):
        return Classifier(model), ("the tuned step differs from the stock model on this GPU, so the stock step ran",)
    return Packed(model, train), ()


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """cuDNN builds a plan for every new shape, and nearly every batch has one."""
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)
