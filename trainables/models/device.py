"""Choose the device on which a model predicts or generates. torch is imported only when a GPU must be examined."""

import re
from collections.abc import Callable

from nlichain.trainables.common.errors import InputError

USE_THE_CPU = 'use the CPU with --device cpu, or with device="cpu" in Python'


def checked_device(asked: object, argument: str) -> str:
    """Return the user's choice of device as `auto`, `cpu`, `cuda` or `cuda:N`. It may also be a `torch.device`.

    Raises:
        InputError: `asked` is none of those, or is a GPU that torch cannot use. The message names `argument`.
    """
    match = re.fullmatch(r"auto|cpu|(cuda)(?::(0|[1-9][0-9]*))?", str(asked))
    if match is None:
        raise InputError(f"{argument} must be auto, cpu, cuda or cuda:N, where N is a GPU's number, not {asked!r}.")
    if match[1]:
        from nlichain.trainables.models.gpus import why_no_gpu

        if reason := why_no_gpu(int(match[2]) if match[2] else _current_gpu()):
            raise InputError(f"{argument} asks for {match[0]}. {reason} Otherwise, {USE_THE_CPU}.")
    return match[0]


def resolved_device(device: str, warn: Callable[[str], None]) -> str:
    """Return torch's name for a checked device. `auto` is the GPU if torch can use it, and otherwise the CPU.

    `warn` gets a message if `auto` passes over a GPU that is installed.
    """
    if device != "auto":
        return device
    import torch

    from nlichain.trainables.models.gpus import gpu_fault

    if fault := gpu_fault(_current_gpu()):
        warn(f"the model runs on the CPU. {fault}")
    return "cuda" if not fault and torch.cuda.is_available() else "cpu"


def _current_gpu() -> int:
    """Return the number of the GPU that `cuda` stands for, without starting CUDA."""
    import torch

    return torch.cuda.current_device() if torch.cuda.is_initialized() else 0
