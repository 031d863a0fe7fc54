"""Set up a process for training on its hardware: Accelerate, threads and the memory allocator."""

import gc
import platform

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState

from nlichain.trainables.common.allocator import keep_freed_blocks
from nlichain.trainables.common.errors import RunError
from nlichain.trainables.models.gpus import why_no_gpu


def require_gpu() -> None:
    """Raise `RunError`, with the reason, unless this process can train on a GPU."""
    if reason := why_no_gpu():
        raise RunError(f"A GPU was assigned, but {platform.node()} cannot train on it. {reason}")


def new_accelerator(precision: str, gpu: bool) -> Accelerator:
    """Create an Accelerator with this precision, on a GPU or on the CPU, replacing any earlier one in this process.

    Raises:
        RunError: A GPU is wanted, but torch sees none, or cannot use the one that is installed.
    """
    if gpu:  # Accelerate would silently fall back to the CPU.
        require_gpu()
    # Accelerate's state is global, and it raises an error if a reused worker asks for another precision.
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    accelerator = Accelerator(mixed_precision="no" if precision == "fp32" else precision, cpu=not gpu)
    if gpu and accelerator.device.type == "cpu":
        raise RunError(
            "Accelerate chose the CPU instead of the GPU. Unset ACCELERATE_USE_CPU and ACCELERATE_TORCH_DEVICE."
        )
    return accelerator


def prepare_process(cpus: float) -> None:
    """Set torch's thread count, the memory allocator and the garbage collector for a process that only trains."""
    torch.set_num_threads(max(1, int(cpus)))
    gc.freeze()  # Otherwise every full collection would scan the million objects that the libraries created.
    keep_freed_blocks()
