"""Record an optimizer step as a CUDA graph, and replay it for later batches of the same shape.

A step on a few short pairs is about a thousand small kernels. Python takes longer to launch them than a GPU takes to
run them, and a graph launches them all in one call.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nlichain.trainables.models.packed.padding import Place, Shape, to_device

ENABLED = False  # Set this once `make gpu-check` has shown that graphs are correct and faster on a GPU.
MAX_TOKENS = 16_384  # A larger batch keeps a GPU busy without a graph, so filler would only slow it down.


class Recording(NamedTuple):
    """A CUDA graph, with the tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]  # in the order in which they were placed
    loss: Tensor


class StepGraphs:
    """The CUDA graphs of one stage, one for each shape of batch. They share the memory of their activations.

    A process must use only one of these at a time. When torch destroys a graph, it frees the cuBLAS workspace that all
    graphs of the process use.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._seen: set[Shape] = set()
        self._pool = torch.cuda.graph_pool_handle()
        self.recordings: dict[Shape, Recording] = {}

    def replay(self, shape: Shape, build: Callable[[Place], Any], step: Callable[[Any], Tensor]) -> Tensor | None:
        """Take a step with the graph of this shape, which is recorded at the shape's second batch.

        Args:
            shape: The batch's shape.
            build: Builds the batch. It must place arrays of the same sizes in the same order for every such batch.
            step: Takes an optimizer step on what `build` returned, and returns the loss. It runs only to be recorded.

        Returns:
            The loss, or None for the first batch of a shape. The caller must then take that step itself, which
            creates what a recording cannot, such as the optimizer's state.
        """
        if shape not in self._seen:
            self._seen.add(shape)
            return None
        if shape in self.recordings:
            inputs = iter(self.recordings[shape].inputs)
            build(lambda array: next(inputs).copy_(torch.from_numpy(array).pin_memory(), non_blocking=True))
        else:
            self.recordings[shape] = self._record(build, step)
        self.recordings[shape].graph.replay()
        return self.recordings[shape].loss.clone()  # Any graph's next replay may overwrite the original.

    def _record(self, build: Callable[[Place], Any], step: Callable[[Any], Tensor]) -> Recording:
        inputs: list[Tensor] = []

        def place(array: np.ndarray) -> Tensor:
            inputs.append(to_device(array, self._device))
            return inputs[-1]

        batch = build(place)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            loss = step(batch)
        return Recording(graph, inputs, loss)
