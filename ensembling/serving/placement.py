"""Runs an ensemble's checkpoints on a device that may not have the memory to hold them all."""

import threading
from collections.abc import Callable

import numpy as np
import torch

from nlichain.ensembling.candidates.checkpoint import CheckpointBackend
from nlichain.ensembling.candidates.kind import Backend, Texts
from nlichain.trainables.common.errors import RunError
from nlichain.trainables.models.device import USE_THE_CPU, resolved_device
from nlichain.trainables.models.memory import describe_gpu_memory, free_memory, gpu_memory, if_it_fits

_gpu_lock = threading.Lock()  # One thread must not move the weights with which another is predicting.


class Placement:
    """Keeps checkpoints on the GPU until they fill half of its free memory, and copies the others there one at a time.

    Args:
        device: A value that `checked_device` returned. With `auto`, the CPU replaces a GPU that is unusable or full.
        warn: Receives the warning that the CPU is used instead of a GPU.
    """

    def __init__(self, device: str, warn: Callable[[str], None]) -> None:
        self._device = torch.device(resolved_device(device, warn))
        self._may_use_cpu = device == "auto"
        self._warn = warn
        self._kept: dict[CheckpointBackend, int] = {}  # those that stay on the GPU, with their weights' size in bytes

    def add(self, backend: Backend) -> Backend:
        """Return a newly loaded back end, after moving it to the GPU if it is a checkpoint that can stay there."""
        with _gpu_lock:
            if self._device.type != "cpu" and isinstance(backend, CheckpointBackend):
                self._keep_if_room(backend)
        return backend

    def predict(self, backend: Backend, texts: Texts) -> np.ndarray:
        """Return a back end's probabilities for preprocessed texts, as an array [pairs, labels].

        Raises:
            RunError: Not even one checkpoint with one pair fits in memory.
        """
        with _gpu_lock:
            if self._device.type != "cpu" and isinstance(backend, CheckpointBackend):
                self._keep_if_room(backend)
                probabilities = if_it_fits(lambda: self._predict_on_gpu(backend, texts))
                if probabilities is None and self._kept:
                    self._release_all()
                    probabilities = if_it_fits(lambda: self._predict_on_gpu(backend, texts))
                if probabilities is not None:
                    return probabilities
                self._leave_gpu()
        probabilities = if_it_fits(lambda: backend(texts))
        if probabilities is None:
            raise RunError(
                "Prediction ran out of memory, even with one pair at a time. Free some memory, export one model with "
                "--single, or export fewer members after `nlichain select DIR --max-members N`."
            )
        return probabilities

    def _keep_if_room(self, backend: CheckpointBackend) -> None:
        """Move a checkpoint to the GPU to stay, if that leaves as much memory free as the kept checkpoints take."""
        if backend in self._kept or (memory := gpu_memory(self._device.index)) is None:
            return
        size = sum(parameter.nbytes for parameter in backend.model.parameters())
        if sum(self._kept.values()) + size <= memory.available - size:
            self._kept[backend] = size
            if if_it_fits(lambda: backend.model.to(self._device)) is None:
                self._release_all()

    def _predict_on_gpu(self, backend: CheckpointBackend, texts: Texts) -> np.ndarray:
        """Predict on the GPU. A checkpoint that is not kept there is copied there for this call."""
        if backend in self._kept:
            return backend(texts)
        on_cpu = [(parameter, parameter.data) for parameter in backend.model.parameters()]
        try:
            backend.model.to(self._device)
            return backend(texts)
        finally:
            for parameter, weights in on_cpu:  # The weights have not changed, so they need not be copied back.
                parameter.data = weights
            backend.model.to("cpu")  # This moves the buffers.

    def _release_all(self) -> None:
        while self._kept:
            backend, _ = self._kept.popitem()
            backend.model.to("cpu")
        free_memory()

    def _leave_gpu(self) -> None:
        """Use the CPU from now on because the GPU is full, or raise `RunError` if the user asked for the GPU."""
        free_memory()
        cause = (
            f"The GPU has no room for one model and one pair: {describe_gpu_memory(gpu_memory(self._device.index))}."
        )
        if not self._may_use_cpu:
            raise RunError(f"{cause} Free its memory, or {USE_THE_CPU}.")
        self._device = torch.device("cpu")
        self._warn(f"the model runs on the CPU. {cause}")
