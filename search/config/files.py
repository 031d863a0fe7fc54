"""Defines the forms in which a study file can name a dataset.

A dataset is a path or an address, a list of them, or a `{file, where, sha256}` section that also filters rows.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    PlainSerializer,
    PlainValidator,
    Tag,
    ValidationInfo,
    model_validator,
)

from nlichain.search.config.values import Listed, Section, Several, relative_to_study
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.data.formats.locations import IN_MEMORY, Frame
from nlichain.trainables.data.formats.remote import Remote, is_address
from nlichain.trainables.data.formats.sources import DataSource, listed


def _data_source(value: Any, info: ValidationInfo) -> DataSource:
    """Convert the text of a path or an address into a local path, a remote file or an in-memory table.

    The validation context supplies the study's `folder`, its `downloads`, and its in-memory `frames` by name.
    """
    if not isinstance(value, str | Path):
        raise ValueError("the value should be a file's path or address")
    text = str(value)
    context = info.context or {}
    if text.startswith(IN_MEMORY):
        name = text.removeprefix(IN_MEMORY)
        return context.get("frames", {}).get(name) or Frame(name)
    if is_address(text):
        return Remote(text.strip(), context.get("downloads") or Downloads.of())
    return relative_to_study(text, info)


def _data_source_or_fraction(value: Any, info: ValidationInfo) -> DataSource | float:
    """Read a value such as `0.2`, `0,2` or `20%` as a fraction, and any other value as a path or an address."""
    if not isinstance(value, str | float | Path):
        raise ValueError("the value should be a file, or a fraction of the training pairs such as 0.2")
    text = str(value).replace(",", ".")
    try:
        fraction = float(text.rstrip("% ")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return _data_source(value, info)
    if not 0 < fraction < 1:
        raise ValueError("a fraction of the training pairs should be between 0 and 1, such as 0.2")
    return fraction


def _serialise(value: DataSource | float) -> str | float:
    if isinstance(value, Remote | Frame):
        return value.address
    return value if isinstance(value, float) else str(value)


def _checksum(text: str) -> str:
    text = text.lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", text):
        raise ValueError("the value should be the 64 characters that `sha256sum FILE` prints")
    return text


def _union_tag(value: Any) -> str:
    """Return the tag of the form in which a dataset is written, so that pydantic reports errors for that form only."""
    if isinstance(value, dict | Rows):
        return "<rows>"
    return "<list>" if isinstance(value, list) else "<one>"


def with_checksums(parts: list[DataSource], checksums: list[str]) -> list[DataSource]:
    """Attach each SHA-256 checksum to the remote file at the same position, and return the files.

    Raises:
        ValueError: A file is not remote or already has a checksum, or the two lists differ in length.
    """
    if not checksums:
        return parts
    if not all(isinstance(part, Remote) for part in parts):
        raise ValueError("`sha256` applies only to an https:// or hf:// address. Remove it")
    if any(isinstance(part, Remote) and part.sha256 for part in parts):
        raise ValueError("`sha256` is set twice, next to `file` and next to `train`. Remove one of them")
    if len(parts) != len(checksums):
        raise ValueError(
            f"`sha256` has {len(checksums)} values for {len(parts)} addresses. "
            "Give one value for each address, in the same order"
        )
    return [
        replace(part, sha256=checksum)
        for part, checksum in zip(parts, checksums, strict=True)
        if isinstance(part, Remote)
    ]


Where = dict[str, Several[str]]
One = Annotated[DataSource, PlainValidator(_data_source), PlainSerializer(_serialise)]
Checksums = Annotated[
    list[Annotated[str, AfterValidator(_checksum)]], Listed, Field(exclude_if=lambda checksums: not checksums)
]


class Rows(Section):
    """The section that names a dataset's files, with an optional row filter and optional checksums."""

    file: Several[One]
    where: Where = {}
    sha256: Checksums = []

    @model_validator(mode="after")
    def _check_checksums(self) -> Self:
        with_checksums(self.file, self.sha256)
        return self


_Shards = Annotated[list[One], Field(min_length=1), Tag("<list>")]
_Rows = Annotated[Rows, Tag("<rows>")]
_OneOrFraction = Annotated[DataSource | float, PlainValidator(_data_source_or_fraction), PlainSerializer(_serialise)]
Data = Annotated[Annotated[One, Tag("<one>")] | _Shards | _Rows, Discriminator(_union_tag)]
Split = Annotated[Annotated[_OneOrFraction, Tag("<one>")] | _Shards | _Rows, Discriminator(_union_tag)]


def paths_of(split: Split | None) -> list[DataSource]:
    """Return the files of a split. The list is empty if the split is absent or is a fraction of the training pairs."""
    if split is None or isinstance(split, float):
        return []
    return with_checksums(split.file, split.sha256) if isinstance(split, Rows) else listed(split)


def where_of(split: Split | None) -> Where:
    """Return a split's row filter, which maps a column to its accepted values. It is empty if there is no filter."""
    return split.where if isinstance(split, Rows) else {}
