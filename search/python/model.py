"""What `nlichain.load` returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nlichain.ensembling.serving.export import Bundle
from nlichain.ensembling.serving.predictor import Predictor
from nlichain.search.python.arguments import layout_from
from nlichain.search.python.caller import warn
from nlichain.search.study.caches import downloads_for
from nlichain.trainables.data.formats.frames import is_pandas
from nlichain.trainables.data.formats.sources import as_part
from nlichain.trainables.data.reading.prediction_input import texts_by_row


class Model:
    """The selected ensemble, in memory."""

    def __init__(self, bundle: Bundle, location: str) -> None:
        self._predictor, self._location, self._downloads = Predictor(bundle), location, downloads_for(location)

    def __repr__(self) -> str:
        config = self._predictor.config
        return f"<nlichain model {self._location!r}: {', '.join(config.members)}; labels {', '.join(config.labels)}>"

    def predict(self, pairs: Any, *, columns: Mapping[str, str] | None = None) -> pd.DataFrame:
        """A row for each of `pairs`, on its index: the `label`, and each label's probability.

        `pairs` is a pandas DataFrame, a `datasets.Dataset`, a list of dicts or a file. `columns` is as in `fit`, and
        by default what the model was trained with. A row that lacks a text gets missing values, and a warning.
        """
        config = self._predictor.config
        layout = config.layout(layout_from(columns))
        is_empty = isinstance(pairs, list | tuple) and not pairs
        texts = [] if is_empty else texts_by_row(as_part(pairs, "pairs", self._downloads), layout)
        whole = [at for at, pair in enumerate(texts) if all(pair)]
        found = np.full((len(texts), len(config.labels)), np.nan)
        found[whole] = self._predictor.probabilities([texts[at] for at in whole])
        labels = [config.labels[row.argmax()] if all(pair) else None for pair, row in zip(texts, found, strict=True)]
        if lacking := len(texts) - len(whole):
            warn(f"{lacking:,} of {len(texts):,} rows lack a premise or a hypothesis, and get no prediction")
        frame = pd.DataFrame(found, pairs.index if is_pandas(pairs) else None, config.labels)
        frame.insert(0, "label", labels, allow_duplicates=True)
        return frame
