"""`inspect`: data files outside any study, as the reader and the data check see them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.sources import DataSource, is_saved_set, saved_splits
from nlichain.trainables.data.formats.tables import SUFFIXES
from nlichain.trainables.data.labels import is_number
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.reading.columns import Layout
from nlichain.trainables.data.reading.reader import read_pairs

if TYPE_CHECKING:
    from nlichain.search.study.data.check import DataCheck


def read_sets(paths: list[DataSource], layout: Layout) -> dict[str, PairSet]:
    files = _data_files(paths)
    distinct = len({path.name for path in files}) == len(files)
    return {path.name if distinct else str(path): read_pairs(path, layout) for path in files}


def check_sets(sets: dict[str, PairSet]) -> tuple["DataCheck", list[str]]:
    """The check, and its warnings. Counting a file's pairs needs none of these imports."""
    from nlichain.search.study.data.check import DataCheck
    from nlichain.trainables.data.audit import audit

    check = DataCheck(key="", audit=audit(sets, {}))
    numbers = any(is_number(label) for pairs in sets.values() for label in pairs.labels)
    return check, check.warnings() + [
        "labels are bare numbers; a study needs `labels:` to say what each means"
    ] * numbers


def _data_files(paths: list[DataSource]) -> list[DataSource]:
    """A folder stands for its data files or its splits: train first, then dev, then test."""
    found = []
    for path in paths:
        inside: Sequence[DataSource] = [path]
        if isinstance(path, Path) and path.is_dir() and not is_saved_set(path):
            inside = saved_splits(path) or [file for file in sorted(path.iterdir()) if file.suffix.lower() in SUFFIXES]
        if not inside:
            raise InputError(f"{path}: holds no data file ({', '.join(SUFFIXES)}). Name one.")
        found += sorted(inside, key=lambda file: ("train" not in file.name.lower(), "test" in file.name.lower()))
    return list(dict.fromkeys(found))
