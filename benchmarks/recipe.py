"""Compare training recipes, and a kept head with a new one, on three datasets and three seeds. No test split is read.

Each seed draws its own training pairs, 200 pairs for early stopping, and 1,000 pairs that score the result.
It needs no Ray. On a GPU machine, run: PYTHONPATH=.links python benchmarks/recipe.py small --gpu --processes 12
"""

import argparse
import copy
import json
import os
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product
from math import nan
from multiprocessing import get_context
from statistics import mean, stdev
from typing import Any

from harness import require_data, table
from sets import FILES, drawn

from nlichain.trainables.common.environment import keep_private

SMALL = "google/bert_uncased_L-2_H-128_A-2"
NLI = "cross-encoder/nli-MiniLM2-L6-H768"
CLASSIC = {"max_epochs": 80, "patience": 4}
ANNEAL = {"recipe": "anneal", "max_epochs": 5, "dropout": 0.0}
AVERAGED_OVER = 1.0  # epochs: the time constant of the moving average of the weights


def grid(base: dict[str, Any], **values: list[Any]) -> list[dict[str, Any]]:
    return [base | dict(zip(values, combination, strict=True)) for combination in product(*values.values())]


PARTS = {
    "small": (SMALL, [
        *grid(CLASSIC, learning_rate=[1e-4, 2e-4, 3e-4, 5e-4]),
        *grid(ANNEAL, learning_rate=[2e-4, 3e-4, 5e-4, 1e-3]),
        *grid(ANNEAL, learning_rate=[5e-4], recipe=["classic"]),
        *grid(ANNEAL, learning_rate=[5e-4], dropout=[0.1]),
        *grid(ANNEAL, learning_rate=[5e-4], layer_decay=[0.8]),
    ]),
    "confirm": (NLI, [
        *grid(CLASSIC, pairs=[300], keep_head=[True], learning_rate=[3e-5]),
        *grid(ANNEAL, pairs=[300], keep_head=[True], max_epochs=[3, 5], learning_rate=[3e-5]),
    ]),
    "head": (NLI, grid(ANNEAL, pairs=[32, 64, 128], keep_head=[True, False], max_epochs=[3], learning_rate=[3e-5])),
    "rate": (NLI, grid(ANNEAL, keep_head=[True], max_epochs=[3], learning_rate=[3e-5, 6e-5])),
}  # fmt: skip


@cache
def checkpoint(model: str) -> tuple[Any, Any]:
    from nlichain.trainables.models import encoders, hub

    _, weights, vocabulary = encoders.import_encoder(model, *hub.find_folder(model), None, with_head=True)
    return weights, encoders.load_tokenizer(vocabulary)


@cache
def examples(model: str, name: str, pairs: int, seed: int) -> tuple[tuple[str, ...], list[Any]]:
    import numpy as np

    from nlichain.trainables.models.tokens import tokenize
    from nlichain.trainables.training.batches import Examples

    parts = drawn(name, [1000, 200, pairs], seed)
    labels = parts[0].labels
    return labels, [
        Examples(
            tokenize(checkpoint(model)[1], [(pair.premise, pair.hypothesis) for pair in part.pairs], 256),
            np.array([labels.index(pair.label) for pair in part.pairs]),
        )
        for part in parts
    ]


def starting_model(model: str, labels: tuple[str, ...], settings: Any, keep_head: bool, train: Any, device: Any) -> Any:
    import torch

    from nlichain.trainables.data.labels import match_head
    from nlichain.trainables.models.encoders import build_model, stored_labels
    from nlichain.trainables.models.stock import Classifier
    from nlichain.trainables.stage import Stage
    from nlichain.trainables.training.recipe import adapt_head

    files = checkpoint(model)[0]
    if keep_head:
        network = copy.deepcopy(pretrained_model(model, device))
        stage = Stage("", None, "", "", labels, labels, settings)
        adapt_head(Classifier(network), match_head(stored_labels(files), labels), stage, train.tokens, lambda _: None)
        return network
    torch.manual_seed(settings.seed)
    with device:  # Initialising weights that are then overwritten is slow on a CPU.
        return build_model(files, labels, fresh_head=True)


@cache
def pretrained_model(model: str, device: Any) -> Any:
    from nlichain.trainables.models.encoders import build_model

    return build_model(checkpoint(model)[0]).to(device)


def fit(model: str, gpu: bool, name: str, seed: int, candidate: dict[str, Any]) -> dict[str, float]:
    """Train with nlichain's step and schedule, and score the best epoch, the last epoch and the averaged weights."""
    import torch

    from nlichain.trainables.hyperparameters import Hyperparameters
    from nlichain.trainables.models.precision import choose_precision
    from nlichain.trainables.models.step import choose_step
    from nlichain.trainables.training import devices, loop
    from nlichain.trainables.training.batches import epoch_batches
    from nlichain.trainables.training.recipe import set_dropout
    from nlichain.trainables.training.stepper import Stepper

    devices.prepare_process(1)
    options = {"batch_size": 16, "patience": 80, "max_length": 256, "seed": seed} | candidate
    pairs = options.pop("pairs", 600)
    keep_head = options.pop("keep_head", False)
    settings = Hyperparameters(**options)
    labels, (scored, dev, train) = examples(model, name, pairs, seed)
    width = json.loads(checkpoint(model)[0]["config.json"])["hidden_size"]
    accelerator = devices.new_accelerator(choose_precision("auto", gpu, width), gpu)
    network = starting_model(model, labels, settings, keep_head, train, accelerator.device)
    set_dropout(network, settings.dropout)
    classifier, _ = choose_step(network, "tuned", train.tokens, train.tokens)
    stepper = Stepper(classifier, train, accelerator, settings)
    tensors = list(classifier.trained().values())

    def accuracy(part: Any) -> float:
        probabilities = loop.predict_together(classifier, part.tokens, accelerator, lambda _: None)
        return float((probabilities.argmax(1) == part.gold).mean())

    cheap = gpu or width < 256  # Otherwise, scoring three sets of weights costs more than training.

    def copied() -> list[torch.Tensor]:
        return [tensor.detach().clone() for tensor in tensors]

    averaged = copied() if cheap else None
    dev_scores = []
    kept = {}
    for epoch in range(settings.max_epochs):
        classifier.begin_epoch(seed * 100 + epoch)
        batches = epoch_batches(len(train.gold), settings, epoch)
        for step, rows in enumerate(batches, epoch * len(batches)):
            share = loop.schedule(step, len(batches), settings.max_epochs, settings.recipe)
            stepper.step(rows, settings.learning_rate * share)
            if averaged:
                with torch.no_grad():
                    torch._foreach_lerp_(averaged, tensors, max(1 / (step + 1), 1 / (AVERAGED_OVER * len(batches))))
        dev_scores.append(accuracy(dev))
        if (best := dev_scores.index(max(dev_scores))) == epoch:
            kept["best epoch"] = copied()
        if epoch - best >= settings.patience:
            break
    scores = {"epochs": len(dev_scores)}
    for name, weights in (kept | ({"last epoch": copied(), "averaged": averaged} if averaged else {})).items():
        with torch.no_grad():
            torch._foreach_copy_(tensors, weights)
        scores[name] = accuracy(scored)
    return scores


def with_error(scores: list[float]) -> str:
    return f"{mean(scores):.3f}" + (f" ± {stdev(scores) / len(scores) ** 0.5:.3f}" if len(scores) > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument(
        "--folder", metavar="NAME=PATH", action="append", default=[], help="Read this checkpoint from a folder."
    )
    parser.add_argument("--sets", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--processes", type=int, default=2)
    arguments = parser.parse_args()
    keep_private()
    require_data()
    os.environ["OMP_NUM_THREADS"] = "1"  # Ray sets this for a worker, and NumPy's BLAS reads it too.
    folders = dict(option.split("=") for option in arguments.folder)
    with ProcessPoolExecutor(arguments.processes, get_context("spawn")) as pool:
        runs = [
            (part, name, seed, candidate)
            for seed, part in product(range(arguments.seeds), arguments.parts)
            for name in (["SICK"] if part == "confirm" else arguments.sets)
            for candidate in PARTS[part][1]
        ]
        models = {part: folders.get(model, model) for part, (model, _) in PARTS.items()}
        futures = [pool.submit(fit, models[part], arguments.gpu, *rest) for part, *rest in runs]
        results: dict[str, dict[str, list[dict[str, float]]]] = defaultdict(lambda: defaultdict(list))
        for run, future in zip(runs, futures, strict=True):
            print(json.dumps([*run, future.result()]), file=sys.stderr, flush=True)
            title = ", ".join(f"{key} {value}" for key, value in run[3].items())
            results[run[0]][title].append(future.result() | {"set": run[1]})
    for part, candidates in results.items():
        names = list(dict.fromkeys(name for run_part, name, *_ in runs if run_part == part))
        rows = []
        for title, scores in candidates.items():
            by_set = [[score["best epoch"] for score in scores if score["set"] == name] for name in names]
            means = [
                mean(score.get(key, nan) for score in scores)
                for key in ("best epoch", "last epoch", "averaged", "epochs")
            ]
            rows.append([title, *map(with_error, by_set), *(f"{m:.3f}" for m in means)])
        table(f"{part}: {PARTS[part][0]}", ["Candidate", *names, "Mean", "Last epoch", "Averaged", "Epochs"], rows)


if __name__ == "__main__":
    main()
