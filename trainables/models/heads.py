"""Find a checkpoint's classification head, read its labels, and adapt it to another set of labels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nlichain.trainables.data.labels import OVERRIDABLE_SPELLINGS, is_unnamed, label_name, meaning_of
from nlichain.trainables.models.merging import Match, outputs_by_label

HEAD_FIT_PAIRS = 512  # the largest number of training pairs that a merged output is fitted on
RIDGE = 0.001  # the ridge penalty, as a fraction of the features' total variance


def output_layer(model: Any) -> str:
    """Return the name of the linear layer that computes the logits."""
    return [
        name
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and module.out_features == model.config.num_labels
    ][-1]


def head_prefixes(model: Any) -> tuple[str, ...]:
    """Return the prefixes of the names of the classification head's weights.

    A pooler outside the base model, such as DeBERTa's, does not count as part of the head.
    """
    return output_layer(model).split(".")[0] + ".", "pre_classifier."  # DistilBERT keeps its head in two modules.


def head_meanings(config: Any) -> tuple[str, ...]:
    """Return the standard label name, such as `entailment`, of each output of a checkpoint's head.

    The tuple is empty unless the config describes a single-label classifier that names a different class for each
    output. Placeholders such as `LABEL_0` do not count as names.
    """
    names = [label_name(str(config.id2label.get(index, index))) for index in range(config.num_labels)]
    meanings = tuple(meaning_of(name, {}, OVERRIDABLE_SPELLINGS) for name in names)
    unnamed = any(map(is_unnamed, names))
    single_label = getattr(config, "problem_type", None) in (None, "single_label_classification")
    return meanings if single_label and not unnamed and len(set(meanings)) == len(names) > 1 else ()


def label_settings(labels: Sequence[str]) -> dict[str, Any]:
    """Return the `id2label` and `label2id` entries of a Transformers config for these labels."""
    return {"id2label": dict(enumerate(labels)), "label2id": {label: index for index, label in enumerate(labels)}}


@torch.no_grad()
def relabel(model: Any, match: Match, labels: Sequence[str], sample_logits: Callable[[], Tensor]) -> None:
    """Change the model's output layer in place, so that it has one output for each of `labels`.

    A label that matches one old output keeps that output's weights. A label that matches several gets weights that are
    fitted to the log-sum-exp of their logits.

    Args:
        model: A Transformers classifier.
        match: For each old output, the index of its new label, or None to drop it.
        labels: The new labels.
        sample_logits: A function that runs `model` on some pairs and returns its logits. It is called only if weights
            must be fitted.
    """
    name = output_layer(model)
    layer = model.get_submodule(name)
    has_bias = layer.bias is not None
    old_rows = torch.cat([layer.weight, layer.bias[:, None]], 1) if has_bias else layer.weight
    model.set_submodule(name, nn.Identity())  # `sample_logits` now returns the features that the output layer reads.
    new_rows = torch.stack(
        [
            old_rows[outputs[0]] if len(outputs) == 1 else _fit_merged_row(old_rows[outputs], sample_logits(), has_bias)
            for outputs in outputs_by_label(match)
        ]
    )
    layer.weight = nn.Parameter(new_rows[:, : layer.in_features].clone())
    if has_bias:
        layer.bias = nn.Parameter(new_rows[:, -1].clone())
    layer.out_features = model.num_labels = len(labels)
    model.set_submodule(name, layer)
    model.config.update(label_settings(labels))


def _fit_merged_row(rows: Tensor, features: Tensor, has_bias: bool) -> Tensor:
    """Fit one row of weights whose logit approximates the log-sum-exp of the logits of several rows.

    This is ridge regression that shrinks towards the mean of `rows`, since there may be far fewer pairs than features.
    `rows` is [outputs, features], with the bias as one more column if `has_bias`. `features` is [pairs, features].
    """
    inputs = features.cpu().double()
    weights = rows.cpu().double()
    penalty = RIDGE * inputs.var(0, correction=0).sum() + 1e-6
    if has_bias:
        inputs = nn.functional.pad(inputs, (0, 1), value=1.0)
    logits = inputs @ weights.T
    residual = logits.logsumexp(1) - logits.mean(1)
    correction = inputs.T @ torch.linalg.solve(inputs @ inputs.T + penalty * torch.eye(len(inputs)), residual)
    return (weights.mean(0) + correction).to(rows)
