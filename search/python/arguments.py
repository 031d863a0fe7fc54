"""The arguments of `fit`, checked as the command line checks its flags."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, get_args

from nlichain.search.config.draft import PairsOptions
from nlichain.search.config.presets import PresetName
from nlichain.search.config.values import seconds_in
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.metrics import Metric
from nlichain.trainables.data.folds import MOST_FOLDS
from nlichain.trainables.data.formats.cells import scalar
from nlichain.trainables.data.formats.frames import is_frame, plain_cell
from nlichain.trainables.data.formats.sources import as_part
from nlichain.trainables.data.reading.columns import ROLES, Layout

_EXAMPLES = {"columns": {"premise": "note"}, "labels": {0: "entailment"}, "where": {"split": "train"}}


def layout_from(columns: object = None, labels: object = None, where: object = None) -> Layout:
    def items(name: str, given: object) -> list[tuple[str, Any]]:
        if not isinstance(given, Mapping | None):
            raise InputError(f"`{name}` should be a dict, such as {_EXAMPLES[name]}.")
        return [(scalar(key), value) for key, value in (given or {}).items()]

    def several(value: object) -> list[str]:
        values = value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
        return list(dict.fromkeys(scalar(plain_cell(each)) for each in values))

    roles = {role: str(name) for role, name in items("columns", columns)}
    if unknown := set(roles) - set(ROLES):
        raise InputError(f"`columns`: '{min(unknown)}' is no role. Its keys are {', '.join(ROLES)}.")
    meanings = {name: scalar(meaning) for name, meaning in items("labels", labels)}
    return Layout(roles, meanings, where={column: several(value) for column, value in items("where", where)})


def pairs_options(
    test: object, intermediates: Any, layout: Layout, metric: Any, preset: Any, folds: Any, downloads: Downloads
) -> PairsOptions:
    for name, given, known in (("metric", metric, get_args(Metric)), ("preset", preset, get_args(PresetName))):
        if given not in (None, *known):
            raise InputError(f"`{name}`: {given!r} should be one of {', '.join(known)}.")
    if folds not in (None, 0, *range(2, MOST_FOLDS + 1)):
        raise InputError(f"`folds`: {folds!r} should be from 2 to {MOST_FOLDS}, or 0 for a hold-out.")
    if type(intermediates) is dict:
        raise InputError("`intermediates` should be a list of sets. To name them, give `run_study` a dict.")
    several = isinstance(intermediates, list | tuple) and not is_frame(intermediates)
    sets = [
        as_part(each, f"intermediate-{at}", downloads)
        for at, each in enumerate(intermediates if several else [intermediates], 1)
        if each is not None
    ]
    own = None if test is None else as_part(test, "test", downloads)
    return PairsOptions(own, tuple(dict.fromkeys(sets)), layout, metric, preset, folds and int(folds))


def seconds_from(time_limit: object) -> float | None:
    if time_limit is None:
        return None
    try:
        seconds = (
            time_limit.total_seconds() if isinstance(time_limit, timedelta) else seconds_in(str(time_limit).strip())
        )
    except ValueError as error:
        raise InputError(f"`time_limit`: {time_limit!r} {error}.") from None
    if seconds <= 0:
        raise InputError(f"`time_limit`: {time_limit!r} should be more than zero, such as '20m'.")
    return seconds
