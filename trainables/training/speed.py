"""Measures how fast this machine runs an encoder."""

import time
from collections.abc import Mapping

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from nlichain.trainables.models.encoders import build_model
from nlichain.trainables.models.step import choose_step, without_cudnn_attention
from nlichain.trainables.models.tokens import Tokens
from nlichain.trainables.stage import Job
from nlichain.trainables.training.devices import choose_precision

MAX_SAMPLE_TOKENS = {"cpu": 600, "cuda": 8000}
MIN_REPEATS = 2  # the first pass is slower, because it also allocates memory
MIN_SECONDS = 0.3
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


@torch.no_grad()
def seconds_per_token(job: Job, weights: Mapping[str, bytes], tokens: Tokens) -> float:
    """Time the forward pass on one training batch, and return the seconds per token of the fastest repeat.

    Args:
        job: Gives the device, the threads, the precision, the step and the batch size. It is not run.
        weights: The encoder's files, as the store holds them.
        tokens: The training pairs, from which the batch is drawn.
    """
    settings = job.stage.settings
    device = "cuda" if job.gpus else "cpu"
    model = build_model(weights, job.stage.labels).to(device).eval()
    precision = choose_precision(settings.precision, job.gpus > 0, getattr(model.config, "hidden_size", 0))
    classifier, _ = choose_step(model, job.step or settings.step, tokens, None)
    rows = np.random.default_rng(0).permutation(len(tokens))[: settings.batch_size]
    rows = rows[: np.searchsorted(tokens.lengths[rows].cumsum(), MAX_SAMPLE_TOKENS[device]) + 1]
    timings: list[float] = []
    threads_before = torch.get_num_threads()
    torch.set_num_threads(job.threads)
    try:
        with (
            threadpool_limits(job.threads, "blas"),  # NumPy's BLAS would otherwise use every core
            torch.autocast(device, DTYPES.get(precision), enabled=precision in DTYPES),
            without_cudnn_attention(),
        ):
            while len(timings) < MIN_REPEATS or sum(timings) < MIN_SECONDS:
                start = time.perf_counter()
                classifier.logits(tokens, rows).sum().item()  # item() waits for the GPU
                timings.append(time.perf_counter() - start)
    finally:
        torch.set_num_threads(threads_before)
    return min(timings) / int(tokens.lengths[rows].sum())
