"""Validates the options that are both flags of the command line and arguments of `fit`.

Each interface converts its own syntax and leaves the checks to this module. An error message names the option in
the form that the user wrote: as a flag, or as a keyword argument.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal, get_args

from nlichain.search.config.durations import parse_duration
from nlichain.search.config.presets import PresetName
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.metrics import Metric
from nlichain.trainables.data.folds import MAX_FOLDS
from nlichain.trainables.data.formats.sources import DataSource
from nlichain.trainables.data.reading.columns import ROLES, Layout
from nlichain.trainables.models.hub import is_hub_name

Interface = Literal["cli", "python"]
# Each argument of `fit`, with its flag and the study file's key for the same setting.
_FLAG_AND_KEY = {
    "test": ("--test", "target.test"),
    "intermediates": ("--intermediate", "intermediates"),
    "columns": ("--column", "target.columns"),
    "labels": ("--label", "target.labels"),
    "where": ("--where", "target.where"),
    "metric": ("--metric", "metric"),
    "preset": ("--preset", "preset"),
    "encoders": ("--encoder", "encoders"),
    "folds": ("--folds", "target.folds"),
    "time_limit": ("--time-limit", "time_limit"),
}


@dataclass(frozen=True)
class PairsOptions:
    """The options that a user can give together with labelled pairs, in place of a study file.

    None means that the option was not given. An invalid metric, preset or number of folds raises InputError.
    """

    test: DataSource | None = None
    intermediates: tuple[DataSource, ...] = ()
    layout: Layout = field(default_factory=Layout)
    metric: Metric | None = None
    preset: PresetName | None = None
    folds: int | None = None  # 0 asks for a hold-out dev split
    encoders: tuple[str, ...] = ()  # names on the hub, or folders
    interface: Interface = "cli"

    def __post_init__(self) -> None:
        for option, value, choices in (("metric", self.metric, Metric), ("preset", self.preset, PresetName)):
            if value not in (None, *get_args(choices)):
                problem = f"this {option} does not exist. Use one of {', '.join(get_args(choices))}"
                raise _invalid(option, value, self.interface, problem)
        if self.folds not in (None, 0, *range(2, MAX_FOLDS + 1)):
            problem = f"the number of folds should be from 2 to {MAX_FOLDS}, or 0 for a hold-out dev split"
            raise _invalid("folds", self.folds, self.interface, problem)
        for name in self.encoders:
            if not isinstance(name, str) or not name.strip():
                raise _invalid("encoders", name, self.interface, "give a checkpoint's folder, or its name on the hub")

    @property
    def located_encoders(self) -> list[str]:
        """The distinct encoders, with each folder as an absolute path, because the study file is in another folder."""
        names = (name.strip() for name in self.encoders)
        expanded = (os.path.expanduser(name) for name in names)  # noqa: PTH111 (Path.expanduser can raise)
        return list(dict.fromkeys(name if is_hub_name(name) else os.path.abspath(name) for name in expanded))  # noqa: PTH100

    @property
    def study_keys(self) -> dict[str, str]:
        """Map the name of each option that the user gave to the study file's key for the same setting."""
        values = {
            "test": self.test,
            "intermediates": self.intermediates,
            "columns": self.layout.columns,
            "labels": self.layout.labels,
            "where": self.layout.where,
            "metric": self.metric,
            "preset": self.preset,
            "encoders": self.encoders,
            "folds": self.folds is not None,
        }
        return {_name(option, self.interface): _FLAG_AND_KEY[option][1] for option, value in values.items() if value}

    def require_none(self, study_file: object) -> None:
        """Raise InputError if the user gave any option, because none applies to a study file such as `study_file`."""
        for option, key in self.study_keys.items():
            raise InputError(
                f"{option} applies only to a file of pairs, and {study_file} is a study file. "
                f"Set `{key}` in it instead."
            )


def require_known_roles(columns: Mapping[str, str], interface: Interface) -> None:
    """Raise InputError if a key of `columns` is not a column role, such as `premise` or `label`."""
    for role in columns:
        if role not in ROLES:
            raise InputError(
                f"{_name('columns', interface)}: '{role}' is not a column role. "
                f"Give the role first and the column's name second. The roles are {', '.join(ROLES)}."
            )


def time_limit_seconds(time_limit: object, interface: Interface) -> float | None:
    """Convert a time limit, given as text such as `20m` or as a timedelta, to seconds. None means no limit.

    Raises:
        InputError: The value is not a duration, or is not positive.
    """
    if time_limit is None:
        return None
    if isinstance(time_limit, timedelta):
        seconds = time_limit.total_seconds()
    else:
        try:
            seconds = parse_duration(str(time_limit).strip())
        except ValueError as error:
            raise _invalid("time_limit", time_limit, interface, str(error)) from None
    if seconds <= 0:
        raise _invalid("time_limit", time_limit, interface, "the time limit should be more than zero, such as 20m")
    return seconds


def _name(option: str, interface: Interface) -> str:
    return _FLAG_AND_KEY[option][0] if interface == "cli" else f"`{option}`"


def _invalid(option: str, value: object, interface: Interface, problem: str) -> InputError:
    as_written = f"{_name(option, interface)} {value}" if interface == "cli" else f"`{option}={value!r}`"
    return InputError(f"{as_written}: {problem}.")
