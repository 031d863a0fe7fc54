"""Why torch cannot use a GPU that is there, and what to install. It takes none of the GPU's memory."""

import os
import re
import subprocess
import warnings
from typing import NamedTuple

import torch


class Card(NamedTuple):
    name: str
    driver: int
    capability: int  # 75 for 7.5; 0 where an old driver does not say


def gpu_fault() -> str | None:
    """None where every visible GPU works, or there is none."""
    if torch.version.hip or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return None
    with warnings.catch_warnings(action="ignore"):  # torch's own, which this replaces
        usable = torch.cuda.is_available()
        devices = range(torch.cuda.device_count() if usable else 0)
        lacking = [at for at in devices if not _has_kernels(*torch.cuda.get_device_capability(at))]
    if lacking:
        major, minor = torch.cuda.get_device_capability(lacking[0])
        card = Card(torch.cuda.get_device_name(lacking[0]), _card().driver, 10 * major + minor)
        reason = f"has no kernels for compute capability {major}.{minor}"
    elif usable or not ((card := _card()).driver or torch.cuda.device_count()):
        return None
    elif torch.version.cuda is None:
        reason = "was built without CUDA"
    else:
        reason = f"cannot start CUDA {torch.version.cuda}" + f" on driver {card.driver}" * bool(card.driver)
    return f"The {card.name} cannot be used: torch {torch.__version__} {reason}. {_remedy(card)}"


def _has_kernels(major: int, minor: int) -> bool:
    """Machine code runs on its own generation, and PTX on later ones too."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not built or any(
        (int(first), int(second)) <= (major, minor) and (kind == "compute" or int(first) == major)
        for kind, first, second in built
    )


def _card() -> Card:
    """The first one, as its driver tells of it. A torch without CUDA sees none."""
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):
        command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
        try:
            said = subprocess.run(command, capture_output=True, text=True, timeout=20).stdout
        except (OSError, subprocess.TimeoutExpired):
            break
        if found := re.match(r"(.+?), (\d+)[.\d]*(?:, (\d+\.\d))?", said):
            return Card(found[1], int(found[2]), int((found[3] or "0").replace(".", "")))
    return Card("GPU", 0, 0)


def _remedy(card: Card) -> str:
    """The CUDA 12.6 wheel covers compute capabilities 5.0 to 9.0, and the CUDA 13.0 wheel 7.5 and later."""
    if 0 < card.capability < 50:
        return "No wheel of this torch covers it. Hide it with CUDA_VISIBLE_DEVICES."
    older = card.capability < 100 and (card.driver < 580 or card.capability < 75)
    cuda, driver = ("12.6", 525) if older else ("13.0", 580)
    steps = [f"NVIDIA driver {driver} or later"] * (0 < card.driver < driver)
    if cuda != torch.version.cuda:
        wheel = f"torch=={torch.__version__.split('+')[0]}+cu{cuda.replace('.', '')}"
        steps.append(f"the wheel {wheel}, from PyTorch's own index for CUDA {cuda}")
    return f"Install {' and '.join(steps)}." if steps else "Check CUDA_VISIBLE_DEVICES, and the driver with nvidia-smi."
