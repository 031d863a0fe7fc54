"""Runs one stage of a chain against the store, in any process: start or resume, save, finish."""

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
from nlichain.trainables.models.heads import merge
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
from nlichain.trainables.training.loop import Snapshot, predict_together, train
from nlichain.trainables.training.own_head import adapt_head, score_zero_shot
from nlichain.trainables.training.recipe import freeze, set_dropout


def run_stage(
    job: Job, data: StageData, heartbeat: Heartbeat = lambda _: None, starts: checkpoints.KeptWeights | None = None
) -> Generator[Outcome, None, None]:
    """Yields after each epoch. The last outcome is `done`, and comes once the stage is whole in the store.

    A stage that is already trained only adds the predictions that it lacks. Raises Damaged, naming the entry,
    where what it must start from is not whole.
    """
    stage, key, store = job.stage, job.stage.key, Store(job.store)
    trained = is_trained(store, key)
    parts = {name: predictions_part(name, text) for name, text in job.predict.items()}
    lacking = {name: part for name, part in parts.items() if not (trained and store.intact(stage_entry(key, part)))}
    if trained and not lacking:
        yield load_outcome(store, key)
        return
    if trained:
        files = store.load(stage_entry(key, "weights"))
    else:
        source = stage_entry(stage.parent, "weights") if stage.parent else encoder_entry(stage.encoder, "weights")
        files = (starts or checkpoints.KeptWeights()).load(Store(job.cache), source)
    config = json.loads(files["config.json"])
    match = match_head(stored_labels(files), stage.labels) if stage.keep_head else None
    if stage.is_zero_shot and match is None:
        raise ValueError(f"the encoder has no head for the labels {', '.join(stage.labels)}")
    asked = "fp32" if stage.is_zero_shot and stage.settings.precision == "auto" else stage.settings.precision
    precision = choose_precision(asked, job.gpus > 0, config.get("hidden_size", config.get("dim", 0)))
    accelerator = new_accelerator(precision, job.gpus > 0)
    torch.manual_seed(derive_seed(stage.settings.seed, "head"))
    model = build_model(files) if match else build_model(files, stage.labels, not (trained or stage.parent))
    del files
    model.to(accelerator.device)
    if match and not stage.is_zero_shot:
        adapt_head(model, match, stage, data.train.tokens, heartbeat)
    freeze(model, stage.settings.frozen_layers)
    set_dropout(model, stage.settings.dropout)
    start = None if trained or stage.is_zero_shot else checkpoints.load_snapshot(store, key)
    # A snapshot fits only the step that wrote it, and the stock step can always go on from its own.
    step = "stock" if start and start.outcome.step == "stock" else job.step or stage.settings.step
    classifier, warnings = choose_step(model, step, data.train.tokens, data.train.tokens)
    if start and start.outcome.step != classifier.step:
        start = None
        store.remove(stage_entry(key, "snapshots"))
    facts = {"precision": precision, "step": classifier.step, "workers": accelerator.num_processes}
    writes = accelerator.is_main_process

    def predict(tokens: Tokens) -> np.ndarray:
        found = predict_together(classifier, tokens, accelerator, heartbeat)
        return merge(found, match) if match and stage.is_zero_shot else found

    def predict_sets() -> None:
        for name, part in lacking.items():
            probabilities = predict(data.unlabelled[name])
            if writes:
                checkpoints.save_predictions(store, key, part, probabilities)

    if trained:
        predict_sets()
        yield load_outcome(store, key)
        return

    if stage.is_zero_shot:
        snapshots: Iterator[Snapshot] = iter(
            [score_zero_shot(stage, data.validation, predict, accelerator.num_processes)]
        )
    else:
        snapshots = train(stage, classifier, data, accelerator, start, heartbeat)
    del start  # so that its files are closed once they are read
    # One thread ends a write while the next epoch trains or the sets are predicted, and is never two writes behind.
    with ThreadPoolExecutor(1) as writer:
        writing: Future[object] = writer.submit(lambda: None)
        for snapshot in snapshots:
            snapshot = replace(snapshot, outcome=replace(snapshot.outcome, warnings=warnings, **facts))
            writing.result()
            if snapshot.outcome.done:
                break
            if writes:
                writing = writer.submit(checkpoints.prepare_snapshot(store, key, snapshot))
            yield snapshot.outcome
        del snapshots  # and with it the optimizer
        if writes and is_trained(store, key):  # another study on the same cache was first
            writes = False
        if writes:
            writing = writer.submit(checkpoints.prepare_weights(store, key, model))
        predict_sets()
        writing.result()
    if writes:
        checkpoints.save_result(store, key, snapshot)
    yield snapshot.outcome
