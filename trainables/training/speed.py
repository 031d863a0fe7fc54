"""How fast this machine's CPU runs an encoder, from a few pairs."""

import time
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from nlichain.trainables.models.encoders import build_model
from nlichain.trainables.models.tokens import Tokens
from nlichain.trainables.training.devices import choose_step

SAMPLE_TOKENS = 600


@torch.no_grad()
def seconds_per_token(files: Mapping[str, bytes], labels: Sequence[str], tokens: Tokens, cpus: float) -> float:
    """To score one, in fp32: the better of two tries, since the first also allocates."""
    rows = np.arange(min(len(tokens), int(np.searchsorted(tokens.lengths.cumsum(), SAMPLE_TOKENS)) + 1))
    classifier, _ = choose_step(build_model(files, labels).eval(), "tuned", tokens, None)
    threads, times = torch.get_num_threads(), []
    torch.set_num_threads(max(1, int(cpus)))
    try:
        with threadpool_limits(torch.get_num_threads(), "blas"):  # NumPy's own, which would use every core
            for _ in range(2):
                began = time.perf_counter()
                classifier.logits(tokens, rows)
                times.append(time.perf_counter() - began)
    finally:
        torch.set_num_threads(threads)
    return min(times) / int(tokens.lengths[rows].sum())
