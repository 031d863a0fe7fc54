"""Recognise out-of-memory errors, and free memory."""

import gc
import re

import torch

# The text of an error must be checked too. Only torch's own GPU allocator raises OutOfMemoryError, and TorchScript,
# which DeBERTa uses, turns even that into a RuntimeError.
OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|bad_alloc|_ALLOC(ATION)?_FAILED"
    r"|CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate"
)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error from Python, torch, CUDA, cuBLAS or cuDNN means that memory ran out."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(OUT_OF_MEMORY.search(str(error)))


def free_memory() -> None:
    """Collect garbage, and release the GPU memory that torch has cached."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
