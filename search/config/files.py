"""How a study names a set: a path or an address, a list of shards, or either with the rows to pick."""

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

from nlichain.search.config.values import Listed, Section, Several, beside_study
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.data.formats.locations import IN_MEMORY, Frame
from nlichain.trainables.data.formats.remote import Remote, is_address
from nlichain.trainables.data.formats.sources import DataSource, listed


def _part(value: Any, info: ValidationInfo) -> DataSource:
    """The context has the study's `folder`, its `downloads`, and its `frames` by name."""
    if not isinstance(value, str | Path):
        raise ValueError("should be a file's path or address")
    text, context = str(value), info.context or {}
    if text.startswith(IN_MEMORY):
        return context.get("frames", {}).get(name := text.removeprefix(IN_MEMORY)) or Frame(name)
    if is_address(text):
        return Remote(text.strip(), context.get("downloads") or Downloads.of())
    return beside_study(text, info)


def _part_or_fraction(value: Any, info: ValidationInfo) -> DataSource | float:
    if not isinstance(value, str | float | Path):
        raise ValueError("should be a file, or a fraction of train such as 0.2")
    text = str(value).replace(",", ".")
    try:
        share = float(text.rstrip("% ")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return _part(value, info)
    if not 0 < share < 1:
        raise ValueError("a fraction of train should lie between 0 and 1, such as 0.2")
    return share


def _stored(value: DataSource | float) -> str | float:
    return value.address if isinstance(value, Remote | Frame) else value if isinstance(value, float) else str(value)


def _checksum(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", text := text.lower().removeprefix("sha256:")):
        raise ValueError("should be the 64 characters that `sha256sum FILE` prints")
    return text


def _form(given: Any) -> str:
    return "<rows>" if isinstance(given, dict | Rows) else "<list>" if isinstance(given, list) else "<one>"


def with_checksums(parts: list[DataSource], checksums: list[str]) -> list[DataSource]:
    """Raises ValueError where they do not pair up."""
    if not checksums:
        return parts
    if not all(isinstance(part, Remote) for part in parts):
        raise ValueError("`sha256` goes with an https:// or hf:// address. Remove it")
    if any(isinstance(part, Remote) and part.sha256 for part in parts):
        raise ValueError("`sha256` stands both beside `file` and beside `train`. Keep one")
    if len(parts) != len(checksums):
        raise ValueError(f"`sha256` needs a value for each address, in their order: {len(parts)}, not {len(checksums)}")
    pairs = zip(parts, checksums, strict=True)
    return [replace(part, sha256=checksum) for part, checksum in pairs if isinstance(part, Remote)]


Where = dict[str, Several[str]]
One = Annotated[DataSource, PlainValidator(_part), PlainSerializer(_stored)]
Checksums = Annotated[
    list[Annotated[str, AfterValidator(_checksum)]], Listed, Field(exclude_if=lambda given: not given)
]


class Rows(Section):
    file: Several[One]
    where: Where = {}
    sha256: Checksums = []

    @model_validator(mode="after")
    def _pair_up(self) -> Self:
        with_checksums(self.file, self.sha256)
        return self


_Shards = Annotated[list[One], Field(min_length=1), Tag("<list>")]
_Rows = Annotated[Rows, Tag("<rows>")]
_OneOrShare = Annotated[DataSource | float, PlainValidator(_part_or_fraction), PlainSerializer(_stored)]
Data = Annotated[Annotated[One, Tag("<one>")] | _Shards | _Rows, Discriminator(_form)]
Split = Annotated[Annotated[_OneOrShare, Tag("<one>")] | _Shards | _Rows, Discriminator(_form)]


def paths_of(split: Split | None) -> list[DataSource]:
    """None for a fraction."""
    if split is None or isinstance(split, float):
        return []
    return with_checksums(split.file, split.sha256) if isinstance(split, Rows) else listed(split)


def where_of(split: Split | None) -> Where:
    return split.where if isinstance(split, Rows) else {}
