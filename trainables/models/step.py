"""Choose between the padding-free step and the stock Transformers step.

The padding-free step reimplements each family's forward pass, so a new version of Transformers, or a GPU that lacks a
kernel, can make it wrong. It is therefore compared with the stock model before it is used.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from nlichain.trainables.common.threads import shared_by_threads
from nlichain.trainables.models.encoders import LABEL_SETTINGS, Model
from nlichain.trainables.models.memory import is_out_of_memory
from nlichain.trainables.models.packed.classifier import Packed
from nlichain.trainables.models.packed.families import is_packable
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import Tokens

# The largest number of tokens in each pair that is compared. They differ, so that the batch needs padding.
COMPARED_LENGTHS = (32, 16, 8)
# Whether the two steps agreed in this process, by the model's configuration without its labels, and the device.
_comparisons: dict[tuple[str, torch.device], bool] = {}


def choose_step(
    model: Model, step: str, sample: Tokens, train: Tokens | None, workers: int = 1
) -> tuple[Classifier, tuple[str, ...]]:
    """Wrap a model in the faster padding-free forward pass, if that is wanted and gives Transformers' own logits.

    Otherwise Transformers' own (stock) pass is used. A process compares the two once for each encoder and device. The
    comparison draws no random numbers, and leaves the model's weights, gradients and training mode as they were.

    Args:
        model: A Transformers classifier, already on its device.
        step: `tuned` for the padding-free step, or `stock`.
        sample: Pairs from the model's tokenizer. The steps are compared on shortened copies of the first three.
        train: The training pairs, or None if the model will only predict.
        workers: The number of data-parallel workers. If there are several, all must call this function, and all use
            the stock step if the comparison fails on any of them.

    Returns:
        The classifier, and the warnings for the user. There is a warning only if the comparison failed.
    """
    on_gpu = model.device.type != "cpu"
    if step == "stock" or not is_packable(model.config, on_gpu):
        return Classifier(model), ()
    settings = {name: value for name, value in model.config.to_dict().items() if name not in LABEL_SETTINGS}
    key = (json.dumps(settings, sort_keys=True, default=str), model.device)
    if key not in _comparisons:
        _comparisons[key] = agrees_with_stock(model, sample)
    failures = torch.tensor(float(not _comparisons[key]), device=model.device)
    if workers > 1:  # A worker that already knew its answer must take part too, or the others would wait forever.
        torch.distributed.all_reduce(failures)
    if not failures.item():
        return Packed(model, train), ()
    warning = (
        f"The faster padding-free step did not reproduce the logits of Transformers' own {model.config.model_type} "
        f"model on this {'GPU' if on_gpu else 'CPU'}, so the stock Transformers step was used instead. "
        "The results are valid, and only speed is affected."
    )
    return Classifier(model), (warning,)


@torch.no_grad()
def agrees_with_stock(model: Model, sample: Tokens) -> bool:
    """Return whether the padding-free forward pass gives Transformers' own fp32 logits on a few pairs of `sample`."""
    tokens = _shortened(sample)
    rows = np.arange(len(tokens))
    was_training = model.training
    model.eval()
    try:
        with torch.autocast(model.device.type, enabled=False):
            expected = Classifier(model).logits(tokens, rows)
            try:
                logits = Packed(model).logits(tokens, rows)
                # Weights that give NaN in both steps must not count against other models of the same configuration.
                return torch.allclose(logits, expected, atol=2e-3, rtol=1e-3, equal_nan=True)
            except Exception as error:  # The GPU lacks a kernel, or this Transformers builds the model differently.
                if is_out_of_memory(error):
                    raise
                return False
    finally:
        model.train(was_training)


def _shortened(sample: Tokens) -> Tokens:
    """Cut the middle out of the first pairs to reach `COMPARED_LENGTHS`, which keeps tokens of both segments."""
    pieces = [
        np.delete(np.arange(start, start + length), slice(limit // 2, -limit // 2))
        for start, length, limit in zip(sample.starts, sample.lengths, COMPARED_LENGTHS, strict=False)
    ]
    index = np.concatenate(pieces)
    lengths = np.array([len(piece) for piece in pieces])
    types = None if sample.types is None else sample.types[index]
    return Tokens(sample.ids[index], types, lengths, lengths.cumsum() - lengths, 0)


@shared_by_threads
@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Turn off cuDNN's attention kernel inside the block.

    cuDNN builds an execution plan for every new tensor shape, and nearly every batch has a new shape.
    """
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)
