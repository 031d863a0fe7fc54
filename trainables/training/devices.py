"""What the hardware decides: precision, threads, and which step runs."""

import ctypes
import gc
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState

from nlichain.trainables.common.errors import RunError
from nlichain.trainables.hyperparameters import Precision
from nlichain.trainables.models.encoders import Model
from nlichain.trainables.models.families import is_packable
from nlichain.trainables.models.packed import Packed, agrees_with_stock
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import Tokens
from nlichain.trainables.stage import speed_up
from nlichain.trainables.training.gpus import gpu_fault

BF16_PAYS_FROM_WIDTH = 256  # on a CPU, narrower models lose more to the casts than their matmuls gain
# Only torch's own GPU allocator raises OutOfMemoryError, and TorchScript, which DeBERTa uses, drops even that type.
OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|bad_alloc|_ALLOC(ATION)?_FAILED"
    r"|CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate"
)
_own_threads: list[int] = []  # once the process is prepared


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


def prepare_process(cpus: float) -> None:
    """For a process that does nothing but train."""
    _own_threads[:] = [max(1, int(cpus))]
    use_cores(None)
    keep_freed_memory()
    gc.freeze()  # full collections would walk the libraries' million objects again and again


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, and every step then pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for option, value in ((trim_threshold, 2**30), (top_pad, 2**26), (mmap_threshold, 2**25)):
            ctypes.CDLL(None).mallopt(option, value)


def use_cores(cores: float | None) -> None:
    """None goes back to the process's own."""
    if (threads := int(cores or 0) or _own_threads[0]) != torch.get_num_threads():
        torch.set_num_threads(threads)


def borrowed_speed() -> float:
    """How many times faster the process runs than on its own cores."""
    return speed_up(torch.get_num_threads() / _own_threads[0]) if _own_threads else 1.0


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(OUT_OF_MEMORY.search(str(error)))


def free_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
