"""Keep torch to the kernels that a GPU can run, or explain why it has none. Nothing here allocates GPU memory."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import torch

from nlichain.trainables.common.environment import NO_DEVICES
from nlichain.trainables.common.threads import ignoring_warnings

AMD_DRIVER = Path("/dev/kfd")


class Card(NamedTuple):
    """An NVIDIA GPU. A number is 0 if it is unknown."""

    name: str
    driver: int  # the driver's major version
    capability: int  # the compute capability, as 75 for 7.5


def why_no_gpu(index: int | None = None) -> str | None:
    """Return why torch cannot use the GPU with this number, or by default the visible GPUs. Return None if it can."""
    if fault := gpu_fault(index):
        return fault
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (index or 0) < count:
        return None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    setting = "" if visible is None else f", with CUDA_VISIBLE_DEVICES={visible!r}"
    if count:
        return f"The last GPU that torch sees is cuda:{count - 1}{setting}."
    return (
        f"torch {torch.__version__} sees no GPU{setting}. "
        "Check that nvidia-smi lists one, and that a container was started with --gpus."
    )


def gpu_fault(only: int | None = None) -> str | None:
    """Return a message that says why torch cannot use this machine's GPU and what to install.

    Return None if every visible GPU works, or if there is no GPU. With `only`, just the GPU of that number must work.
    """
    if torch.version.hip or os.environ.get("CUDA_VISIBLE_DEVICES") in NO_DEVICES:
        return None
    with ignoring_warnings():  # The message that is returned replaces torch's own warnings.
        cuda_starts = torch.cuda.is_available()
        devices = [index for index in range(torch.cuda.device_count() if cuda_starts else 0) if only in (None, index)]
        unsupported = [index for index in devices if not _has_kernels(*torch.cuda.get_device_capability(index))]
    if cuda_starts and not unsupported:
        return None
    card = _first_card()
    if unsupported:
        major, minor = torch.cuda.get_device_capability(unsupported[0])
        card = Card(torch.cuda.get_device_name(unsupported[0]), card.driver, 10 * major + minor)
        reason = f"has no kernels for compute capability {major}.{minor}"
    elif not card.driver and not torch.cuda.device_count():
        return _amd_fault()
    elif torch.version.cuda is None:
        reason = "was built without CUDA"
    else:
        reason = f"cannot start CUDA {torch.version.cuda}" + (f" on driver {card.driver}" if card.driver else "")
    return f"The {card.name} cannot be used: torch {torch.__version__} {reason}. {_remedy(card)}"


def _amd_fault() -> str | None:
    """Return a message if this process, whose torch has no ROCm, was given an AMD GPU, as in a Slurm job."""
    if os.environ.get("ROCR_VISIBLE_DEVICES", "") in NO_DEVICES or not AMD_DRIVER.exists():
        return None
    return (
        f"The AMD GPU cannot be used: torch {torch.__version__} was built without ROCm. "
        "Install torch from PyTorch's own package index for ROCm."
    )


def without_triton_kernels() -> None:
    """Make torch use its precompiled kernels in this process, in place of those that it would compile with Triton.

    On a GPU, torch gives Triton every batched matrix product whose inner size is 1, as in the gradients of a batch of
    one pair. Triton needs a C compiler, which a slim container lacks, and torch has no fallback.
    """
    triton = torch.backends.python_native.triton  # type: ignore[attr-defined]
    if triton.enabled:
        triton.enabled = False


def _has_kernels(major: int, minor: int) -> bool:
    """Return whether this build of torch has kernels that run on a GPU of compute capability `major`.`minor`.

    Machine code (`sm_`) runs only on its own generation of GPUs. PTX (`compute_`) also runs on later generations.
    """
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not built or any(
        (int(built_major), int(built_minor)) <= (major, minor) and (kind == "compute" or int(built_major) == major)
        for kind, built_major, built_minor in built
    )


def _first_card() -> Card:
    """Describe the machine's first GPU by asking nvidia-smi, which works even if torch was built without CUDA."""
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):  # Old drivers lack `compute_cap`.
        command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
        try:
            output = subprocess.run(command, capture_output=True, text=True, timeout=20).stdout
        except (OSError, subprocess.TimeoutExpired):
            break
        if match := re.match(r"(.+?), (\d+)[.\d]*(?:, (\d+\.\d))?", output):
            return Card(match[1], int(match[2]), int((match[3] or "0").replace(".", "")))
    return Card("GPU", 0, 0)


def _remedy(card: Card) -> str:
    """Return a sentence that says which driver and which torch wheel to install for this GPU.

    The CUDA 12.6 wheel supports compute capabilities 5.0 to 9.0, and the CUDA 13.0 wheel supports 7.5 and later.
    """
    if 0 < card.capability < 50:
        return "No wheel of this torch version supports such an old GPU. Hide the GPU with CUDA_VISIBLE_DEVICES."
    needs_cuda_12 = card.capability < 100 and (card.driver < 580 or card.capability < 75)
    cuda, min_driver = ("12.6", 525) if needs_cuda_12 else ("13.0", 580)
    to_install = []
    if 0 < card.driver < min_driver:
        to_install.append(f"NVIDIA driver {min_driver} or later")
    if cuda != torch.version.cuda:
        wheel = f"torch=={torch.__version__.split('+')[0]}+cu{cuda.replace('.', '')}"
        to_install.append(f"the wheel {wheel}, from PyTorch's own package index for CUDA {cuda}")
    if not to_install:
        return "Check the value of CUDA_VISIBLE_DEVICES, and run nvidia-smi to check the driver."
    return f"Install {' and '.join(to_install)}."
