"""Use a checkpoint's existing classification head, either as the starting point of fine-tuning or zero-shot."""

import time
from collections.abc import Callable

import numpy as np
import torch
from accelerate.utils import broadcast
from torch import Tensor

from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.common.metrics import score
from nlichain.trainables.data.labels import project
from nlichain.trainables.models.encoders import Model
from nlichain.trainables.models.heads import HEAD_FIT_PAIRS, Match, merge, relabel
from nlichain.trainables.models.prediction import Heartbeat
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import Tokens
from nlichain.trainables.stage import Epoch, Outcome, Stage
from nlichain.trainables.training.batches import Examples
from nlichain.trainables.training.loop import Snapshot


def adapt_head(model: Model, match: Match, stage: Stage, train: Tokens, heartbeat: Heartbeat) -> None:
    """Change the model's existing head in place to output the stage's labels, with the same result on every worker.

    Where `match` merges several outputs into one label, the merged output is fitted on a sample of `train`.
    """
    rows = np.random.default_rng(derive_seed(stage.settings.seed, "fit")).permutation(len(train))[:HEAD_FIT_PAIRS]
    rows = rows[np.argsort(-train.lengths[rows], kind="stable")]
    classifier = Classifier(model.eval())
    size = min(stage.settings.batch_size, 16)

    def sample_logits() -> Tensor:
        batches = []
        for start in range(0, len(rows), size):
            batches.append(classifier.logits(train, rows[start : start + size]))
            heartbeat(0.0)
        return broadcast(torch.cat(batches))  # Workers on different hardware would round differently.

    relabel(model, match, stage.labels, sample_logits)


def score_zero_shot(
    stage: Stage, validation: Examples, predict: Callable[[Tokens], np.ndarray], workers: int
) -> Snapshot:
    """Evaluate a zero-shot model on the validation pairs, and return the result as a finished stage's last snapshot.

    The outcome has one epoch, with no training pairs and no training time. Its loss is the validation loss.
    """
    began = time.perf_counter()
    gold = validation.gold
    probabilities = merge(predict(validation.tokens), project(stage.labels, stage.validation_labels) or ())
    seconds_per_pair = (time.perf_counter() - began) * workers / len(gold)
    prediction = probabilities.argmax(1)
    loss = float(-np.log(probabilities[np.arange(len(gold)), gold].clip(1e-30)).mean())
    epoch = Epoch(loss, score(stage.settings.metric, gold, prediction), score("accuracy", gold, prediction), 0.0, 0)
    one_label = len(set(prediction.tolist())) == 1
    outcome = Outcome((epoch,), done=True, one_label=one_label, seconds_per_pair=seconds_per_pair)
    return Snapshot(outcome, {}, {}, {}, probabilities)
