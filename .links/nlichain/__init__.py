"""Which encoder, through which chain of tasks, combined how, is best? Is the gain real?

Importing this loads neither torch nor Ray: each function does that when it needs them.
"""

from nlichain.ensembling import predict_pairs, select_ensemble
from nlichain.search import InputError, RunError, fit, load, run_curve, run_prompts, run_study

__version__ = "0.1.0"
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
