"""The study, as typed functions. Those that train or prompt return the study's summary, as in summary.json.

They raise InputError where the input is wrong, and RunError where the job could not finish. Warnings are Python's.
"""

import os
from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from nlichain.trainables.common.errors import InputError, RunError
from nlichain.trainables.common.paths import path_from as _path_from

if TYPE_CHECKING:
    from nlichain.search.python.model import Model

__all__ = ["InputError", "RunError", "fit", "load", "run_curve", "run_prompts", "run_study"]

_Location = str | os.PathLike[str]
_Study = _Location | Mapping[str, Any]


def _folders(out: object, cache: object) -> tuple[str, str | None]:
    return _path_from(out, "out"), None if cache is None else _path_from(cache, "cache")


def fit(
    pairs: Any,
    out: _Location,
    *,
    test: Any = None,
    intermediates: Any = (),
    columns: Mapping[str, str] | None = None,
    labels: Mapping[Any, str] | None = None,
    where: Mapping[str, Any] | None = None,
    metric: Literal["accuracy", "macro_f1"] | None = None,
    folds: int | None = None,
    preset: Literal["fast", "balanced", "best"] | None = None,
    time_limit: str | timedelta | None = None,
    cache: _Location | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """From labelled pairs to a model in the folder `out`, as `nlichain run FILE` with the flags of these names.

    `pairs`, `test` and each of `intermediates` is a pandas DataFrame, a `datasets.Dataset`, a list of dicts, a file or
    an address. Their text is never stored. Called again, it resumes or extends.
    """
    from nlichain.search.commands.run import run
    from nlichain.search.python.arguments import layout_from, pairs_options, seconds_from
    from nlichain.search.python.caller import progress_here
    from nlichain.search.study.caches import downloads_for
    from nlichain.trainables.data.formats.sources import as_part

    out, cache = _folders(out, cache)
    layout, downloads = layout_from(columns, labels, where), downloads_for(out, cache)
    options = pairs_options(test, intermediates, layout, metric, preset, folds, downloads)
    source, limit = as_part(pairs, "pairs", downloads), seconds_from(time_limit)
    return run(source, out, cache, address, progress_here(in_logs=True), None, options, limit)


def load(model: _Location) -> "Model":
    """The selected ensemble of a study folder, or an export, ready to `predict`."""
    from nlichain.search.commands.predict import open_bundle

    bundle = open_bundle(location := _path_from(model, "model"))
    from nlichain.search.python.model import Model

    return Model(bundle, location)


def run_study(
    study: _Study, out: _Location, *, cache: _Location | None = None, address: str | None = None
) -> dict[str, Any]:
    """Search, select, score and report, as `nlichain run` does. Called again, it resumes or extends.

    `study` is a study file, a dict of its keys, or labelled pairs. In a dict, a frame may stand for any data file.
    """
    from nlichain.search.commands.run import run
    from nlichain.search.python.caller import progress_here

    return run(study, *_folders(out, cache), address, progress_here())


def run_curve(
    study: _Study, out: _Location, *, cache: _Location | None = None, address: str | None = None
) -> dict[str, Any]:
    """Fine-tune on each number of labels in `curve.sizes`, as `nlichain curve` does."""
    from nlichain.search.commands.curve import curve
    from nlichain.search.python.caller import progress_here

    return curve(study, *_folders(out, cache), address, progress_here())


def run_prompts(study: _Study, out: _Location, *, cache: _Location | None = None) -> dict[str, Any]:
    """Prompt the models under `prompting:`, as `nlichain prompt` does."""
    from nlichain.search.commands.prompt import prompt
    from nlichain.search.python.caller import progress_here

    return prompt(study, *_folders(out, cache), progress_here())
