"""Many models: selecting an ensemble from their probabilities."""

from nlichain.ensembling.selection import select_ensemble

__all__ = ["select_ensemble"]
