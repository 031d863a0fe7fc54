"""Expansion of what the user gave as a data set into the list of tables to read.

A data set may be a file, a glob pattern, a folder from `save_to_disk`, an address, a frame, or a list of those.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.paths import path_from
from nlichain.trainables.data.formats.frames import is_frame, not_a_frame_error
from nlichain.trainables.data.formats.locations import Frame, Location
from nlichain.trainables.data.formats.remote import Remote, is_address
from nlichain.trainables.data.formats.row_types import NoHeader
from nlichain.trainables.data.formats.tables import read_table
from nlichain.trainables.data.formats.text_files import read_text, readable

DataSource = Path | Remote | Frame
DataSources = DataSource | Sequence[DataSource]
_STATE_FILE = "state.json"


def as_data_source(value: object, name: str, downloads: Downloads) -> DataSource:
    """Convert a user's argument to a local path, a remote address or an in-memory frame.

    Args:
        value: A path, an address or a table.
        name: The argument's name, for messages.
        downloads: The cache for an address. Nothing is downloaded yet.
    """
    if is_frame(value):
        return Frame(name, value)
    if not isinstance(value, str | os.PathLike):
        raise not_a_frame_error(value, name)
    try:
        text = path_from(value, name)
        return Remote(text.strip(), downloads) if is_address(text) else Path(text)
    except ValueError as error:
        raise InputError(f"{name}: {error}.") from None


def written(source: DataSource) -> str:
    """Return the string that names a data source in a study file: its absolute path or its address."""
    return str(source.absolute()) if isinstance(source, Path) else source.address


def listed(sources: DataSources) -> list[DataSource]:
    """Return one source or a sequence of sources as a list."""
    return list(sources) if isinstance(sources, Sequence) else [sources]


def described(sources: DataSources) -> str:
    """Return a short name for a list of data files, for messages, such as "a.csv and 2 more"."""
    first, *others = listed(sources)
    return f"{first} and {len(others)} more" if others else str(first)


def is_saved_dataset(path: Path) -> bool:
    """Return whether `path` is a folder that `datasets.Dataset.save_to_disk` wrote."""
    return os.path.isfile(path / _STATE_FILE) and any(path.glob("*.arrow"))  # noqa: PTH113 (Path raises on a long name)


def saved_splits(folder: Path) -> list[Path]:
    """Return the folder of each split of a saved `datasets.DatasetDict`, or an empty list for any other path."""
    index = folder / "dataset_dict.json"
    return [folder / name for name in _read_entries(index, "splits")] if os.path.isfile(index) else []  # noqa: PTH113


def shards(sources: DataSources) -> list[Location]:
    """Expand patterns and saved datasets, download addresses, and return each resulting table once.

    Sources keep the order in which they were given. A pattern's matches are sorted by name, with 2 before 10.
    """
    locations: list[Location] = []
    for source in listed(sources):
        if isinstance(source, Path):
            with readable(source):
                locations += [file for match in _expand_pattern(source) for file in _expand_folder(match)]
        else:
            locations += sorted(source.files(), key=_natural_order) if isinstance(source, Remote) else [source]
    return list(dict.fromkeys(locations))


@contextmanager
def addresses_in_errors(sources: DataSources) -> Iterator[None]:
    """Put a download's address in any `InputError` in place of its path in the cache, which the user has never seen.

    A download that is not a table is put in doubt. One that is a table may only have been given the wrong options.
    """
    try:
        yield
    except InputError as error:
        for remote in _remotes(sources):
            if file := next((file for file in remote.cached_files() or () if str(file) in str(error)), None):
                title = f"{remote} ({file.name})" if "*" in remote.address else str(remote)
                remedy = remote.downloads.doubt(remote.cache_key, partial(is_table, file))
                raise InputError(str(error).replace(str(file), title) + remedy) from None
        raise


def is_table(file: Path) -> bool:
    """Return whether a file can be read to its end as a table of at least two columns and two rows."""
    with suppress(InputError, NoHeader):
        return sum(1 for _ in read_table(file, lambda names: len(names) > 1)) > 1
    return False


def keep_downloads(sources: DataSources) -> None:
    """Keep the downloads among `sources` in the cache. Call this once they have been read to the end without error."""
    for remote in _remotes(sources):
        remote.downloads.keep(remote.cache_key, was_read=True)


def _remotes(sources: DataSources) -> list[Remote]:
    return [source for source in listed(sources) if isinstance(source, Remote)]


def single_table(source: DataSource) -> Location:
    """Return the single table of a source. An address is downloaded, and is refused if it matches several files."""
    if not isinstance(source, Remote):
        return source
    files = source.files()
    if len(files) > 1:
        raise InputError(f"{source}: the pattern matches {len(files)} files, but only one can be used here. Name one.")
    return files[0]


def _natural_order(path: Path) -> str:
    """Return a sort key under which `part-2` comes before `part-10`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))


def _expand_pattern(path: Path) -> list[Path]:
    """Return the paths that match a glob pattern. A path that exists is never treated as a pattern."""
    if path.exists():
        return [path]
    base = next(parent for parent in path.parents if parent.exists())
    pattern = str(path.relative_to(base))
    if not re.search(r"[*?\[]", pattern):
        return [path]
    with suppress(ValueError):  # pathlib refuses `**` inside a name
        if matches := [match for match in base.glob(pattern) if not match.name.startswith((".", "~$"))]:
            return sorted(matches, key=_natural_order)
    raise InputError(f"{path}: there is no such file, and none that matches it as a pattern. Check the path.")


def _expand_folder(path: Path) -> list[Path]:
    """Return the data files of a saved `datasets.Dataset`, or `[path]` for a file. Any other folder is refused."""
    if not path.is_dir():
        return [path]
    if splits := saved_splits(path):
        names = ", ".join(split.name for split in splits)
        raise InputError(f"{path}: this folder holds the splits {names}. Name one of them, such as {splits[0]}.")
    if not is_saved_dataset(path):
        raise InputError(
            f"{path}: this is a folder. Name a file in it, or several files with a pattern such as '{path}/train*'."
        )
    return [path / name for name in _read_entries(path / _STATE_FILE, "_data_files", "filename")]


def _read_entries(path: Path, key: str, field: str | None = None) -> list[str]:
    """Return the list under `key` in a JSON file. With `field`, return that field of each entry instead."""
    try:
        return [str(entry[field] if field else entry) for entry in json.loads(read_text(path))[key]]
    except (ValueError, LookupError, TypeError):
        raise InputError(
            f"{path}: this file does not have the content that `save_to_disk` writes. Save the dataset again."
        ) from None
