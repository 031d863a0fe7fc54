"""Measure pairs per second on SICK for nlichain and the Hugging Face Trainer, on one core. --gpu runs gpu.py instead.

Each loop runs in its own process, and they alternate step by step, so that a busy machine slows both equally.
"""

import argparse
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any

import gpu
import numpy as np
from harness import DATA, hardware, require_data, table

from nlichain.trainables.common.environment import keep_private
from nlichain.trainables.models.tokens import length_batches, tokenize
from nlichain.trainables.training.batches import Examples

BATCH = 16
WARM_UP = 5  # steps that are not timed
SCORED = 128  # pairs in the timing of prediction
MODELS = (
    *("cross-encoder/nli-deberta-v3-xsmall", "cross-encoder/nli-deberta-v3-base"),
    *("answerdotai/ModernBERT-base", "google-bert/bert-base-uncased"),
)
XLM_R = "FacebookAI/xlm-roberta-base"
Tick = Callable[[], None]


@dataclass(frozen=True)
class Case:
    model: str
    precision: str
    steps: int
    rounds: int

    def network(self) -> Any:
        import torch
        import transformers as hf

        hf.logging.disable_progress_bar()
        return hf.AutoModelForSequenceClassification.from_pretrained(self.model, num_labels=3, dtype=torch.float32)

    def examples(self) -> Examples:
        from transformers import AutoTokenizer

        rows = [line.split("\t") for line in (DATA / "sick/SICK_train.txt").read_text("utf-8").splitlines()[1:]]
        tokens = tokenize(AutoTokenizer.from_pretrained(self.model), [(row[1], row[2]) for row in rows], gpu.MAX_LENGTH)
        return Examples(tokens, np.array([gpu.LABELS.index(row[4].lower()) for row in rows]))

    def batches(self, lengths: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return length-grouped batches for the Trainer and random ones for nlichain, with similar numbers of tokens.

        The Trainer's batches are picked evenly from those that its length grouping makes of the whole file. Grouping
        only a small sample would pad more than a real epoch does, and would make the Trainer look slower than it is.
        """
        import torch
        from transformers.trainer_pt_utils import get_length_grouped_indices

        draw = np.random.default_rng(0)
        generator = torch.Generator().manual_seed(0)
        order = np.array(get_length_grouped_indices(lengths.tolist(), BATCH, generator=generator))
        every = sorted(order[: len(order) // BATCH * BATCH].reshape(-1, BATCH), key=lambda rows: lengths[rows].max())
        spaced = [every[int((step + 0.5) * len(every) / self.steps)] for step in reversed(range(self.steps))]
        tokens = lengths[spaced].sum()
        drawn = []
        for _ in range(self.rounds + 1):
            tries = (draw.choice(len(lengths), (self.steps, BATCH), replace=False) for _ in range(300))
            drawn += list(min(tries, key=lambda rows: abs(lengths[rows].sum() - tokens)))
        return spaced[:WARM_UP] + spaced * self.rounds, drawn[self.steps - WARM_UP :]


def scoring(case: Case, classifier: Any, tick: Tick) -> None:
    """Predict the first pairs in batches sorted by length, and call `tick` after each pass."""
    import torch

    from nlichain.trainables.models.prediction import SCORING_TOKENS

    tokens = case.examples().tokens
    sample = type(tokens)(tokens.ids, tokens.types, tokens.lengths[:SCORED], tokens.starts[:SCORED], 0)
    classifier.finalize()
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=case.precision == "bf16"):
        for _ in range(case.rounds + 1):
            for rows in length_batches(sample, SCORING_TOKENS["cpu"]):
                classifier.logits(sample, rows)
            tick()


def trainer(case: Case, tick: Tick, allocator: bool) -> None:
    """Train with the Hugging Face Trainer on batches that are padded in advance, and then predict."""
    import torch

    from nlichain.trainables.models.stock import Classifier
    from nlichain.trainables.training.devices import prepare_process

    stock = Classifier(case.network())
    tokens, gold = case.examples()
    if allocator:
        prepare_process(1)
    grouped, _ = case.batches(tokens.lengths)
    data = [stock.batch(tokens, rows) | {"labels": torch.from_numpy(gold[rows])} for rows in grouped]
    gpu.run_trainer(
        stock.model, data, lambda one: one[0], tick, ["on_step_end"], per_device_train_batch_size=1, num_train_epochs=1,
        bf16=case.precision == "bf16", use_cpu=True, train_sampling_strategy="sequential",
    )  # fmt: skip
    scoring(case, stock, tick)


def nlichain_loop(case: Case, tick: Tick, _: bool) -> None:
    """Train with nlichain's step, set up as in a worker, and then predict."""
    from nlichain.trainables.hyperparameters import Hyperparameters
    from nlichain.trainables.models.step import choose_step
    from nlichain.trainables.training import devices, stepper

    devices.prepare_process(1)
    examples = case.examples()
    accelerator = devices.new_accelerator(case.precision, False)
    classifier = choose_step(case.network(), "tuned", examples.tokens, examples.tokens)[0]
    steps = stepper.Stepper(classifier, examples, accelerator, Hyperparameters(gpu.RATE, BATCH, 1, 1, 0, 0))
    classifier.begin_epoch(0)
    for rows in case.batches(examples.tokens.lengths)[1]:
        steps.step(rows, gpu.RATE)
        tick()
    scoring(case, classifier, tick)


def _serve(pipe: Any, loop: Callable[[Case, Tick, bool], None], case: Case, allocator: bool) -> None:
    def tick() -> None:
        pipe.send(None)
        pipe.recv()

    pipe.recv()
    loop(case, tick, allocator)


def turns(case: Case, allocator: bool) -> Iterator[list[float]]:
    """Yield the Trainer's and nlichain's seconds for each training step, and then for each pass of prediction."""
    spawn = multiprocessing.get_context("spawn")
    pipes = []
    processes = []
    for loop in (trainer, nlichain_loop):
        near, far = spawn.Pipe()
        processes.append(spawn.Process(target=_serve, args=(far, loop, case, allocator), daemon=True))
        processes[-1].start()
        far.close()
        pipes.append(near)

    def turn(pipe: Any) -> float:
        began = time.perf_counter()
        pipe.send(None)
        pipe.recv()
        return time.perf_counter() - began

    for _ in range(WARM_UP + case.rounds * (case.steps + 1) + 1):
        yield [turn(pipe) for pipe in pipes]
    for process in processes:
        process.kill()


def matmul_rate(width: int, precision: str) -> float:
    """Return the highest FLOP/s of torch.mm on the feed-forward layer's shapes."""
    import torch

    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    left = torch.randn(1280, width, dtype=dtype)
    right = torch.randn(width, 4 * width, dtype=dtype)
    best = float("inf")
    for _ in range(16):
        began = time.perf_counter()
        torch.mm(left, right)
        best = min(best, time.perf_counter() - began)
    return 2 * 1280 * width * 4 * width / best


def needed_flop(config: Any, tokens: int) -> float:
    """Return the FLOPs that any training step needs to pass this many unpadded tokens through the linear layers.

    The last layer is not counted if the head reads only the first token.
    """
    width = config.hidden_size
    inner = config.intermediate_size * (3 if config.model_type == "modernbert" else 2)
    layers = config.num_hidden_layers - (getattr(config, "classifier_pooling", "cls") == "cls")
    return 6 * (4 * width + inner) * width * layers * tokens


def measure(case: Case, allocator: bool) -> list[str]:
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(case.model)
    lengths = case.examples().tokens.lengths
    rates = []
    seconds = []
    for index, both in enumerate(turns(case, allocator)):
        seconds.append(both)
        if index % 5 == 0:
            rates.append(matmul_rate(config.hidden_size, case.precision))
    trained = np.array(seconds[WARM_UP : -case.rounds - 1]).reshape(case.rounds, case.steps, 2).sum(1)
    scored = np.array(seconds[-case.rounds :])
    ratios = trained[:, 0] / trained[:, 1]
    flop = needed_flop(config, lengths[case.batches(lengths)[0][-case.steps :]].sum())
    return [
        case.model.split("/")[-1],
        *(f"{case.steps * BATCH / took:.1f} ({flop / took / median(rates):.0%})" for took in np.median(trained, 0)),
        f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})",
        f"{median(rates) / 1e9:.0f}",
        f"{SCORED / np.median(scored[:, 1]):.0f}",
        f"{np.median(scored[:, 0] / scored[:, 1]):.2f}",
    ]


def errors(case: Case) -> list[str]:
    """Compare the padding-free step with the stock step on real weights in fp32, and return a row of the table.

    The longest pairs exceed the windows of relative and of local attention.
    """
    import torch
    from transformers import AutoTokenizer

    from nlichain.trainables.models.packed.classifier import Packed
    from nlichain.trainables.models.stock import Classifier

    words = (DATA / "snli_cad/dev.tsv").read_text("utf-8").split()
    texts = [(" ".join(words[size : 2 * size]), " ".join(words[: size // 8])) for size in (0, 1, 9, 30, 70, 120, 400)]
    tokens = tokenize(AutoTokenizer.from_pretrained(case.model), texts, 512)
    rows = np.arange(len(texts))
    network = case.network().eval()
    results = []
    for classifier in (Packed(network), Classifier(network)):
        logits = classifier.logits(tokens, rows)
        loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(rows % 3))
        gradients = torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)
        results.append((logits.detach(), torch.cat([gradient.ravel() for gradient in gradients])))
    relative = [float((packed - stock).norm() / stock.norm()) for packed, stock in zip(*results, strict=True)]
    if not max(relative) < 1e-3:
        sys.exit(f"The padding-free step is wrong on {case.model}. Its relative errors are {relative}.")
    span = f"{tokens.lengths.min()} to {tokens.lengths.max()}"
    return [case.model.split("/")[-1], span, *(f"{error:.0e}" for error in relative)]


def main() -> None:
    if "--gpu" in sys.argv:
        gpu.main([argument for argument in sys.argv[1:] if argument != "--gpu"])
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+")
    parser.add_argument(
        "--batches", type=int, default=10, help=f"Run this many batches in a round, at least {WARM_UP}."
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision", choices=("bf16", "fp32"), help="The default is bf16 if the CPU supports it.")
    parser.add_argument("--same-allocator", action="store_true", help="Give the Trainer nlichain's malloc settings.")
    parser.add_argument("--check", action="store_true", help="Compare logits and gradients, and time nothing.")
    arguments = parser.parse_args()
    keep_private()
    require_data()
    if arguments.check:
        results = [errors(Case(model, "fp32", 0, 0)) for model in arguments.models or (*MODELS, XLM_R)]
        table("Relative error of the padding-free step", ["Encoder", "Tokens", "Logits", "Gradients"], results)
        return
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os.environ["OMP_NUM_THREADS"] = "1"
    from nlichain.trainables.models.precision import cpu_has_bf16

    precision = arguments.precision or ("bf16" if cpu_has_bf16() else "fp32")
    lines = []
    for model in arguments.models or MODELS:
        lines.append(measure(Case(model, precision, arguments.batches, arguments.rounds), arguments.same_allocator))
        print(*lines[-1], sep=" | ", file=sys.stderr)
    header = ["Encoder", "Trainer, pairs/s", "nlichain, pairs/s", "Faster by", "Matmul, GFLOP/s", "Scoring, pairs/s"]
    table(f"One core of {hardware()}, {precision}, median of {arguments.rounds}", [*header, "Faster by"], lines)


if __name__ == "__main__":
    main()
