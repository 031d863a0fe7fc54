"""Train a stage, or evaluate it zero-shot. Saving, pruning and tracking are left to the caller."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import Tensor

from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.common.metrics import confusion, label_counts, score
from nlichain.trainables.data.labels import project
from nlichain.trainables.hyperparameters import Recipe
from nlichain.trainables.models.merging import merge
from nlichain.trainables.models.prediction import Heartbeat, predict
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import Tokens
from nlichain.trainables.stage import Epoch, Outcome, Stage, Tally
from nlichain.trainables.training.batches import Examples, StageData, epoch_batches
from nlichain.trainables.training.stepper import Stepper

ANNEALED_SHARE = 0.3  # the fraction of all steps over which the `anneal` recipe decays the learning rate
DIVERGED_AT = 20  # Training has diverged if its loss is this many times the loss of a uniform guess.


class Diverged(Exception):
    """Training diverged: its loss became far too large, or its loss or probabilities are not finite."""


@dataclass(frozen=True)
class Snapshot:
    """Everything that is needed to resume training after an epoch.

    Its tensors are shared with the training loop, and are valid only until the next epoch starts.
    """

    outcome: Outcome
    latest: Mapping[str, Tensor]  # the weights after this epoch
    optimizer: Mapping[str, Tensor]
    best: Mapping[str, Tensor]  # the weights after the best epoch so far
    probabilities: np.ndarray  # [validation pairs, labels], from the best epoch


def train(
    stage: Stage,
    classifier: Classifier,
    data: StageData,
    accelerator: Accelerator,
    start: Snapshot | None,
    heartbeat: Heartbeat,
) -> Iterator[Snapshot]:
    """Train until early stopping or the last epoch, and yield a snapshot after each epoch.

    Training resumes from `start` if that is given. The last snapshot has `outcome.done` set and holds no weights,
    because `classifier` then holds the weights of the epoch that is kept.

    Raises:
        Diverged: The loss became far too large, or the loss or the probabilities are not finite.
    """
    settings = stage.settings
    outcome = Outcome()
    best: dict[str, Tensor] = {}
    stepper = Stepper(classifier, data.train, accelerator, settings)
    if start is not None:
        classifier.restore(dict(start.latest))
        stepper.restore(start.optimizer)
        outcome = start.outcome
        best = dict(start.best)
        best_probabilities = start.probabilities
    validate = partial(predict_together, classifier, data.validation.tokens, accelerator, heartbeat)
    del start  # This closes the snapshot's files.
    while not outcome.done:
        number = len(outcome.epochs)
        batches = epoch_batches(len(data.train.gold), settings, number)
        classifier.begin_epoch(derive_seed(settings.seed, number, accelerator.process_index))
        began = time.perf_counter()
        losses = torch.empty(len(batches), device=classifier.device)
        for index, rows in enumerate(batches):
            factor = schedule(number * len(batches) + index, len(batches), settings.max_epochs, settings.recipe)
            losses[index] = stepper.step(rows, settings.learning_rate * factor)
            heartbeat((index + 1) / len(batches))
        sizes = np.array([len(rows) for rows in batches])
        pairs = int(sizes.sum())
        summed = accelerator.reduce(losses, "sum").cpu().numpy()  # This is the epoch's only wait for the GPU.
        loss = _mean_loss(summed, sizes, skips_overflows=accelerator.scaler is not None)
        trained = time.perf_counter()

        probabilities = _to_validation_labels(stage, stepper.making_room(validate))
        if not loss < DIVERGED_AT * math.log(len(stage.labels)) or not np.isfinite(probabilities).all():
            message = f"training diverged in epoch {number + 1}, with a loss of {loss:.3g}"
            if accelerator.scaler is not None and not math.isfinite(loss):
                message += "; most batches overflowed in fp16, so set training.precision to fp32 if all trials do"
            raise Diverged(message)
        prediction = probabilities.argmax(1)
        gold = data.validation.gold
        epoch = Epoch(
            loss, score(settings.metric, gold, prediction), score("accuracy", gold, prediction), trained - began, pairs
        )
        cost = _seconds_per_pair(data.validation.tokens, trained, accelerator.num_processes)
        outcome = replace(outcome, epochs=(*outcome.epochs, epoch))
        if stage.keep_last:
            counts = label_counts(confusion(gold, prediction, len(stage.validation_labels)))
            outcome = replace(outcome, tally=Tally.of(settings.metric, counts))

        # Every worker holds the same probabilities, so all reach the same decision.
        done = number + 1 >= settings.max_epochs or number - outcome.best_index >= settings.patience
        outcome = replace(outcome, done=done, seconds_per_pair=min(cost, outcome.seconds_per_pair or cost))
        improved = outcome.best_index == number
        if improved:
            best.clear()  # Free the old copy before the new one is made.
            best = classifier.live_state() if stage.keep_last else classifier.state()
            best_probabilities = probabilities
            outcome = replace(outcome, one_label=len(set(prediction.tolist())) == 1)
        if not done:
            latest = best if improved else classifier.live_state()
            yield Snapshot(outcome, latest, stepper.state(), best, best_probabilities)
    stepper.close()
    classifier.restore(best)
    classifier.finalize()
    yield Snapshot(outcome, {}, {}, {}, best_probabilities)


def _seconds_per_pair(tokens: Tokens, began: float, workers: int) -> float:
    """Return one worker's time to predict a pair with the whole model, if it began on these pairs at `began`."""
    in_frozen_layers = tokens.frozen.seconds_per_pair if tokens.frozen else 0
    return (time.perf_counter() - began) * workers / len(tokens) + in_frozen_layers


def _mean_loss(losses: np.ndarray, sizes: np.ndarray, skips_overflows: bool) -> float:
    """Return an epoch's mean loss per pair, from each batch's summed loss and number of pairs.

    In fp16, a batch that overflows changes no weight, so it is left out unless most batches overflowed.
    """
    finite = np.isfinite(losses)
    if skips_overflows and finite.mean() >= 0.5:
        losses = losses[finite]
        sizes = sizes[finite]
    return float(losses.cumsum()[-1]) / int(sizes.sum())


def score_zero_shot(
    stage: Stage, validation: Examples, predict: Callable[[Tokens], np.ndarray], workers: int
) -> Snapshot:
    """Evaluate a model on the validation pairs without training, and return its scores and probabilities.

    They are returned as the last snapshot of a finished stage with one epoch, whose loss is the validation loss.
    `predict` returns the probabilities [pairs, labels] of tokenized pairs, using `workers` workers.
    """
    began = time.perf_counter()
    gold = validation.gold
    probabilities = _to_validation_labels(stage, predict(validation.tokens))
    seconds_per_pair = _seconds_per_pair(validation.tokens, began, workers)
    prediction = probabilities.argmax(1)
    loss = float(-np.log(probabilities[np.arange(len(gold)), gold].clip(1e-30)).mean())
    epoch = Epoch(loss, score(stage.settings.metric, gold, prediction), score("accuracy", gold, prediction), 0.0, 0)
    one_label = len(set(prediction.tolist())) == 1
    outcome = Outcome((epoch,), done=True, one_label=one_label, seconds_per_pair=seconds_per_pair)
    return Snapshot(replace(outcome, refitted_loss=_refitted_loss(probabilities, gold)), {}, {}, {}, probabilities)


def _refitted_loss(probabilities: np.ndarray, gold: np.ndarray) -> float | None:
    """Return the log-loss of a logistic regression on a model's log-probabilities, or None if they are not finite.

    It ranks starting checkpoints by what they know, and not by their bias towards a label, which training removes.
    """
    logs = torch.from_numpy(probabilities).double().clamp(min=1e-12).log()
    weights = torch.zeros(logs.shape[1] + 1, logs.shape[1], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(logs @ weights[:-1] + weights[-1], torch.tensor(gold))
        value.backward()
        return value.detach()

    if not logs.isfinite().all():
        return None
    optimizer.step(loss)
    return float(loss())


def schedule(step: int, per_epoch: int, epochs: int, recipe: Recipe) -> float:
    """Return the learning-rate multiplier at `step`, counted from 0, in a run of `epochs` * `per_epoch` steps.

    It rises linearly over a tenth of the steps or over one epoch, whichever is shorter. With `classic` it then falls
    linearly to zero. With `anneal` it stays at 1 and falls only over the last 30% of the steps, because a short run
    learns too little if it decays from the start.
    """
    total = per_epoch * epochs
    warm_up = max(1, min(total // 10, per_epoch))
    decay = ANNEALED_SHARE * total if recipe == "anneal" else total - warm_up
    return min((step + 1) / warm_up, 1, (total - step) / (decay + 1))


def predict_together(
    classifier: Classifier, tokens: Tokens, accelerator: Accelerator, heartbeat: Heartbeat, in_fp32: bool = False
) -> np.ndarray:
    """Predict these pairs with all workers, and return the complete [pairs, labels] probabilities on each worker.

    If any pair overflows in fp16, they are predicted again in fp32.
    """

    def probabilities() -> np.ndarray:
        share = predict(classifier, tokens, heartbeat, accelerator.process_index, accelerator.num_processes)
        return accelerator.reduce(share, "sum").cpu().numpy()

    if in_fp32:
        return probabilities()
    with accelerator.autocast():
        mixed = probabilities()
    return mixed if accelerator.scaler is None or np.isfinite(mixed).all() else probabilities()


def _to_validation_labels(stage: Stage, probabilities: np.ndarray) -> np.ndarray:
    """Convert probabilities over the stage's labels to its validation labels, summing the labels that merge."""
    return merge(probabilities, project(stage.labels, stage.validation_labels) or ())
