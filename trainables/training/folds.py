"""Cross-validate within one stage, and keep the mean of the folds' weights: a model soup (Wortsman and others, 2022).

The soup has learned from every label, and costs one model to store and to run. Each pair is still scored only by the
fold's model that did not train on it.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from accelerate import Accelerator
from torch import Tensor

from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.models.prediction import Heartbeat
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.stage import Outcome, Stage, mean_outcome
from nlichain.trainables.training.batches import StageData
from nlichain.trainables.training.loop import Snapshot, train


def train_folds(
    stage: Stage,
    classifier: Classifier,
    data: StageData,
    accelerator: Accelerator,
    start: Snapshot | None,
    heartbeat: Heartbeat,
) -> Iterator[Snapshot]:
    """Train a model for each of `stage.folds` from the classifier's weights, and yield a snapshot after each.

    It takes the arguments of `loop.train`, and also ends with a snapshot that has `outcome.done` set. The classifier
    then holds the mean weights, and the snapshot has the out-of-fold probabilities.
    """
    folds = np.array(stage.folds)
    initial = classifier.state()
    outcomes = list(start.outcome.folds) if start else []
    mean: dict[str, Tensor] = dict(start.latest) if start else {}
    probabilities = start.probabilities if start else np.zeros((len(folds), len(stage.labels)), np.float32)
    del start  # This closes the snapshot's files.
    for fold in range(len(outcomes), stage.n_folds):
        held_out = np.flatnonzero(folds == fold)
        part = StageData(data.train.take(np.flatnonzero(folds != fold)), data.train.take(held_out))
        settings = replace(stage.settings, seed=derive_seed(stage.settings.seed, "fold", fold))
        n_epochs = 0

        def fold_heartbeat(fraction: float) -> None:
            heartbeat((n_epochs + fraction) / stage.settings.max_epochs)  # noqa: B023 (it must see the current count)

        classifier.restore(initial)
        for snapshot in train(replace(stage, settings=settings), classifier, part, accelerator, None, fold_heartbeat):
            n_epochs = len(snapshot.outcome.epochs)
        outcomes.append(snapshot.outcome)
        probabilities[held_out] = snapshot.probabilities
        for name, weights in classifier.live_state().items():
            mean[name] = mean[name].lerp_(weights.cpu(), 1 / len(outcomes)) if fold else weights.to("cpu", copy=True)
        if len(outcomes) < stage.n_folds:
            yield Snapshot(Outcome(folds=tuple(outcomes)), mean, {}, mean, probabilities)
    classifier.restore(mean)
    classifier.finalize()
    outcome = mean_outcome(outcomes)
    outcome = replace(outcome, folds=tuple(outcomes), seconds_per_pair=outcome.seconds_per_pair / stage.n_folds)
    yield Snapshot(outcome, {}, {}, {}, probabilities)
