"""Stages that keep the head that they find: to train on from it, or to score it untouched."""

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

FITTED_ON = HEAD_FIT_PAIRS


def adapt_head(model: Model, match: Match, stage: Stage, train: Tokens, heartbeat: Heartbeat) -> None:
    """Turn the model's head into one for the stage's labels, the same on every worker."""
    rows = np.random.default_rng(derive_seed(stage.settings.seed, "fit")).permutation(len(train))[:HEAD_FIT_PAIRS]
    rows = rows[np.argsort(-train.lengths[rows], kind="stable")]
    classifier, size = Classifier(model.eval()), min(stage.settings.batch_size, 16)

    def sample_logits() -> Tensor:
        found = []
        for start in range(0, len(rows), size):
            found.append(classifier.logits(train, rows[start : start + size]))
            heartbeat(0.0)
        return broadcast(torch.cat(found))  # workers on unlike hardware round differently

    relabel(model, match, stage.labels, sample_logits)


def score_zero_shot(
    stage: Stage, validation: Examples, predict: Callable[[Tokens], np.ndarray], workers: int
) -> Snapshot:
    """The whole of a stage that trains nothing: one epoch, of no pairs and no seconds."""
    began, gold = time.perf_counter(), validation.gold
    probabilities = merge(predict(validation.tokens), project(stage.labels, stage.validation_labels) or ())
    cost = (time.perf_counter() - began) * workers / len(gold)
    prediction = probabilities.argmax(1)
    loss = float(-np.log(probabilities[np.arange(len(gold)), gold].clip(1e-30)).mean())
    epoch = Epoch(loss, score(stage.settings.metric, gold, prediction), score("accuracy", gold, prediction), 0.0, 0)
    outcome = Outcome((epoch,), done=True, one_label=len(set(prediction.tolist())) == 1, seconds_per_pair=cost)
    return Snapshot(outcome, {}, {}, {}, probabilities)
