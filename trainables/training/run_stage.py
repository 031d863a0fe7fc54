"""Run one stage in the current process: start or resume it, and save its snapshots and results in the store."""

import json
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch

from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.common.store import Store
from nlichain.trainables.data.labels import match_head
from nlichain.trainables.models.encoders import build_model, stored_labels
from nlichain.trainables.models.merging import merge
from nlichain.trainables.models.prediction import Heartbeat
from nlichain.trainables.models.step import choose_step
from nlichain.trainables.models.tokens import Tokens
from nlichain.trainables.stage import (
    Job,
    Outcome,
    encoder_entry,
    is_trained,
    load_outcome,
    predictions_part,
    stage_entry,
)
from nlichain.trainables.training import checkpoints
from nlichain.trainables.training.batches import StageData
from nlichain.trainables.training.devices import choose_precision, new_accelerator
from nlichain.trainables.training.loop import Snapshot, predict_together, score_zero_shot, train
from nlichain.trainables.training.recipe import adapt_head, freeze, set_dropout

# A test split is predicted in fp32, as an exported model predicts, because mixed precision decides some near ties the
# other way. With more pairs than this, those few change the score too little to be worth the time.
MOST_PAIRS_IN_FP32 = 1000


def run_stage(
    job: Job, data: StageData, heartbeat: Heartbeat = lambda _: None, starts: checkpoints.KeptWeights | None = None
) -> Generator[Outcome, None, None]:
    """Train a stage, or resume it from its newest snapshot, and yield its outcome after each epoch.

    The last outcome has `done` set, and is yielded once everything is in the store. If the stage is already trained,
    only the missing predictions are computed.

    Args:
        job: The stage, its stores and its resources.
        data: The tokenized pairs to train on, validate on and predict.
        heartbeat: Called after each batch.
        starts: The worker's cache of starting weights from a remote store.

    Raises:
        Damaged: The stored starting weights are missing or corrupt. The error gives their path in the store.
        Diverged: Training diverged.
    """
    stage = job.stage
    key = stage.key
    store = Store(job.store)
    trained = is_trained(store, key)
    parts = {name: predictions_part(name, text) for name, text in job.predict.items()}
    missing = {name: part for name, part in parts.items() if not (trained and store.intact(stage_entry(key, part)))}
    if trained and not missing:
        yield load_outcome(store, key)
        return
    if trained:
        files = store.load(stage_entry(key, "weights"))
    else:
        source = stage_entry(stage.parent, "weights") if stage.parent else encoder_entry(stage.encoder, "weights")
        files = starts.load(Store(job.cache), source) if starts else Store(job.cache).load(source)
    config = json.loads(files["config.json"])
    match = match_head(stored_labels(files), stage.labels) if stage.keep_head else None
    if stage.is_zero_shot and match is None:
        raise ValueError(f"The encoder cannot run zero-shot: it has no head for the labels {', '.join(stage.labels)}.")
    asked = "fp32" if stage.is_zero_shot and stage.settings.precision == "auto" else stage.settings.precision
    precision = choose_precision(asked, job.gpus > 0, config.get("hidden_size", config.get("dim", 0)))
    accelerator = new_accelerator(precision, job.gpus > 0)
    torch.manual_seed(derive_seed(stage.settings.seed, "head"))
    model = build_model(files) if match else build_model(files, stage.labels, fresh_head=not (trained or stage.parent))
    del files
    model.to(accelerator.device)
    if match and not stage.is_zero_shot:
        adapt_head(model, match, stage, data.train.tokens, heartbeat)
    freeze(model, stage.settings.frozen_layers)
    set_dropout(model, stage.settings.dropout)
    start = None if trained or stage.is_zero_shot else checkpoints.load_snapshot(store, key)
    # Only the step that wrote a snapshot can resume from it. The stock step is always available, so a stage that began
    # with it continues with it. A stage that began with the padding-free step starts again if that is now unavailable.
    step = "stock" if start and start.outcome.step == "stock" else job.step or stage.settings.step
    classifier, warnings = choose_step(model, step, data.train.tokens, data.train.tokens, accelerator.num_processes)
    if start and start.outcome.step != classifier.step:
        start = None
        store.remove(stage_entry(key, "snapshots"))
    run_details = {"precision": precision, "step": classifier.step, "workers": accelerator.num_processes}
    is_writer = accelerator.is_main_process

    def predict(tokens: Tokens, in_fp32: bool = False) -> np.ndarray:
        probabilities = predict_together(classifier, tokens, accelerator, heartbeat, in_fp32)
        return merge(probabilities, match) if match and stage.is_zero_shot else probabilities

    def predict_missing_splits() -> None:
        for name, part in missing.items():
            probabilities = predict(data.unlabelled[name], in_fp32=len(data.unlabelled[name]) <= MOST_PAIRS_IN_FP32)
            if is_writer:
                checkpoints.save_predictions(store, key, part, probabilities)

    if trained:
        predict_missing_splits()
        yield load_outcome(store, key)
        return

    if stage.is_zero_shot:
        snapshots: Iterator[Snapshot] = iter(
            [score_zero_shot(stage, data.validation, predict, accelerator.num_processes)]
        )
    else:
        snapshots = train(stage, classifier, data, accelerator, start, heartbeat)
    del start  # The training loop can then close the snapshot's files once it has read them.
    # One thread commits a write while the next epoch trains or the splits are predicted. At most one write is pending.
    with ThreadPoolExecutor(1) as writer:
        writing: Future[object] = writer.submit(lambda: None)
        for snapshot in snapshots:
            snapshot = replace(snapshot, outcome=replace(snapshot.outcome, warnings=warnings, **run_details))
            writing.result()
            if snapshot.outcome.done:
                break
            if is_writer:
                writing = writer.submit(checkpoints.prepare_snapshot(store, key, snapshot))
            yield snapshot.outcome
        del snapshots  # This frees the copy of the best weights.
        # Another study that shares the cache may have finished this stage first.
        is_writer = is_writer and not is_trained(store, key)
        if is_writer:
            writing = writer.submit(checkpoints.prepare_weights(store, key, model))
        predict_missing_splits()
        writing.result()
    if is_writer:
        checkpoints.save_result(store, key, snapshot)
    yield snapshot.outcome
