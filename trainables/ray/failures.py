"""Turns an exception on a worker into a `Failure`, which says what to do and whether the stage is tried again."""

import re
import traceback

from torch.distributed import DistError

from nlichain.trainables.common.errors import RunError, StoreError, first_line
from nlichain.trainables.common.store import Damaged
from nlichain.trainables.models.memory import describe_gpu_memory, gpu_memory, is_out_of_host_memory, is_out_of_memory
from nlichain.trainables.stage import Failure
from nlichain.trainables.training.loop import Diverged

# The functions that pass pairs through a model. Their callers split a batch that does not fit, down to one pair.
_PASSES = {"logits", "forward", "backward"}
_NCCL_REMEDY = (
    "the usual cause is too little shared memory, so start the container with --shm-size=2g or --ipc=host, "
    "or set NCCL_SHM_DISABLE=1. NCCL_DEBUG=WARN shows more"
)


def failure_of(error: Exception, gpus: float) -> Failure:
    """Return the failure that `error` stands for, in a worker that was given this share of a GPU."""
    if isinstance(error, Diverged):
        return Failure("diverged", str(error))
    if isinstance(error, Damaged):
        return Failure("damaged", str(error), error.entry)
    if isinstance(error, StoreError):
        return Failure("store", str(error))
    if isinstance(error, RunError):
        return Failure("error", str(error))
    # NCCL gives the cause on a later line. torch may append a C++ stack trace.
    text = " ".join(str(error).split("Exception raised from")[0].split())[:1000].rstrip(".")
    is_nccl = re.search(r"\bNCCL\b|\bnccl[A-Z]", text)
    if is_out_of_memory(error):
        return _out_of_memory(error, gpus, f" ({text})" if is_nccl else "")
    if is_nccl:
        return Failure("lost", f"NCCL failed between its data-parallel workers ({text}); {_NCCL_REMEDY}")
    if isinstance(error, DistError) or "gloo" in text:
        return Failure("lost", f"one of its data-parallel workers stopped responding ({text})")
    return Failure("error", f"{type(error).__name__}: {first_line(error)}")


def _out_of_memory(error: Exception, gpus: float, detail: str) -> Failure:
    """Return a final failure if one pair did not fit on a GPU that no other process used, or else one to retry."""
    if not gpus or is_out_of_host_memory(error):
        return Failure(
            "busy",
            f"it ran out of memory on its machine{detail}; free some, lower training.max_length, or raise "
            "resources.cpus_per_trial so that fewer trials share a machine",
        )
    memory = gpu_memory()
    cause = f"it ran out of memory on its GPU{detail}: {describe_gpu_memory(memory)}"
    if memory is None or memory.is_shared:
        remedy = "raise resources.gpus_per_trial, " if gpus < 1 else ""
        return Failure("busy", f"{cause}; {remedy}free the GPU, or choose another with CUDA_VISIBLE_DEVICES")
    if gpus < 1:  # Another trial may have held the memory a moment ago.
        return Failure("busy", f"{cause}; raise resources.gpus_per_trial")
    if any(frame.f_code.co_name in _PASSES for frame, _ in traceback.walk_tb(error.__traceback__)):
        return Failure(
            "memory", f"{cause}, and one pair did not fit; lower training.max_length, or use a smaller encoder"
        )
    return Failure("lost", f"{cause}; use a smaller encoder or a larger GPU")
