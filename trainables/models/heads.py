"""A checkpoint's own classifier: which weights it is, what its outputs mean, and how it serves other labels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nlichain.trainables.data.labels import LATER_NAMES, is_unnamed, label_name, meaning_of

Match = Sequence[int | None]  # from `match_head`
HEAD_FIT_PAIRS = 512  # the largest number of training pairs that a merged output is fitted on
RIDGE = 0.001  # times the features' total variance


def output_layer(model: Any) -> str:
    """The name of the layer that gives the logits."""
    return [
        name
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and module.out_features == model.config.num_labels
    ][-1]


def head_prefixes(model: Any) -> tuple[str, ...]:
    """How the names of the head's weights begin. A pooler beside the body, as DeBERTa's, is not among them."""
    return output_layer(model).split(".")[0] + ".", "pre_classifier."  # DistilBERT keeps its head in two modules


def head_meanings(config: Any) -> tuple[str, ...]:
    """What each output means, or nothing where the config does not name one class for each."""
    names = [label_name(str(config.id2label.get(at, at))) for at in range(config.num_labels)]
    meanings = tuple(meaning_of(name, {}, LATER_NAMES) for name in names)
    unnamed = any(map(is_unnamed, names))
    classifies = getattr(config, "problem_type", None) in (None, "single_label_classification")
    return meanings if classifies and not unnamed and len(set(meanings)) == len(names) > 1 else ()


def merge(probabilities: np.ndarray, match: Match) -> np.ndarray:
    """From a head's outputs to the labels that they count as: summed, and renormalised where one is left out."""
    merged = np.stack([probabilities[:, outputs].sum(1) for outputs in _groups(match)], 1)
    if None not in match:
        return merged
    merged += np.finfo(merged.dtype).tiny  # the output that is left out may have had it all
    return merged / merged.sum(1, keepdims=True)


def _groups(match: Match) -> list[list[int]]:
    """Each label's outputs."""
    return [[at for at, own in enumerate(match) if own == label] for label in range(len(set(match) - {None}))]


@torch.no_grad()
def relabel(model: Any, match: Match, labels: Sequence[str], sample_logits: Callable[[], Tensor]) -> None:
    """Give `model` one output for each label: its own row, or one fitted to the log-sum-exp of several.

    `sample_logits` runs the model on some pairs, and is called only where a row must be fitted.
    """
    name = output_layer(model)
    layer = model.get_submodule(name)
    biased = layer.bias is not None
    old = torch.cat([layer.weight, layer.bias[:, None]], 1) if biased else layer.weight
    model.set_submodule(name, nn.Identity())  # so that the model's "logits" are what this layer reads
    new = torch.stack(
        [old[group[0]] if len(group) == 1 else _fit(old[group], sample_logits(), biased) for group in _groups(match)]
    )
    layer.weight, layer.out_features = nn.Parameter(new[:, : layer.in_features].clone()), len(labels)
    if biased:
        layer.bias = nn.Parameter(new[:, -1].clone())
    model.set_submodule(name, layer)
    model.config.id2label, model.config.label2id = dict(enumerate(labels)), {own: at for at, own in enumerate(labels)}
    model.num_labels = len(labels)


def _fit(rows: Tensor, features: Tensor, biased: bool) -> Tensor:
    """Ridge regression that shrinks towards the rows' mean, since there may be far fewer pairs than features."""
    inputs, own = features.cpu().double(), rows.cpu().double()
    penalty = RIDGE * inputs.var(0, correction=0).sum() + 1e-6
    if biased:
        inputs = nn.functional.pad(inputs, (0, 1), value=1.0)
    logits = inputs @ own.T
    missing = logits.logsumexp(1) - logits.mean(1)
    correction = inputs.T @ torch.linalg.solve(inputs @ inputs.T + penalty * torch.eye(len(inputs)), missing)
    return (own.mean(0) + correction).to(rows)
