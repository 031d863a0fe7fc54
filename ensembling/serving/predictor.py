"""Predicts with an ensemble. It imports nothing of training, and needs neither Ray nor the hub."""

import numpy as np

from nlichain.ensembling.candidates.kind import Backend, Texts
from nlichain.ensembling.candidates.kinds import KINDS
from nlichain.ensembling.selection.operators import Ensemble, log_probabilities
from nlichain.ensembling.serving.export import Bundle

CHUNK = 4096  # pairs that are predicted at a time


class Predictor:
    """Loads all models of an ensemble into memory, and predicts label probabilities with them."""

    def __init__(self, bundle: Bundle) -> None:
        self.config = config = bundle.config
        self._backends: dict[str, list[Backend]] = {}  # by member, one for each of its checkpoints
        for name, member in config.members.items():
            load = KINDS[member.kind].load
            assert load is not None, "only a kind that can be loaded is exported"
            self._backends[name] = [
                load(bundle.files(checkpoint), config.meanings, member.preprocessing)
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
        by_member = {
            name: np.mean([backend(preprocessed[member.preprocessing]) for backend in self._backends[name]], axis=0)
            for name, member in config.members.items()
        }
        scores = Ensemble(config.operator, tuple(config.picks)).scores(by_member)
        return np.exp(log_probabilities(config.operator, scores, config.temperature))
