"""The training loop. It yields after every epoch; whoever consumes it saves, prunes and tracks."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.common.metrics import confusion, label_counts, score
from nlichain.trainables.data.labels import project
from nlichain.trainables.hyperparameters import Recipe
from nlichain.trainables.models.prediction import Heartbeat, predict
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import Tokens
from nlichain.trainables.stage import Epoch, Outcome, Stage, Tally
from nlichain.trainables.training.batches import StageData, epoch_batches
from nlichain.trainables.training.stepper import Stepper

ANNEALED_SHARE = 0.3  # of the steps
DIVERGED_AT = 20  # times the loss of a uniform guess


class Diverged(Exception):
    pass


@dataclass(frozen=True)
class Snapshot:
    """Everything needed to go on after an epoch. Its tensors are training's own, and last until that goes on."""

    outcome: Outcome
    latest: Mapping[str, Tensor]
    optimizer: Mapping[str, Tensor]
    best: Mapping[str, Tensor]
    probabilities: np.ndarray  # of the best epoch, on the validation pairs


def train(
    stage: Stage,
    classifier: Classifier,
    data: StageData,
    accelerator: Accelerator,
    start: Snapshot | None,
    heartbeat: Heartbeat,
) -> Iterator[Snapshot]:
    """Train until patience or the epochs run out. By the last yield, `classifier` holds the epoch that is kept."""
    settings, outcome, best = stage.settings, Outcome(), dict[str, Tensor]()
    stepper = Stepper(classifier, data.train, accelerator, settings)
    if start is not None:
        classifier.restore(dict(start.latest))
        stepper.restore(start.optimizer)
        outcome, best, best_probabilities = start.outcome, dict(start.best), start.probabilities
    del start  # and with it its files
    while not outcome.done:
        number = len(outcome.epochs)
        batches = epoch_batches(len(data.train.gold), settings, number)
        classifier.begin_epoch(derive_seed(settings.seed, number, accelerator.process_index))
        began, total = time.perf_counter(), torch.zeros((), device=classifier.device)
        for index, rows in enumerate(batches):
            share = schedule(number * len(batches) + index, len(batches), settings.max_epochs, settings.recipe)
            rate = settings.learning_rate * share
            total += stepper.step(rows, rate)
            heartbeat((index + 1) / len(batches))
        pairs = sum(map(len, batches))
        loss = accelerator.reduce(total, "sum").item() / pairs  # the epoch's only wait for the device
        trained = time.perf_counter()

        probabilities = _project(stage, predict_together(classifier, data.validation.tokens, accelerator, heartbeat))
        if not loss < DIVERGED_AT * math.log(len(stage.labels)) or not np.isfinite(probabilities).all():
            raise Diverged(f"diverged in epoch {number + 1} (loss {loss:.3g})")
        prediction, gold = probabilities.argmax(1), data.validation.gold
        epoch = Epoch(
            loss, score(settings.metric, gold, prediction), score("accuracy", gold, prediction), trained - began, pairs
        )
        cost = (time.perf_counter() - trained) * accelerator.num_processes / len(gold)
        outcome = replace(outcome, epochs=(*outcome.epochs, epoch))
        if stage.keep_last:
            counts = label_counts(confusion(gold, prediction, len(stage.validation_labels)))
            outcome = replace(outcome, tally=Tally.of(settings.metric, counts))

        # Every worker holds the same probabilities, so all reach the same decision.
        done = number + 1 >= settings.max_epochs or number - outcome.best_index >= settings.patience
        outcome = replace(outcome, done=done, seconds_per_pair=min(cost, outcome.seconds_per_pair or cost))
        if improved := outcome.best_index == number:
            best.clear()  # before the next is copied
            best, best_probabilities = classifier.state(), probabilities
            outcome = replace(outcome, one_label=len(set(prediction.tolist())) == 1)
        if not done:
            latest = best if improved else classifier.state()
            yield Snapshot(outcome, latest, stepper.state(), best, best_probabilities)
            if not improved:
                latest.clear()  # whoever still holds the snapshot must not hold this through the next epoch
    classifier.restore(best)
    classifier.finalize()
    yield Snapshot(outcome, {}, {}, {}, best_probabilities)


def schedule(step: int, per_epoch: int, epochs: int, recipe: Recipe = "classic") -> float:
    """Linear warm-up over a tenth of the steps or one epoch, whichever is shorter; then linear decay to zero.

    A short schedule cannot afford to decay from the start, so `anneal` holds the full rate until near its end.
    """
    total = per_epoch * epochs
    warm_up = max(1, min(total // 10, per_epoch))
    decay = ANNEALED_SHARE * total if recipe == "anneal" else total - warm_up
    return min((step + 1) / warm_up, 1, (total - step) / (decay + 1))


def predict_together(
    classifier: Classifier, tokens: Tokens, accelerator: Accelerator, heartbeat: Heartbeat
) -> np.ndarray:
    """Probabilities in row order. Each row is scored by one worker, and every worker gets them all."""
    with accelerator.autocast():
        found = predict(classifier, tokens, heartbeat, accelerator.process_index, accelerator.num_processes)
    return accelerator.reduce(found, "sum").cpu().numpy()


def _project(stage: Stage, probabilities: np.ndarray) -> np.ndarray:
    """From the stage's labels to those of its validation pairs."""
    columns = project(stage.labels, stage.validation_labels)
    return probabilities @ np.eye(len(stage.validation_labels), dtype=np.float32)[list(columns or ())]
