"""The entry point of an export that was logged to MLflow. Logged models name this module, so it keeps its name."""

from pathlib import Path
from typing import Any

from nlichain.ensembling.serving.export import read_export
from nlichain.ensembling.serving.predictor import Predictor


class MlflowModel:
    """A wrapper that gives an exported ensemble MLflow's `pyfunc` interface."""

    def __init__(self, folder: Path) -> None:
        self._predictor = Predictor(read_export(folder, write_upgrade=False))  # the code logged with it reads it too

    def predict(self, frame: Any) -> Any:
        """Predict a data frame of `premise` and `hypothesis`. Return one of `label` and each label's probability."""
        config = self._predictor.config
        probabilities = self._predictor.probabilities(list(zip(frame["premise"], frame["hypothesis"], strict=True)))
        result = type(frame)(probabilities, index=frame.index, columns=config.label_names)
        result.insert(0, "label", config.most_probable(probabilities), allow_duplicates=True)
        return result


def _load_pyfunc(path: str) -> MlflowModel:
    """Load the export at `path`. MLflow calls this function by its name."""
    return MlflowModel(Path(path))
