"""Defines the value types and the base class that the study file's schema is built from."""

import os
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from nlichain.search.config.durations import parse_duration

T = TypeVar("T")


def relative_to_study(path: str | Path, info: ValidationInfo) -> Path:
    """Resolve a path relative to the study file's folder, after expanding a leading `~`."""
    folder = (info.context or {}).get("folder", Path())
    return folder / os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser raises for an unknown ~user)


def distinct(values: list[T]) -> list[T]:
    """Return `values` unchanged, or raise ValueError if a value occurs more than once."""
    if any(value in values[:index] for index, value in enumerate(values)):
        raise ValueError("the list has the same value twice. Remove the duplicate")
    return values


def as_named(value: Any) -> Any:
    """Expand a plain string to `{"name": string}`, so that a model can be given by its name alone."""
    return {"name": value} if isinstance(value, str) else value


# `Listed` accepts a single value in place of a list, and `Lower` makes a word case-insensitive.
Listed = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Several = Annotated[list[T], Listed, Field(min_length=1), AfterValidator(distinct)]  # one or more distinct values
Count = Annotated[int, Field(ge=1, le=100_000)]
Size = Annotated[int, Field(ge=1)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Duration = Annotated[Rate, BeforeValidator(lambda value: parse_duration(value) if isinstance(value, str) else value)]
File = Annotated[Path, AfterValidator(relative_to_study)]


class Section(BaseModel):
    """The base class of every section of a study file. A section is immutable and rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)


class ModelName(Section):
    """The base class of the sections that name a model."""

    name: Annotated[str, Field(min_length=1)]
