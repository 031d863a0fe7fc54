"""The hypothesis-only baseline: the bag-of-words model, with every premise left empty."""

from collections.abc import Sequence

from nlichain.ensembling.candidates import bag_of_words
from nlichain.ensembling.candidates.kind import Backend, Files, Kind, Texts
from nlichain.trainables.common.metrics import Metric
from nlichain.trainables.data.preprocessing import Preprocessing

INVERSE_PENALTY = 0.5  # one side says little about the label, so it needs a stronger penalty than the pair does


def _without_premises(texts: Texts) -> Texts:
    return [("", hypothesis) for _, hypothesis in texts]


def _fit(texts: Texts, labels: Sequence[str], metric: Metric) -> Files:
    return bag_of_words.fit(_without_premises(texts), labels, metric, INVERSE_PENALTY)


def _load(files: Files, labels: Sequence[str], preprocessing: Preprocessing) -> Backend:
    predict = bag_of_words.load(files, labels, preprocessing)
    return lambda texts: predict(_without_premises(texts))


KIND = Kind("hypothesis_only", "h", "hypothesis alone", selectable=False, load=_load, fit=_fit, baseline=True)
