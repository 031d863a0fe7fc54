"""Converts a head's probabilities to those of another set of labels. It needs no torch."""

from collections.abc import Sequence

import numpy as np

# For each output of a head, the index of the label that it counts as, or None if it is dropped. See `match_head`.
Match = Sequence[int | None]


def merge(probabilities: np.ndarray, match: Match) -> np.ndarray:
    """Convert probabilities of shape [pairs, head outputs] to probabilities of shape [pairs, labels].

    Outputs that `match` assigns to the same label are summed. If it drops an output, the rest are renormalised.

    `match` gives each output's label index, or None to drop that output.
    """
    merged = np.stack([probabilities[:, outputs].sum(1) for outputs in outputs_by_label(match)], 1)
    if None not in match:
        return merged
    merged += np.finfo(merged.dtype).tiny  # The sum would be zero if the dropped output had all the probability.
    return merged / merged.sum(1, keepdims=True)


def outputs_by_label(match: Match) -> list[list[int]]:
    """Return, for each label, the indices of the outputs that count as it."""
    labels = range(len(set(match) - {None}))
    return [[output for output, matched in enumerate(match) if matched == label] for label in labels]
