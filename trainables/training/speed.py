"""How fast this machine runs an encoder, from a few pairs."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import median

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from nlichain.trainables.common.store import Store
from nlichain.trainables.models.encoders import build_model
from nlichain.trainables.models.step import choose_step, without_cudnn_attention
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import Tokens
from nlichain.trainables.stage import Job, Speed
from nlichain.trainables.training import devices
from nlichain.trainables.training.batches import Examples, computed_tokens
from nlichain.trainables.training.recipe import freeze, set_dropout
from nlichain.trainables.training.stepper import Stepper
from nlichain.trainables.training.tensor_files import serialized

SAMPLE_TOKENS = {"cpu": 600, "cuda": 8000}
SAMPLE_BYTES = 2**25
LEAST_ROUNDS, ENOUGH_SECONDS = 3, 1.5


@contextmanager
def _on_cores(cpus: float) -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, int(cpus)))
    try:
        with threadpool_limits(torch.get_num_threads(), "blas"):  # NumPy's own, which would use every core
            yield
    finally:
        torch.set_num_threads(threads)


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _sample(tokens: Tokens, device: torch.device, seed: int = 0) -> np.ndarray:
    rows = np.random.default_rng(seed).permutation(len(tokens))
    return rows[: int(np.searchsorted(tokens.lengths[rows].cumsum(), SAMPLE_TOKENS[device.type])) + 1]


@torch.no_grad()
def _scoring(classifier: Classifier, tokens: Tokens) -> float:
    """Seconds a token: the better of two tries, since the first also allocates."""
    rows = _sample(tokens, classifier.device)
    seconds = min(_seconds(lambda: classifier.logits(tokens, rows).sum().item()) for _ in range(2))
    return seconds / computed_tokens(tokens.lengths[rows], len(rows), classifier.step)


def seconds_per_token(files: Mapping[str, bytes], labels: Sequence[str], tokens: Tokens, cpus: float) -> float:
    """To score one on the CPU, in fp32."""
    with _on_cores(cpus):
        return _scoring(choose_step(build_model(files, labels).eval(), "tuned", tokens, None)[0], tokens)


def time_stage(job: Job, files: Mapping[str, bytes], train: Tokens) -> Speed:
    """Runs a few of its steps, on made-up labels and on a model that is then dropped."""
    settings, on_gpu = job.stage.settings, job.gpus > 0
    devices.keep_freed_memory()
    with _on_cores(job.cpus):
        began = time.perf_counter()
        model = build_model(files, job.stage.labels)
        loading, config = time.perf_counter() - began, model.config
        precision = devices.choose_precision(settings.precision, on_gpu, getattr(config, "hidden_size", 0))
        accelerator = devices.new_accelerator(precision, on_gpu)
        freeze(model.to(accelerator.device), settings.frozen_layers)
        set_dropout(model, settings.dropout)
        classifier, _ = choose_step(model, job.step or settings.step, train, train)
        gold = np.arange(len(train)) % len(job.stage.labels)
        step, token, first = _training(
            Stepper(classifier, Examples(train, gold), accelerator, settings), settings.batch_size
        )
        classifier.finalize()
        with without_cudnn_attention():
            with accelerator.autocast():
                scoring = _scoring(classifier, train)
            untouched = _scoring(classifier, train) if settings.precision == "auto" and precision != "fp32" else 0
        saving = _saving(model.parameters())
    trained, whole = (sum(each.nbytes for each in own) for own in (classifier.trained().values(), model.parameters()))
    # A snapshot holds two moments beside each weight. A stage reads the whole model, and writes it.
    return Speed(token, scoring, untouched, step, 3 * trained * saving, loading + 2 * whole * saving, first)


def _training(stepper: Stepper, batch_size: int) -> tuple[float, float, float]:
    """Seconds for a step, for each of its tokens, and for a first step beyond those: from batches and lone pairs."""
    classifier, tokens, timings = stepper.classifier, stepper.examples.tokens, list[list[tuple[float, int]]]()
    classifier.begin_epoch(0)

    def timed(rows: np.ndarray) -> tuple[float, int]:
        seconds = _seconds(lambda: stepper.step(rows, 0.0).item())
        return seconds, computed_tokens(tokens.lengths[rows], len(rows), classifier.step)

    first, began = timed(_sample(tokens, classifier.device)[:batch_size])[0], time.perf_counter()
    while len(timings) < LEAST_ROUNDS or (len(timings) < 40 and time.perf_counter() < began + ENOUGH_SECONDS):
        rows = _sample(tokens, classifier.device, len(timings) + 1)[: max(batch_size, 4)]
        timings.append([timed(rows), timed(rows[:1])])
    slopes = [(many - lone) / (more - few) if more > few else 0.0 for (many, more), (lone, few) in timings]
    token = max(median(slopes), 0.0)
    step = max(median(seconds - token * count for (seconds, count), _ in timings), 0.0)
    return step, token, max(first - timings[0][0][0], 0.0)


def _saving(tensors: Iterator[torch.Tensor]) -> float:
    """Seconds to write and hash a byte."""
    sample = max(tensors, key=torch.numel).detach().flatten()[: SAMPLE_BYTES // 4]
    with tempfile.TemporaryDirectory() as scratch:

        def save() -> None:
            Store(scratch).replace("sample", {"weights": serialized({"": sample})})

        return min(_seconds(save) for _ in range(2)) / max(sample.nbytes, 2**20)
