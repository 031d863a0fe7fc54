"""What the hardware decides: precision, threads, and which step runs."""

import ctypes
import gc
import platform

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState

from nlichain.trainables.common.errors import RunError
from nlichain.trainables.hyperparameters import Precision
from nlichain.trainables.training.gpus import gpu_fault

BF16_PAYS_FROM_WIDTH = 256  # on a CPU, narrower models lose more to the casts than their matmuls gain


def cpu_has_bf16() -> bool:
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def choose_precision(asked: Precision, gpu: bool, width: int) -> str:
    if asked != "auto":
        return asked
    if gpu:
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if cpu_has_bf16() and width >= BF16_PAYS_FROM_WIDTH else "fp32"


def new_accelerator(precision: str, gpu: bool) -> Accelerator:
    if gpu and (fault := gpu_fault()):  # Accelerate would take the CPU without a word
        raise RunError(fault)
    # Accelerate's state is global, and a reused worker that asks for another precision raises.
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    return Accelerator(mixed_precision="no" if precision == "fp32" else precision, cpu=not gpu)


def prepare_process(cpus: float) -> None:
    """For a process that does nothing but train."""
    torch.set_num_threads(max(1, int(cpus)))
    keep_freed_memory()
    gc.freeze()  # full collections would walk the libraries' million objects again and again


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, and every step then pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for option, value in ((trim_threshold, 2**30), (top_pad, 2**26), (mmap_threshold, 2**25)):
            ctypes.CDLL(None).mallopt(option, value)
