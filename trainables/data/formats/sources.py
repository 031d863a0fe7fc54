"""The files of one set: a file, a pattern, a folder from `save_to_disk`, an address, a frame, or a list of those."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.paths import path_from
from nlichain.trainables.data.formats.frames import is_frame, not_a_frame
from nlichain.trainables.data.formats.locations import Frame, Place
from nlichain.trainables.data.formats.remote import Remote, is_address
from nlichain.trainables.data.formats.text_files import read_text, readable

DataSource = Path | Remote | Frame
Paths = DataSource | Sequence[DataSource]
_STATE, _SPLITS = "state.json", "dataset_dict.json"


def as_part(value: object, name: str, downloads: Downloads) -> DataSource:
    """What the user gave as the argument `name`, where a data file may stand."""
    if is_frame(value):
        return Frame(name, value)
    if not isinstance(value, str | os.PathLike):
        raise not_a_frame(value, name)
    try:
        return Remote(text.strip(), downloads) if is_address(text := path_from(value, name)) else Path(text)
    except ValueError as error:
        raise InputError(f"{name}: {error}.") from None


def written(part: DataSource) -> str:
    """As a study file names it."""
    return str(part.absolute()) if isinstance(part, Path) else part.address


def listed(paths: Paths) -> list[DataSource]:
    return list(paths) if isinstance(paths, Sequence) else [paths]


def described(paths: Paths) -> str:
    first, *others = listed(paths)
    return f"{first} and {len(others)} more" if others else str(first)


def is_saved_set(path: Path) -> bool:
    return os.path.isfile(path / _STATE) and any(path.glob("*.arrow"))  # noqa: PTH113 (Path raises on a long name)


def saved_splits(folder: Path) -> list[Path]:
    """The sets of a saved `DatasetDict`. None for any other path."""
    if not os.path.isfile(folder / _SPLITS):  # noqa: PTH113
        return []
    return [folder / str(name) for name in _entries(folder / _SPLITS, "splits")]


def shards(paths: Paths) -> list[Place]:
    """In the order given; a pattern's matches in the order of their names and numbers. An address is downloaded."""
    found: list[Place] = []
    for path in listed(paths):
        if isinstance(path, Path):
            with readable(path):
                found += [file for match in _matches(path) for file in _inside(match)]
        else:
            found += sorted(path.files(), key=_by_number) if isinstance(path, Remote) else [path]
    return list(dict.fromkeys(found))


@contextmanager
def naming_addresses(paths: Paths) -> Iterator[None]:
    """Around reading them. A reader knows a download by its place in the cache, which the user has never seen."""
    try:
        yield
    except InputError as error:
        for part in listed(paths):
            if isinstance(part, Remote) and str(part.folder) in str(error):
                raise InputError(
                    f"{error} That file is the download of {part}. To fetch it anew, delete {part.folder}."
                ) from None
        raise


def one_place(part: DataSource) -> Place:
    """Where only a single table will do."""
    if not isinstance(part, Remote):
        return part
    if len(files := part.files()) > 1:
        raise InputError(f"{part}: matches {len(files)} files. Name one.")
    return files[0]


def _by_number(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))


def _matches(path: Path) -> list[Path]:
    """A name that exists is never a pattern, whatever its characters."""
    if path.exists():
        return [path]
    base = next(parent for parent in path.parents if parent.exists())
    if not re.search(r"[*?\[]", pattern := str(path.relative_to(base))):
        return [path]
    try:
        matches = [match for match in base.glob(pattern) if not match.name.startswith((".", "~$"))]
    except ValueError:  # `**` within a name
        matches = []
    if not matches:
        raise InputError(f"{path}: no such file, and none that matches it as a pattern. Check the path.")
    return sorted(matches, key=_by_number)


def _inside(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if splits := saved_splits(path):
        names = ", ".join(split.name for split in splits)
        raise InputError(f"{path}: holds the splits {names}. Name one of them, such as {splits[0]}.")
    if not is_saved_set(path):
        raise InputError(f"{path}: is a folder. Name a file in it, or several with a pattern such as '{path}/train*'.")
    return [path / name for name in _entries(path / _STATE, "_data_files", "filename")]


def _entries(path: Path, key: str, field: str | None = None) -> list[Any]:
    try:
        return [str(entry[field]) if field else entry for entry in json.loads(read_text(path))[key]]
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path}: is not as `save_to_disk` writes it. Save the set again.") from None
