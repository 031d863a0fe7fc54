"""Write a stage's snapshots, weights and results to the store, and read its snapshots back."""

import json
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import IO

import numpy as np
import torch

from nlichain.trainables.common.store import MARKER, Content, Damaged, Store
from nlichain.trainables.models.encoders import Model, model_files
from nlichain.trainables.models.tensor_files import StoredTensors, serialized
from nlichain.trainables.stage import Outcome, array_bytes, stage_entry
from nlichain.trainables.training.loop import Snapshot


class KeptWeights:
    """A cache on a worker's disk of the starting weights that it last downloaded from a remote store, such as S3.

    A worker's next stage usually starts from the same weights.
    """

    def __init__(self) -> None:
        self._marker: bytes | None = None
        self._files: dict[str, IO[bytes]] = {}
        self._open_files = ExitStack()
        weakref.finalize(self, self._open_files.close)

    @contextmanager
    def opened(self, store: Store, entry: str) -> Iterator[Mapping[str, IO[bytes]]]:
        """Open the stored set of files `entry`. From a remote store, it is downloaded only if it is not cached."""
        if store.local:
            with store.opened(entry) as files:
                yield files
            return
        marker = store.read(f"{entry}/{MARKER}")  # The marker holds the files' checksums.
        if marker is None or marker != self._marker:
            self._marker = None
            self._open_files.close()  # Delete the old files first, so that the disk never holds both sets.
            self._files = self._open_files.enter_context(store.opened(entry))
            self._marker = marker
        for file in self._files.values():
            file.seek(0)
        yield self._files


def prepare_snapshot(store: Store, key: str, snapshot: Snapshot) -> Callable[[], None]:
    """Write the state for resuming a stage to local disk, and return a function that commits it to the store.

    Training may continue while that function runs in another thread. It also deletes the stage's older snapshots.
    """
    parts = {"latest": snapshot.latest, "optimizer": snapshot.optimizer}
    if snapshot.best is not snapshot.latest:
        parts["best"] = snapshot.best
    parts["scores"] = {"probabilities": torch.from_numpy(snapshot.probabilities)}
    files: dict[str, Content] = {f"{name}.safetensors": serialized(tensors) for name, tensors in parts.items()}
    name = f"{snapshot.outcome.epochs_trained:05d}"
    commit = store.prepare(stage_entry(key, f"snapshots/{name}"), files | _outcome_file(snapshot.outcome))

    def finish() -> None:
        commit()  # Commit first, so that there is always a complete snapshot to resume from.
        for older in store.names(stage_entry(key, "snapshots")):
            if older < name:
                store.discard(stage_entry(key, f"snapshots/{older}"))

    return finish


def load_snapshot(store: Store, key: str) -> Snapshot | None:
    """Return the newest intact snapshot of the stage with this key, or None. Damaged snapshots are deleted.

    Its tensors stay on disk until they are used.
    """
    for name in reversed(store.names(stage_entry(key, "snapshots"))):
        entry = stage_entry(key, f"snapshots/{name}")
        try:
            with store.opened(entry) as files:
                outcome = Outcome.from_json(json.load(files.pop("outcome.json")))
                parts = {name.split(".")[0]: StoredTensors(file) for name, file in files.items()}
        except Damaged:
            store.discard(entry)
            continue
        best = parts.get("best", parts["latest"])
        probabilities = parts["scores"]["probabilities"].numpy()
        return Snapshot(replace(outcome, done=False), parts["latest"], parts["optimizer"], best, probabilities)
    return None


def prepare_weights(store: Store, key: str, model: Model) -> Callable[[], object]:
    """Write a stage's final model to local disk, and return a function that commits it to the store."""
    # A result may remain from an earlier run whose weights were lost. It does not describe the new weights.
    store.discard(stage_entry(key, "result"))
    files: dict[str, Content] = {**model_files(model.config, {}, list(model.config.id2label.values()))}
    files["model.safetensors"] = serialized(model.state_dict(), {"format": "pt"})
    return store.prepare(stage_entry(key, "weights"), files, replace=True)


def save_predictions(store: Store, key: str, part: str, probabilities: np.ndarray) -> None:
    """Store a stage's [pairs, labels] probabilities for one split, under the name `part` from `predictions_part`."""
    store.replace(stage_entry(key, part), {"probabilities.npy": array_bytes(probabilities)})


def save_result(store: Store, key: str, snapshot: Snapshot) -> None:
    """Store a finished stage's outcome and validation probabilities, and delete its snapshots.

    This must be the stage's last write, because it makes the stage count as trained.
    """
    files = _outcome_file(snapshot.outcome) | {"probabilities.npy": array_bytes(snapshot.probabilities)}
    store.replace(stage_entry(key, "result"), files)
    store.remove(stage_entry(key, "snapshots"))


def _outcome_file(outcome: Outcome) -> dict[str, bytes]:
    return {"outcome.json": json.dumps(asdict(outcome)).encode()}
