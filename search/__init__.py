"""The public functions that run a study: they search, select, score and report.

They report warnings through Python's `warnings` module.
"""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from nlichain.trainables.common.environment import library_settings as _library_settings
from nlichain.trainables.common.errors import InputError, RunError
from nlichain.trainables.common.paths import path_from as _path_from

if TYPE_CHECKING:
    from nlichain.search.python.model import Model

__all__ = ["InputError", "RunError", "fit", "load", "run_curve", "run_prompts", "run_study"]

_Location = str | os.PathLike[str]
_Study = _Location | Mapping[str, Any]


def _out_and_cache(out: object, cache: object) -> tuple[str, str | None]:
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
    encoders: _Location | Sequence[_Location] = (),
    time_limit: str | timedelta | None = None,
    cache: _Location | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Split labelled pairs, fine-tune models on them, and select and score an ensemble, as `nlichain run FILE` does.

    Call it again with the same `out` to resume or extend the study. With added or corrected pairs, that makes a new
    revision, in which every earlier pair keeps its split. The text of the pairs is never stored.

    Args:
        pairs: The labelled pairs, with a premise, a hypothesis and a label in each row. Give a pandas DataFrame, a
            `datasets.Dataset`, a list of dicts, a file's path, or an https:// or hf:// address.
        out: The study folder, or an s3:// prefix. It receives the models, the report and summary.json.
        test: The test pairs, in any form that `pairs` accepts. By default, 20% of `pairs` is held out.
        intermediates: One dataset or a list of datasets, each in any form that `pairs` accepts. For each one, the
            search also tries fine-tuning on it before fine-tuning on `pairs`.
        columns: The column to use for each role, such as `{"premise": "note", "group": "mrn"}`. The roles are
            premise, hypothesis, label, id, group and annotator. Common column names are recognised without it.
        labels: What each label in the data means, such as `{0: "entailment"}`. Numeric labels need it, unless the
            data names its classes.
        where: The rows of `pairs` to use, such as `{"split": "train"}`. A value can be a list of accepted values.
        metric: The metric that the search and the selection maximise. The default is "accuracy". Use "macro_f1"
            if the labels are imbalanced.
        folds: The number of cross-validation folds, from 2 to 20, or 0 to hold out one dev split instead. By default,
            up to 1,000 pairs outside the test split get five or three folds, as the time allows.
        preset: The time to plan for without `time_limit`: 5 minutes for "fast", 15 for "balanced", which is the
            default, and 2 hours for "best".
        encoders: One checkpoint or a list of checkpoints to start from, each a folder or a name on the Hugging Face
            Hub. By default, the most accurate NLI checkpoint that fits the time and the memory is used.
        time_limit: The time for the whole call, such as "20m". The encoder and the trials are chosen to fit. The call
            exceeds the limit if it would otherwise have no model. Waiting for another thread's study does not count.
        cache: A folder in which several studies share trained stages, or one that `nlichain fetch` has filled.
            The default is `out`.
        address: The address of a running Ray cluster: "auto" or "HOST:PORT". By default, the call uses the Ray that
            your program has started, or starts one on this machine.

    Returns:
        The contents of summary.json. For example, `summary["ensemble"]["test_accuracy"]` is the test accuracy.

    Raises:
        InputError: An argument or the data is invalid, or `out` holds a different study.
        RunError: The study could not finish, for example because every trial failed or the disk is full.
    """
    from nlichain.search.python.caller import study_call

    out, cache = _out_and_cache(out, cache)
    with study_call(in_logs=True) as progress:
        from nlichain.search.commands.run import run
        from nlichain.search.config.options import PairsOptions, time_limit_seconds
        from nlichain.search.python.arguments import encoders_from, intermediates_from, layout_from
        from nlichain.search.study.remembered import downloads_for
        from nlichain.trainables.data.formats.sources import as_data_source

        downloads = downloads_for(out, cache)
        options = PairsOptions(
            test=None if test is None else as_data_source(test, "test", downloads),
            intermediates=intermediates_from(intermediates, downloads),
            layout=layout_from(columns, labels, where),
            metric=metric,
            preset=preset,
            folds=folds,
            encoders=encoders_from(encoders),
            interface="python",
        )
        source = as_data_source(pairs, "pairs", downloads)
        seconds = time_limit_seconds(time_limit, "python")
        return run(source, out, cache, address, progress, None, options, seconds)


@_library_settings()
def load(model: _Location, *, device: str = "auto") -> "Model":
    """Load the selected ensemble of a study, or an exported model, for prediction.

    Args:
        model: The `out` folder of a finished study, or the folder that `nlichain export` wrote.
        device: "auto", "cpu", "cuda" or "cuda:N". "auto" is the GPU if torch can use it, and otherwise the CPU.

    Returns:
        The model. Its `predict` method labels new pairs, and `evaluate` scores it on labelled ones.

    Raises:
        InputError: The folder is neither a study nor an export, has no selection yet, or has damaged files.
            Or `device` is invalid, or cannot be used.
        RunError: The study's storage could not be read, for example because S3 credentials have expired.
    """
    from nlichain.search.commands.predict import open_bundle
    from nlichain.search.python.caller import warn
    from nlichain.trainables.models.device import checked_device

    device = checked_device(device, "`device`")
    location = _path_from(model, "model")
    bundle = open_bundle(location, warn)
    # This import loads torch, which is slow, so it comes after the folder has been checked.
    from nlichain.search.python.model import Model

    return Model(bundle, location, device)


def run_study(
    study: _Study, out: _Location, *, cache: _Location | None = None, address: str | None = None
) -> dict[str, Any]:
    """Run a study's search, select and score an ensemble, and write the report, as `nlichain run` does.

    Call it again with the same `out` to resume or extend the study.

    Args:
        study: The path of a study file, or a dict with the keys that docs/study.md lists. In a dict, paths are
            relative to the working directory, and a DataFrame, a `datasets.Dataset` or a list of dicts can replace
            any data file. Labelled pairs are accepted too, and get the defaults of `fit`.
        out: The study folder, or an s3:// prefix. It receives the models, the report and summary.json.
        cache: A folder in which several studies share trained stages, or one that `nlichain fetch` has filled.
            The default is `out`.
        address: The address of a running Ray cluster: "auto" or "HOST:PORT". By default, the call uses the Ray that
            your program has started, or starts one on this machine.

    Returns:
        The contents of summary.json, with the `trials`, the `best_single` model, the `ensemble` and the `verdict`.

    Raises:
        InputError: The study or its data is invalid, or `out` holds a different study.
        RunError: The study could not finish, for example because every trial failed or the disk is full.
    """
    from nlichain.search.python.caller import study_call

    out, cache = _out_and_cache(out, cache)
    with study_call() as progress:
        from nlichain.search.commands.run import run

        return run(study, out, cache, address, progress)


def run_curve(
    study: _Study, out: _Location, *, cache: _Location | None = None, address: str | None = None
) -> dict[str, Any]:
    """Measure a learning curve by fine-tuning on each training-set size in `curve.sizes`, as `nlichain curve` does.

    Call it again with the same `out` to resume or extend the curve.

    Args:
        study: The path of a study file, or a dict of its keys, as for `run_study`.
        out: The study folder, or an s3:// prefix. Use the folder of `run_study` to get one report for both.
        cache: A folder in which several studies share trained stages, or one that `nlichain fetch` has filled.
            The default is `out`.
        address: The address of a running Ray cluster: "auto" or "HOST:PORT". By default, the call uses the Ray that
            your program has started, or starts one on this machine.

    Returns:
        The contents of summary.json. Its `curve` list has the scores of each encoder, chain and training-set size.

    Raises:
        InputError: The study or its data is invalid, or `out` holds a different study.
        RunError: The training could not finish.
    """
    from nlichain.search.python.caller import study_call

    out, cache = _out_and_cache(out, cache)
    with study_call() as progress:
        from nlichain.search.commands.curve import curve

        return curve(study, out, cache, address, progress)


def run_prompts(
    study: _Study, out: _Location, *, cache: _Location | None = None, device: str = "auto"
) -> dict[str, Any]:
    """Score the language models under the study's `prompting` key on the target data, as `nlichain prompt` does.

    A model that has an `endpoint` is sent the text of your pairs. Replies are stored, so a second call with the same
    `out` sends only the prompts that have no reply yet.

    Args:
        study: The path of a study file, or a dict of its keys, as for `run_study`. It must have the key `prompting`.
        out: The study folder, or an s3:// prefix. Use the folder of `run_study` to get one report for both.
        cache: A folder that `nlichain fetch` has filled with models and data. The default is `out`.
        device: Where the models without an `endpoint` run, as for `load`.

    Returns:
        The contents of summary.json. Its `prompting` list has the scores and the cost of each model and prompt setting.

    Raises:
        InputError: The study, its data, its prompt template or `device` is invalid, or `out` holds a different study.
        RunError: The prompting could not finish, for example because an endpoint stopped answering.
    """
    from nlichain.search.python.caller import study_call

    out, cache = _out_and_cache(out, cache)
    with study_call() as progress:
        from nlichain.search.commands.prompt import prompt
        from nlichain.trainables.models.device import checked_device

        return prompt(study, out, cache, progress, checked_device(device, "`device`"))
