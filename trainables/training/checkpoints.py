"""Snapshots and finished stages, as entries of the store."""

import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import safetensors.torch
import torch

from nlichain.trainables.common.store import MARKER, Damaged, Store
from nlichain.trainables.stage import Outcome, array_bytes, stage_entry
from nlichain.trainables.training.loop import Snapshot


class KeptWeights:
    """The weights that a worker last started from. Its next stage most often starts from them too."""

    def __init__(self) -> None:
        self._marker: bytes | None = None
        self._files: dict[str, bytes] = {}

    def load(self, store: Store, entry: str) -> dict[str, bytes]:
        marker = store.read(f"{entry}/{MARKER}")  # it holds the checksums
        if marker is None or marker != self._marker:
            self._marker, self._files = None, {}  # never two sets at once
            self._marker, self._files = marker, store.load(entry)
        return self._files


def save_snapshot(store: Store, key: str, snapshot: Snapshot) -> None:
    """Write the new snapshot, and only then remove the one before."""
    parts = {"latest": snapshot.latest, "optimizer": snapshot.optimizer}
    if snapshot.best is not snapshot.latest:
        parts["best"] = snapshot.best
    parts["scores"] = {"probabilities": torch.from_numpy(snapshot.probabilities)}
    files = {f"{name}.safetensors": safetensors.torch.save(tensors) for name, tensors in parts.items()}
    name = f"{len(snapshot.outcome.epochs):05d}"
    store.commit(stage_entry(key, f"snapshots/{name}"), files | _outcome_file(snapshot.outcome))
    for older in store.names(stage_entry(key, "snapshots")):
        if older < name:
            store.discard(stage_entry(key, f"snapshots/{older}"))


def load_snapshot(store: Store, key: str) -> Snapshot | None:
    """The newest whole snapshot, if there is one."""
    for name in reversed(store.names(stage_entry(key, "snapshots"))):
        entry = stage_entry(key, f"snapshots/{name}")
        try:
            files = store.load(entry)
        except Damaged:
            store.discard(entry)
            continue
        outcome = Outcome.from_json(json.loads(files.pop("outcome.json")))
        parts = {name.split(".")[0]: safetensors.torch.load(data) for name, data in files.items()}
        best, probabilities = parts.get("best", parts["latest"]), parts["scores"]["probabilities"].numpy()
        return Snapshot(replace(outcome, done=False), parts["latest"], parts["optimizer"], best, probabilities)
    return None


def save_weights(store: Store, key: str, files: Mapping[str, bytes]) -> None:
    store.discard(stage_entry(key, "result"))  # one whose weights were lost must not vouch for these
    store.replace(stage_entry(key, "weights"), files)


def save_predictions(store: Store, key: str, part: str, probabilities: np.ndarray) -> None:
    store.replace(stage_entry(key, part), {"probabilities.npy": array_bytes(probabilities)})


def save_result(store: Store, key: str, snapshot: Snapshot) -> None:
    """The last write of a stage: with it, the stage counts as trained."""
    files = _outcome_file(snapshot.outcome) | {"probabilities.npy": array_bytes(snapshot.probabilities)}
    store.replace(stage_entry(key, "result"), files)
    store.remove(stage_entry(key, "snapshots"))


def _outcome_file(outcome: Outcome) -> dict[str, bytes]:
    return {"outcome.json": json.dumps(outcome.to_json()).encode()}
