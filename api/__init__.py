"""Find the best encoder, chain of intermediate tasks and ensemble for a set of labelled sentence pairs.

`fit` trains a model on labelled pairs, and `load` opens the result for prediction. docs/python.md describes the rest.
Importing this package loads neither torch nor Ray. Each function imports them when it needs them.
"""

from nlichain.ensembling import predict_pairs, select_ensemble
from nlichain.search import InputError, RunError, fit, load, run_curve, run_prompts, run_study

__version__ = "0.2.0"
__all__ = [
    "InputError",
    "RunError",
    "fit",
    "load",
    "predict_pairs",
    "run_curve",
    "run_prompts",
    "run_study",
    "select_ensemble",
]
