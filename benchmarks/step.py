"""Pairs a second on SICK: nlichain against the Hugging Face Trainer, on one core. --gpu runs gpu.py instead.

Each loop has a process of its own, and they take turns step by step, so that a busy host slows all of them alike.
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

BATCH, WARM_UP, SCORED = 16, 5, 128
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
        """Grouped and random ones, whose rounds have about the same number of tokens.

        A grouped round is evenly spaced batches of the order that the Trainer's length grouping gives the whole file.
        Grouping a small sample by itself would pad more than a real epoch does, and so slow that baseline.
        """
        import torch
        from transformers.trainer_pt_utils import get_length_grouped_indices

        draw, generator = np.random.default_rng(0), torch.Generator().manual_seed(0)
        order = np.array(get_length_grouped_indices(lengths.tolist(), BATCH, generator=generator))
        every = sorted(order[: len(order) // BATCH * BATCH].reshape(-1, BATCH), key=lambda rows: lengths[rows].max())
        spaced = [every[int((at + 0.5) * len(every) / self.steps)] for at in reversed(range(self.steps))]
        drawn, tokens = [], lengths[spaced].sum()
        for _ in range(self.rounds + 1):
            tries = (draw.choice(len(lengths), (self.steps, BATCH), replace=False) for _ in range(300))
            drawn += list(min(tries, key=lambda rows: abs(lengths[rows].sum() - tokens)))
        return spaced[:WARM_UP] + spaced * self.rounds, drawn[self.steps - WARM_UP :]


def scoring(case: Case, classifier: Any, tick: Tick) -> None:
    """Both sides sort by length."""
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
    """With its batches padded beforehand."""
    import torch

    from nlichain.trainables.models.stock import Classifier
    from nlichain.trainables.training.devices import prepare_process

    stock, (tokens, gold) = Classifier(case.network()), case.examples()
    if allocator:
        prepare_process(1)
    grouped, _ = case.batches(tokens.lengths)
    data = [stock.batch(tokens, rows) | {"labels": torch.from_numpy(gold[rows])} for rows in grouped]
    gpu.run_trainer(
        stock.model, data, lambda one: one[0], tick, ["on_step_end"], per_device_train_batch_size=1, num_train_epochs=1,
        bf16=case.precision == "bf16", use_cpu=True, train_sampling_strategy="sequential",
    )  # fmt: skip
    scoring(case, stock, tick)


def ours(case: Case, tick: Tick, _: bool) -> None:
    """As a worker runs it."""
    from nlichain.trainables.hyperparameters import Hyperparameters
    from nlichain.trainables.training import devices, stepper

    devices.prepare_process(1)
    examples, accelerator = case.examples(), devices.new_accelerator(case.precision, False)
    classifier = devices.choose_step(case.network(), "tuned", examples.tokens, examples.tokens)[0]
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
    """The Trainer's seconds and ours, for each step and then for each pass of scoring."""
    spawn, pipes, processes = multiprocessing.get_context("spawn"), [], []
    for loop in (trainer, ours):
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
    """The best FLOP/s of torch.mm on the feed-forward layer's shapes."""
    import torch

    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    left, right, best = torch.randn(1280, width, dtype=dtype), torch.randn(width, 4 * width, dtype=dtype), float("inf")
    for _ in range(16):
        began = time.perf_counter()
        torch.mm(left, right)
        best = min(best, time.perf_counter() - began)
    return 2 * 1280 * width * 4 * width / best


def needed_flop(config: Any, tokens: int) -> float:
    """What no step can avoid: real tokens through the dense layers, bar the last where only one token is read."""
    width, inner = config.hidden_size, config.intermediate_size * (3 if config.model_type == "modernbert" else 2)
    layers = config.num_hidden_layers - (getattr(config, "classifier_pooling", "cls") == "cls")
    return 6 * (4 * width + inner) * width * layers * tokens


def measure(case: Case, allocator: bool) -> list[str]:
    from transformers import AutoConfig

    config, lengths, rates, seconds = AutoConfig.from_pretrained(case.model), case.examples().tokens.lengths, [], []
    for at, both in enumerate(turns(case, allocator)):
        seconds.append(both)
        if at % 5 == 0:
            rates.append(matmul_rate(config.hidden_size, case.precision))
    trained = np.array(seconds[WARM_UP : -case.rounds - 1]).reshape(case.rounds, case.steps, 2).sum(1)
    scored, ratios = np.array(seconds[-case.rounds :]), trained[:, 0] / trained[:, 1]
    flop = needed_flop(config, lengths[case.batches(lengths)[0][-case.steps :]].sum())
    theirs, own = np.median(trained, 0)
    return [
        case.model.split("/")[-1],
        *(f"{case.steps * BATCH / each:.1f} ({flop / each / median(rates):.0%})" for each in (theirs, own)),
        f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})",
        f"{median(rates) / 1e9:.0f}",
        f"{SCORED / np.median(scored[:, 1]):.0f}",
        f"{np.median(scored[:, 0] / scored[:, 1]):.2f}",
    ]


def errors(case: Case) -> list[str]:
    """The packed step against the stock one on the real weights, in fp32, on pairs that pass every window."""
    import torch
    from transformers import AutoTokenizer

    from nlichain.trainables.models.packed.classifier import Packed
    from nlichain.trainables.models.stock import Classifier

    words = (DATA / "snli_cad/dev.tsv").read_text("utf-8").split()
    texts = [(" ".join(words[at : 2 * at]), " ".join(words[: at // 8])) for at in (0, 1, 9, 30, 70, 120, 400)]
    tokens, rows = tokenize(AutoTokenizer.from_pretrained(case.model), texts, 512), np.arange(len(texts))
    network, found = case.network().eval(), []
    for classifier in (Packed(network), Classifier(network)):
        logits = classifier.logits(tokens, rows)
        loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(rows % 3))
        gradients = torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)
        found.append((logits.detach(), torch.cat([each.ravel() for each in gradients])))
    relative = [float((own - stock).norm() / stock.norm()) for own, stock in zip(*found, strict=True)]
    if not max(relative) < 1e-3:
        sys.exit(f"The packed step is wrong on {case.model}: relative errors {relative}")
    span = f"{tokens.lengths.min()} to {tokens.lengths.max()}"
    return [case.model.split("/")[-1], span, *(f"{each:.0e}" for each in relative)]


def main() -> None:
    if "--gpu" in sys.argv:
        gpu.main([argument for argument in sys.argv[1:] if argument != "--gpu"])
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--batches", type=int, default=10, help=f"in a round; at least {WARM_UP}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision", choices=("bf16", "fp32"), help="default: bf16 where the CPU has it")
    parser.add_argument("--same-allocator", action="store_true", help="give the Trainer a worker's malloc settings")
    parser.add_argument("--check", action="store_true", help="compare logits and gradients, and time nothing")
    arguments = parser.parse_args()
    keep_private()
    require_data()
    if arguments.check:
        found = [errors(Case(model, "fp32", 0, 0)) for model in arguments.models or (*MODELS, XLM_R)]
        table("Relative error of the packed step", ["Encoder", "Tokens", "Logits", "Gradients"], found)
        return
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os.environ["OMP_NUM_THREADS"] = "1"
    from nlichain.trainables.training.devices import cpu_has_bf16

    precision, lines = arguments.precision or ("bf16" if cpu_has_bf16() else "fp32"), []
    for model in arguments.models or MODELS:
        lines.append(measure(Case(model, precision, arguments.batches, arguments.rounds), arguments.same_allocator))
        print(*lines[-1], sep=" | ", file=sys.stderr)
    header = ["Encoder", "Trainer, pairs/s", "nlichain, pairs/s", "Faster by", "Matmul, GFLOP/s", "Scoring, pairs/s"]
    table(f"One core of {hardware()}, {precision}, median of {arguments.rounds}", [*header, "Faster by"], lines)


if __name__ == "__main__":
    main()
