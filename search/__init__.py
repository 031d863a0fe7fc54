"""The study, as typed functions. Each returns the study's summary, as in summary.json.

They raise InputError where the input is wrong, and RunError where the job could not finish.
"""

import os
from typing import Any

from nlichain.trainables.common.errors import InputError, RunError

__all__ = ["InputError", "RunError", "run_curve", "run_prompts", "run_study"]

_Location = str | os.PathLike[str]


def run_study(
    study: _Location, out: _Location, *, cache: _Location | None = None, address: str | None = None
) -> dict[str, Any]:
    """Search, select, score and report, as `nlichain run` does. Called again, it resumes or extends.

    `study` is a study file, or a file of labelled pairs.
    """
    from nlichain.search.commands.run import run
    from nlichain.search.tuning.progress import Progress

    return run(study, out, cache, address, Progress())


def run_curve(
    study: _Location, out: _Location, *, cache: _Location | None = None, address: str | None = None
) -> dict[str, Any]:
    """Fine-tune on each number of labels in `curve.sizes`, as `nlichain curve` does."""
    from nlichain.search.commands.curve import curve
    from nlichain.search.tuning.progress import Progress

    return curve(study, out, cache, address, Progress())


def run_prompts(study: _Location, out: _Location) -> dict[str, Any]:
    """Prompt the models under `prompting:`, as `nlichain prompt` does."""
    from nlichain.search.commands.prompt import prompt
    from nlichain.search.tuning.progress import Progress

    return prompt(study, out, Progress())
