"""Predicts with an ensemble. It imports nothing of training, and needs neither Ray nor the hub."""

import warnings
from collections.abc import Callable

import numpy as np

from nlichain.ensembling.candidates.kind import Backend, Texts
from nlichain.ensembling.candidates.kinds import KINDS
from nlichain.ensembling.selection.operators import Ensemble, log_probabilities
from nlichain.ensembling.serving.export import Bundle

CHUNK = 4096  # pairs that are predicted at a time


class Predictor:
    """Loads all models of an ensemble into memory, and predicts label probabilities with them.

    Args:
        bundle: The ensemble.
        device: A value that `checked_device` returned.
        warn: Receives the warning that the CPU is used instead of a GPU.
    """

    def __init__(self, bundle: Bundle, device: str = "auto", warn: Callable[[str], None] = warnings.warn) -> None:
        from nlichain.ensembling.serving.placement import Placement  # imports torch

        self._placement = Placement(device, warn)
        self.config = config = bundle.config
        self._backends: dict[str, list[Backend]] = {}  # by member, one for each of its checkpoints
        for name, member in config.members.items():
            load = KINDS[member.kind].load
            assert load is not None, "only a kind that can be loaded is exported"
            self._backends[name] = [
                self._placement.add(load(bundle.files(checkpoint), config.meanings, member.preprocessing))
                for checkpoint in member.checkpoints
            ]

    def probabilities(self, texts: Texts) -> np.ndarray:
        """Return the calibrated probabilities of raw texts, as an array [pairs, labels] in `config.labels` order."""
        chunks = [self._predict_chunk(texts[start : start + CHUNK]) for start in range(0, len(texts), CHUNK)]
        return np.concatenate([np.empty((0, len(self.config.labels))), *chunks])

    def _predict_chunk(self, texts: Texts) -> np.ndarray:
        config = self.config
        preprocessings = {member.preprocessing for member in config.members.values()}
        preprocessed = {preprocessing: preprocessing.apply(texts) for preprocessing in preprocessings}
        by_member = {}
        for name, member in config.members.items():
            member_texts = preprocessed[member.preprocessing]
            by_checkpoint = [self._placement.predict(backend, member_texts) for backend in self._backends[name]]
            by_member[name] = np.mean(by_checkpoint, axis=0)
        scores = Ensemble(config.operator, tuple(config.picks)).scores(by_member)
        return np.exp(log_probabilities(config.operator, scores, config.temperature))
