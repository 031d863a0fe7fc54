"""Many models: selecting an ensemble from their probabilities, and running an exported one."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

__all__ = ["predict_pairs", "select_ensemble"]


def select_ensemble(
    predictions: str | os.PathLike[str],
    *,
    metric: Literal["accuracy", "macro_f1"] = "accuracy",
    cv: bool = True,
    max_members: int | None = None,
    members: Sequence[str] = (),
    operator: Literal["sum", "product", "max"] | None = None,
) -> dict[str, Any]:
    """Select on a predictions folder. Returns `best_single`, `ensemble`, `verdict` and more, as in summary.json."""
    from nlichain.ensembling.selection.selector import Options, select_from
    from nlichain.trainables.common.paths import path_from

    folder = Path(path_from(predictions, "predictions"))
    return select_from(folder, Options(metric, cv, max_members, tuple(members), operator)).summary()


def predict_pairs(model: str | os.PathLike[str], pairs: Any) -> list[dict[str, float]]:
    """Each pair's probabilities by label, from the folder that `nlichain export` wrote.

    `pairs` holds (premise, hypothesis), or is a pandas DataFrame, a `datasets.Dataset` or a list of dicts.
    """
    from nlichain.trainables.common.environment import keep_private

    keep_private()
    from nlichain.ensembling.serving.export import read_export
    from nlichain.trainables.common.paths import path_from
    from nlichain.trainables.data.reading.columns import Layout
    from nlichain.trainables.data.reading.prediction_input import texts_of

    bundle = read_export(Path(path_from(model, "model")))
    texts = texts_of(pairs, bundle.config.layout(Layout()))
    from nlichain.ensembling.serving.predictor import Predictor  # torch, once the input is known to be right

    return [
        dict(zip(bundle.config.labels, row, strict=True)) for row in Predictor(bundle).probabilities(texts).tolist()
    ]
