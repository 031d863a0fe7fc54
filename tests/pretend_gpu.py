"""A GPU for machines that have none. Models stay on the CPU, and only their moves and their memory are counted."""

from weakref import WeakKeyDictionary

import pytest
import torch

GIB = 2**30
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def size_of(model):
    return sum(parameter.nbytes for parameter in model.parameters())


class PretendGpu:
    """`free` is what other processes leave, and at 0 CUDA cannot start. `reported` overrides what CUDA says of it."""

    def __init__(self, monkeypatch):
        self.total = self.free = 80 * GIB
        self.reported = None
        self.capabilities = [(9, 0)]
        self.held = WeakKeyDictionary()
        self.moves = []
        self.most_held = 0
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.nn.Module, "to", lambda model, device: self._move(model, str(device)))
        for name, function in {
            "is_available": lambda: True,
            "is_initialized": lambda: False,
            "is_bf16_supported": lambda **_: True,
            "device_count": lambda: len(self.capabilities),
            "get_arch_list": lambda: ["sm_80", "sm_90"],
            "get_device_name": lambda _: "Card",
            "get_device_capability": lambda index: self.capabilities[index],
            "mem_get_info": self._mem_get_info,
            "memory_reserved": lambda _: sum(self.held.values()),
            "memory_allocated": lambda _: sum(self.held.values()),
        }.items():
            monkeypatch.setattr(torch.cuda, name, function)

    def _mem_get_info(self, _):
        if not self.free:
            raise RuntimeError("CUDA error: out of memory")
        return (self.reported or self.free) - sum(self.held.values()), self.total

    def _move(self, model, device):
        self.held.pop(model, None)
        if device != "cpu":
            if sum(self.held.values()) + size_of(model) > self.free:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            self.held[model] = size_of(model)
            self.moves.append(device)
            self.most_held = max(self.most_held, len(self.held))
        return model
