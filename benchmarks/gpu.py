"""Check the padding-free step on one GPU, time it against a tuned Trainer, and time several trials sharing the GPU.

It needs only torch, Transformers and Accelerate, and downloads nothing: the models have real sizes and random weights.

    PYTHONPATH=.links python benchmarks/gpu.py
"""

import argparse
import copy
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from harness import hardware, table

from nlichain.trainables import stage
from nlichain.trainables.common.environment import keep_private
from nlichain.trainables.common.errors import first_line
from nlichain.trainables.common.store import Store
from nlichain.trainables.hyperparameters import Hyperparameters
from nlichain.trainables.models.tokens import Tokens
from nlichain.trainables.training.batches import Examples, StageData, epoch_batches

RATE = 2e-5
MAX_LENGTH = 256
LABELS = ("contradiction", "entailment", "neutral")
MODELS: dict[str, dict[str, Any]] = {
    "bert-base": {"model_type": "bert"},
    "deberta-v3-base": {
        "model_type": "deberta-v2", "vocab_size": 128_100, "hidden_size": 768, "pooler_hidden_size": 768,
        "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072, "relative_attention": True,
        "position_buckets": 256, "pos_att_type": ["p2c", "c2p"], "share_att_key": True, "norm_rel_ebd": "layer_norm",
        "position_biased_input": False,
    },
    "modernbert-base": {"model_type": "modernbert", "classifier_pooling": "mean"},
    "xlm-roberta-base": {"model_type": "xlm-roberta", "vocab_size": 250_002},
    "bert-large": {
        "model_type": "bert", "hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16,
        "intermediate_size": 4096,
    },
    "toy": {
        "model_type": "bert", "vocab_size": 200, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2,
        "intermediate_size": 32,
    },
}  # fmt: skip
TRAINER = "tuned Trainer"
STOCK = "stock step"
PACKED = "padding-free step"
GRAPHED = "padding-free step with graphs"
EPOCHS = 3


class Span(NamedTuple):
    """One measurement. Its times are on a clock that all processes share."""

    start: float
    last_start: float  # when its last epoch started
    end: float
    gibibytes: float  # the peak of GPU memory


@dataclass(frozen=True)
class Case:
    """One model to measure, with its device, its precision and the size of its random data."""

    model: str
    device: str
    precision: str
    batch: int
    batches: int
    tokens: int

    def config(self) -> Any:
        import transformers as hf

        if self.model in MODELS:
            return hf.AutoConfig.for_model(**MODELS[self.model], num_labels=3)
        return hf.AutoConfig.from_pretrained(self.model, num_labels=3)

    def network(self) -> Any:
        import torch
        import transformers as hf

        torch.manual_seed(0)
        with torch.device(self.device):
            return hf.AutoModelForSequenceClassification.from_config(self.config(), dtype=torch.float32)

    def examples(self, batches: int, seed: int = 0) -> Examples:
        """Generate random pairs that resemble text: log-normal lengths, and word frequencies that follow Zipf's law."""
        draw = np.random.default_rng(seed)
        count = batches * self.batch
        lengths = draw.lognormal(np.log(self.tokens), 0.45, count).clip(8, MAX_LENGTH).astype(np.int64)
        ids = ((self.config().vocab_size - 5) ** draw.random(lengths.sum())).astype(np.int32) + 4
        return Examples(Tokens(ids, None, lengths, lengths.cumsum() - lengths, 0), draw.integers(0, 3, count))

    def settings(self, loop: str, epochs: int) -> Hyperparameters:
        chosen: dict[str, Any] = {"precision": self.precision, "step": "stock" if loop == STOCK else "tuned"}
        return Hyperparameters(RATE, self.batch, epochs, epochs, MAX_LENGTH, 0, **chosen)

    def loops(self) -> list[str]:
        """Return the names of the training loops that can run this model, with the baseline first."""
        from nlichain.trainables.models.packed.families import is_packable

        if not is_packable(self.config()):
            return [TRAINER, STOCK]
        return [TRAINER, STOCK, PACKED, GRAPHED] if self.device == "cuda" else [TRAINER, STOCK, PACKED]


def errors(case: Case) -> list[list[float]]:
    """Return the relative errors in logits and gradients of the padding-free step, and then those of the stock step.

    Both run in mixed precision, and the first with the filler of a CUDA graph. The reference is the stock step in fp32.
    """
    import torch

    from nlichain.trainables.models.packed.classifier import Packed
    from nlichain.trainables.models.packed.padding import Shape
    from nlichain.trainables.models.step import without_cudnn_attention
    from nlichain.trainables.models.stock import Classifier

    network = case.network().train()
    tokens, gold = case.examples(1)
    for module in network.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0

    @without_cudnn_attention()
    def run(classifier: Classifier, dtype: torch.dtype | None, *shape: Shape) -> list[torch.Tensor]:
        with torch.autocast(case.device, dtype, enabled=dtype is not None):
            logits = classifier.forward(classifier.batch(tokens, np.arange(case.batch), *shape)).float()
        loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(gold).to(case.device))
        gradients = torch.autograd.grad(256 * loss, list(classifier.model.parameters()), materialize_grads=True)
        return [logits.detach(), torch.cat([gradient.ravel() for gradient in gradients])]

    packed = Packed(copy.deepcopy(network))
    exact = run(Classifier(network), None)
    low = torch.bfloat16 if case.precision == "bf16" else torch.float16
    filled = [Shape.around(tokens.lengths)] if packed.adapter.fits_cuda_graphs else []
    return [
        [float((value - true).norm() / true.norm()) for value, true in zip(found, exact, strict=True)]
        for found in (run(packed, low, *filled), run(Classifier(network), low))
    ]


def run_trainer(
    network: Any,
    data: Sequence[Any],
    collate: Any,
    tick: Callable[[], None],
    events: Sequence[str] = ("on_epoch_begin", "on_epoch_end"),
    **options: Any,
) -> None:
    """Train `network` with the Hugging Face Trainer, and call `tick` at each of the callback events in `events`."""
    import transformers as hf

    clock = hf.TrainerCallback()
    for event in events:
        setattr(clock, event, lambda *_, **__: tick())
    with tempfile.TemporaryDirectory() as scratch:
        arguments = hf.TrainingArguments(
            scratch, learning_rate=RATE, weight_decay=0.01, save_strategy="no", report_to=[], disable_tqdm=True,
            **options,
        )  # fmt: skip
        trainer = hf.Trainer(network, arguments, collate, data, callbacks=[clock])
        trainer.remove_callback(hf.PrinterCallback)
        trainer.train()


def _trainer_epochs(case: Case, tick: Callable[[], None]) -> None:
    """Train with a Trainer that has every optimisation except compilation.

    Its batches are sorted by length and padded in advance, and it does not wait for the GPU between steps.
    """
    import torch

    from nlichain.trainables.models.step import without_cudnn_attention
    from nlichain.trainables.models.stock import Classifier

    network = case.network()
    tokens, gold = case.examples(case.batches)
    data = [
        {name: tensor.cpu() for name, tensor in Classifier(network).batch(tokens, rows).items()}
        | {"labels": torch.from_numpy(gold[rows])}
        for rows in np.argsort(tokens.lengths).reshape(-1, case.batch)
    ]
    with without_cudnn_attention():
        run_trainer(
            network, data, lambda one: one[0], tick, per_device_train_batch_size=1, num_train_epochs=EPOCHS,
            use_cpu=case.device == "cpu", optim="adamw_torch_fused", logging_nan_inf_filter=False,
            accelerator_config={"non_blocking": True}, **{case.precision: True},
        )  # fmt: skip


def _nlichain_epochs(case: Case, loop: str, tick: Callable[[], None]) -> None:
    from nlichain.trainables.models.step import choose_step
    from nlichain.trainables.training import devices, stepper

    examples = case.examples(case.batches)
    settings = case.settings(loop, EPOCHS)
    accelerator = devices.new_accelerator(case.precision, case.device == "cuda")
    classifier, warnings = choose_step(case.network(), settings.step, examples.tokens, examples.tokens)
    if warnings:
        raise RuntimeError(warnings[0])
    steps = stepper.Stepper(classifier, examples, accelerator, settings)
    for epoch in range(EPOCHS):
        classifier.begin_epoch(epoch)
        tick()
        for rows in epoch_batches(len(examples.gold), settings, epoch):
            steps.step(rows, RATE)
        tick()


def _timed(case: Case, loop: str, barrier: Any, work: Callable[[Callable[[], None]], None]) -> Span:
    """Run `work`, which calls the `tick` function that it is given at the start and the end of each epoch.

    If there is a `barrier`, all processes start each measurement together.
    """
    import torch

    from nlichain.trainables.models.memory import free_memory
    from nlichain.trainables.models.packed.families import ADAPTERS
    from nlichain.trainables.training import graphs

    clock: list[float] = []
    on_gpu = case.device == "cuda"
    if on_gpu:  # This measures what studies do not yet use on a GPU: graphs, and some families' padding-free step.
        graphs.ENABLED = loop == GRAPHED
        for adapter in ADAPTERS.values():
            adapter.on_gpu = True

    def tick() -> None:
        if on_gpu:
            torch.cuda.synchronize()
        if barrier and len(clock) % 2 == 0:
            barrier.wait(300)
        clock.append(time.time())

    try:
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        work(tick)
        return Span(clock[0], *clock[-2:], torch.cuda.max_memory_reserved() / 2**30 if on_gpu else 0.0)
    except Exception:
        if barrier:
            barrier.abort()
        raise
    finally:
        free_memory()


def training_steps(case: Case, loop: str, barrier: Any = None) -> Span:
    """Time the training steps of three epochs, without validation or saving."""
    if loop == TRAINER:
        return _timed(case, loop, barrier, lambda tick: _trainer_epochs(case, tick))
    return _timed(case, loop, barrier, lambda tick: _nlichain_epochs(case, loop, tick))


def whole_stage(case: Case, loop: str, cache: str, barrier: Any = None) -> Span:
    """Time a stage of three epochs as a worker runs it, including loading, validation, snapshots and saving."""
    from nlichain.trainables.training.run_stage import run_stage

    data = StageData(case.examples(case.batches), case.examples(-(-case.batches // 4), 1))

    def work(tick: Callable[[], None]) -> None:
        with tempfile.TemporaryDirectory() as store:
            first = stage.Stage("random", None, "", "", LABELS, LABELS, case.settings(loop, EPOCHS))
            tick()
            list(run_stage(stage.Job(first, store, cache, gpus=case.device == "cuda"), data))
            tick()

    return _timed(case, loop, barrier, work)


def store_encoder(case: Case, cache: str) -> None:
    from nlichain.trainables.models.encoders import model_files

    network = case.network()
    Store(cache).replace(
        stage.encoder_entry("random", "weights"), model_files(network.config, network.state_dict(), ())
    )


def check(cases: Sequence[Case]) -> bool:
    """Print the table of errors, and return whether the padding-free step's are at most twice the stock step's."""
    lines = []
    for case in cases:
        for precision in dict.fromkeys([case.precision, "fp16"] if case.device == "cuda" else ["bf16"]):
            if PACKED in case.loops():
                packed, stock = errors(replace(case, precision=precision))
                passed = all(error <= 2 * baseline for error, baseline in zip(packed, stock, strict=True))
                cells = [f"{error:.1e} ({baseline:.1e})" for error, baseline in zip(packed, stock, strict=True)]
                lines.append([case.model, precision, *cells, "yes" if passed else "NO"])
    header = ["Encoder", "Precision", "Logits", "Gradients", "Passes"]
    table("Relative error of the padding-free step (and the stock step) against fp32", header, lines)
    return all(line[-1] == "yes" for line in lines)


def alone(case: Case, rounds: int, cache: str) -> None:
    """Print the speed of each training loop when it has the device to itself."""
    loops = case.loops()
    pairs = case.batch * case.batches
    lines = []
    spans = [{loop: training_steps(case, loop) for loop in loops} for _ in range(rounds)]
    last = {loop: [pairs / (each[loop].end - each[loop].last_start) for each in spans] for loop in loops}
    overall = {loop: [EPOCHS * pairs / (each[loop].end - each[loop].start) for each in spans] for loop in loops}
    for loop in loops:
        cells = []
        for speeds in (last, overall):
            ratio = median(own / baseline for own, baseline in zip(speeds[loop], speeds[TRAINER], strict=True))
            cells += [f"{median(speeds[loop]):.0f} ({min(speeds[loop]):.0f}–{max(speeds[loop]):.0f})", f"{ratio:.2f}"]
        whole = None if loop == TRAINER else whole_stage(case, loop, cache)
        took = f"{whole.end - whole.start:.1f}" if whole else ""
        lines.append([loop, *cells, f"{spans[-1][loop].gibibytes:.1f}", took])
    header = ["Loop", "Third epoch, pairs/s (range)", "× Trainer", "All three epochs", "× Trainer", "GPU GiB"]
    table(f"{case.model} alone, median of {rounds}", [*header, "Whole stage, s"], lines)


def _prepare(case: Case) -> None:
    from nlichain.trainables.training.devices import prepare_process

    training_steps(replace(case, model="toy", batches=1), TRAINER)  # This imports the libraries and starts CUDA.
    prepare_process(1)


def shared(case: Case, counts: Sequence[int], cache: str) -> None:
    """Print each loop's total speed when several processes share the device, as under `resources.gpus_per_trial`."""
    spawn = multiprocessing.get_context("spawn")
    loops = [loop for loop in case.loops() if loop != STOCK or PACKED not in case.loops()]
    lines = []
    pools = [ProcessPoolExecutor(1, spawn) for _ in range(max(counts))]
    with spawn.Manager() as manager:

        def rate(count: int, work_per_job: float, job: Callable[..., Span], *arguments: str) -> str:
            barrier = manager.Barrier(count)
            running = [pool.submit(job, case, *arguments, barrier) for pool in pools[:count]]
            if faults := [first_line(error) for future in running if (error := future.exception())]:
                print(f"The {arguments[0]} failed with {count} trials: {max(faults, key=len)}", file=sys.stderr)
                return "failed"
            _, starts, ends, _ = zip(*(future.result() for future in running), strict=True)
            return f"{count * work_per_job / (max(ends) - min(starts)):.1f}"

        for future in [pool.submit(_prepare, case) for pool in pools]:
            future.exception()  # Any error here happens again below, and is reported there.
        for count in counts:
            speeds = [rate(count, case.batch * case.batches, training_steps, loop) for loop in loops]
            lines.append([count, *speeds, rate(count, 60, whole_stage, loops[1], cache)])
    for pool in pools:
        pool.shutdown()
    header = ["Trials", *(f"{loop}, pairs/s" for loop in loops), "Whole stages a minute"]
    table(f"{case.model}, all trials on the device together", header, lines)


def main(given: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--models", nargs="+", default=list(MODELS)[:2], help=f"Choose from {', '.join(MODELS)}, or give a checkpoint."
    )
    parser.add_argument("--batch", type=int, default=16, help="Put this many pairs in a batch.")
    parser.add_argument("--batches", type=int, default=40, help="Run this many batches in an epoch.")
    parser.add_argument("--tokens", type=int, default=32, help="Give the median pair this many tokens.")
    parser.add_argument("--rounds", type=int, default=3, help="Repeat each measurement this many times.")
    parser.add_argument(
        "--trials", nargs="*", type=int, default=[1, 2, 4, 8], help="Measure these numbers of trials sharing the GPU."
    )
    parser.add_argument("--cpu", action="store_true", help="Try the script on a CPU. Use it with --models toy.")
    arguments = parser.parse_args(given)
    keep_private()
    if not arguments.cpu:  # The Trainer would otherwise use every GPU.
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    import accelerate
    import torch
    import transformers

    from nlichain.trainables.models import gpus
    from nlichain.trainables.models.precision import choose_precision

    if not arguments.cpu and ((fault := gpus.gpu_fault()) or not torch.cuda.is_available()):
        sys.exit(fault or "There is no GPU. To try the script without one, add --cpu --models toy.")
    device = "cpu" if arguments.cpu else "cuda"
    precision = "bf16" if arguments.cpu else choose_precision("auto", True, 0)
    sizes = arguments.batch, arguments.batches, arguments.tokens
    cases = [Case(model, device, precision, *sizes) for model in arguments.models]
    print("No GPU" if arguments.cpu else torch.cuda.get_device_name(), hardware(), sep="; ")
    print(", ".join(f"{library.__name__} {library.__version__}" for library in (torch, transformers, accelerate)))
    print("{}, batch {}, {} batches an epoch, {} tokens in the median pair".format(precision, *sizes), flush=True)
    passed = check(cases)
    if not arguments.cpu:
        _prepare(cases[0])
    with tempfile.TemporaryDirectory() as scratch:
        for index, case in enumerate(cases):
            cache = str(Path(scratch, str(index)))
            store_encoder(case, cache)
            alone(case, arguments.rounds, cache)
        if arguments.trials:
            shared(cases[0], arguments.trials, str(Path(scratch, "0")))
    if not passed:
        sys.exit("The padding-free step is wrong on this device. Set `training.step: stock`, and send us this output.")


if __name__ == "__main__":
    main()
