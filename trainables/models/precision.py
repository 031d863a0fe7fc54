"""Choose the floating-point precision in which a model trains."""

import torch

from nlichain.trainables.hyperparameters import Precision

# On a CPU, a model with a smaller hidden size loses more time converting to bf16 than its matrix products gain.
BF16_MIN_HIDDEN_SIZE = 256


def cpu_has_bf16() -> bool:
    """Return whether the CPU has native bf16 instructions."""
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def choose_precision(asked: Precision, gpu: bool, width: int) -> str:
    """Return the precision to train in: `asked`, or for `auto` the fastest for this device and hidden size `width`."""
    if asked != "auto":
        return asked
    if gpu:
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if cpu_has_bf16() and width >= BF16_MIN_HIDDEN_SIZE else "fp32"
