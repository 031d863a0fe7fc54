"""Implements `nlichain inspect`, which reads data files without a study."""

from collections.abc import Sequence
from pathlib import Path

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.sources import DataSource, is_saved_dataset, saved_splits
from nlichain.trainables.data.formats.tables import SUFFIXES
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.reading.columns import Layout
from nlichain.trainables.data.reading.reader import read_pairs


def read_datasets(paths: list[DataSource], layout: Layout) -> dict[str, PairSet]:
    """Read each data file, and return its pairs under the file's name. Full paths are used if two names are equal."""
    files = _data_files(paths)
    names_differ = len({path.name for path in files}) == len(files)
    return {path.name if names_differ else str(path): read_pairs(path, layout) for path in files}


def _data_files(paths: list[DataSource]) -> list[DataSource]:
    """Replace each folder in `paths` by the data files or saved splits in it, in the order train, dev, test."""
    files = []
    for path in paths:
        contents: Sequence[DataSource] = [path]
        if isinstance(path, Path) and path.is_dir() and not is_saved_dataset(path):
            tables = [file for file in sorted(path.iterdir()) if file.suffix.lower() in SUFFIXES]
            contents = saved_splits(path) or tables
        if not contents:
            raise InputError(f"{path}: this folder holds no data file. Name a file that ends in {', '.join(SUFFIXES)}.")
        files += sorted(contents, key=lambda file: ("train" not in file.name.lower(), "test" in file.name.lower()))
    return list(dict.fromkeys(files))
