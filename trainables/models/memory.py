"""Recognise out-of-memory errors, measure a GPU's memory, and free memory."""

import gc
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch

# The text of an error must be checked too. Only torch's own GPU allocator raises OutOfMemoryError, and TorchScript,
# which DeBERTa uses, turns even that into a RuntimeError.
OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|bad_alloc|_ALLOC(ATION)?_FAILED"
    r"|CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate"
    r"|busy or unavailable"  # Another process holds a GPU that admits only one.
)
GIB = 2**30
# CUDA's context and libraries take memory that torch does not count. This is the most that is taken for our own.
MAX_CONTEXT_BYTES = 1.5 * GIB
MAX_CONTEXT_SHARE = 0.1

Result = TypeVar("Result")


class GpuMemory(NamedTuple):
    """The memory of one GPU, in bytes."""

    total: int
    free: int
    reserved: int  # by torch in this process
    available: int  # for further tensors of this process

    @property
    def held_by_others(self) -> int:
        """The memory that other processes hold, plus our CUDA context. Process ids cannot tell, in a container."""
        return self.total - self.free - self.reserved

    @property
    def is_shared(self) -> bool:
        """Whether another process holds enough of the memory to matter."""
        return self.held_by_others > min(MAX_CONTEXT_BYTES, MAX_CONTEXT_SHARE * self.total)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error from Python, torch, CUDA, cuBLAS or cuDNN means that memory ran out."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(OUT_OF_MEMORY.search(str(error)))


def is_out_of_host_memory(error: BaseException) -> bool:
    """Return whether an out-of-memory error is about the machine's memory, and not a GPU's."""
    return isinstance(error, MemoryError) or bool(re.search("DefaultCPUAllocator|bad_alloc", str(error)))


def if_it_fits(compute: Callable[[], Result]) -> Result | None:
    """Return the result of `compute`, or None if it ran out of memory. The error is dropped, with its tensors."""
    try:
        return compute()
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        return None


def gpu_memory(index: int | None = None) -> GpuMemory | None:
    """Measure the GPU with this number, or the current one. Return None if CUDA cannot start on it."""
    try:
        free, total = torch.cuda.mem_get_info(index)
    except (RuntimeError, AssertionError):  # A build without CUDA raises the second.
        return None
    reserved = torch.cuda.memory_reserved(index)
    allowed_share = torch.cuda.get_per_process_memory_fraction(index) if torch.cuda.is_initialized() else 1
    available = min(free + reserved, int(allowed_share * total)) - torch.cuda.memory_allocated(index)
    return GpuMemory(total, free, reserved, available)


def describe_gpu_memory(memory: GpuMemory | None) -> str:
    """Return a clause that says how much of a GPU's memory is free, and how much other processes hold."""
    if memory is None:
        return "other processes leave too little free memory for CUDA to start"
    free = f"{memory.free / GIB:.1f} of {memory.total / GIB:.1f} GiB are free"
    return f"other processes hold {memory.held_by_others / GIB:.1f} GiB, so {free}" if memory.is_shared else free


def free_memory() -> None:
    """Collect garbage, and release the GPU memory that torch has cached."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
