"""Generates a study file from a file of labelled pairs and the options that were given with it."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from nlichain.search.config.durations import format_duration
from nlichain.search.config.loader import Given
from nlichain.search.config.options import PairsOptions
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.data.formats.locations import Frame
from nlichain.trainables.data.formats.remote import Remote
from nlichain.trainables.data.formats.sources import DataSource, written
from nlichain.trainables.data.labels import is_number, label_name
from nlichain.trainables.data.reading.columns import Layout, plain
from nlichain.trainables.data.reading.reader import first_pair

DEV_SHARE = 0.15
TEST_SHARE = 0.2
# The last line of a generated file has the hash of the rest, which shows whether the user has edited it.
_HASH_LINE = re.compile(r"^# As written: (\w+)\n", re.M)
_GENERIC_FILE_NAME = re.compile(r"train(ing)?|data|pairs|dev|test|all", re.I)


def draft_study(pairs: DataSource, options: PairsOptions, preset: str, given: Given, out: str) -> str:
    """Return the YAML text of the study file for a file of pairs.

    The preset's values are written out, so that the user sees what can be changed. The text holds the paths of the
    data, and none of the pairs.

    Args:
        pairs: The labelled pairs.
        options: The options that were given with them.
        preset: The name of the preset to use.
        given: The time limit, and the defaults that the study folder uses.
        out: The study folder. It appears only in a comment that says how to run the file.
    """
    defaults = given.defaults.study
    intermediates = {
        name: _dataset_section(source, _intermediate_layout(source, options.layout))
        for name, source in zip(_unique_names(options.intermediates), options.intermediates, strict=True)
    }
    settings: dict[str, Any] = {
        "name": _dataset_name(pairs)[:200],
        "preset": preset,
        "metric": options.metric or defaults["metric"],
        "seed": defaults["seed"],
    }
    if given.time_limit:
        settings["time_limit"] = format_duration(given.time_limit)
    validation = {"folds": int(options.folds)} if options.folds else {"dev": DEV_SHARE}
    test = written(options.test) if options.test else TEST_SHARE
    settings["target"] = _dataset_section(pairs, options.layout) | validation | {"test": test}
    if intermediates:
        settings["intermediates"] = intermediates
        settings["chains"] = [[], *([name] for name in intermediates)]
    if options.encoders:
        settings["encoders"] = options.located_encoders
    study = settings | given.defaults.with_preset(settings)
    # These defaults are written out too, because they are the ones that a user is most likely to change.
    for section, keys in {"target": ["stratify"], "training": ["recipe", "max_length"]}.items():
        study[section] = settings.get(section, {}) | {key: defaults[section][key] for key in keys} | study[section]
    command = shlex.join(["nlichain", "run", f"{out}/study.yaml", "--out", out])
    text = (
        "# `nlichain run` generated this file from a file of pairs. nlichain's docs/study.md describes every key.\n"
        "# You can edit it. An edited file is never overwritten. To run it:\n"
        f"#   {' '.join(command.splitlines())}\n"
    ) + yaml.safe_dump(study, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)
    return f"{text}# As written: {digest(text)}\n"


def is_unedited(text: str) -> bool:
    """Return whether `text` is a generated study file that nobody has changed since it was written."""
    hash_line = _HASH_LINE.search(text)
    return hash_line is not None and hash_line[1] == digest(_HASH_LINE.sub("", text))


def _dataset_section(path: DataSource, layout: Layout) -> dict[str, Any]:
    """Return the study file's keys for one dataset: its path, and any `columns`, `labels` and `where`."""
    where = {column: list(values) for column, values in layout.where.items()}
    keys = {"columns": dict(layout.columns), "labels": dict(layout.labels), "where": where}
    return {"train": written(path)} | {key: value for key, value in keys.items() if value}


def _intermediate_layout(path: DataSource, layout: Layout) -> Layout:
    """Return those of the target's column and label settings that also apply to an intermediate dataset.

    A column name applies if the dataset has that column. The meaning of a numeric label applies unless the dataset
    names its own classes. The row filter never applies.
    """
    stream = first_pair(path, Layout(layout.columns, optional=tuple(layout.columns)))
    column_names = set(map(plain, stream.header))
    lacks_class_names = not stream.naming.from_metadata
    return Layout(
        {role: name for role, name in layout.columns.items() if plain(name) in column_names},
        {
            name: meaning
            for name, meaning in layout.labels.items()
            if lacks_class_names or not is_number(label_name(name))
        },
    )


def _dataset_name(path: DataSource) -> str:
    """Derive a dataset's name from its file name. A generic one such as `train` is prefixed with the folder's name."""
    if isinstance(path, Frame):
        return path.name
    if isinstance(path, Remote):
        return path.repository.split("/")[1] if path.repository else _dataset_name(Path("/", path.name))
    stem = re.sub(r"[-_.]*\*", "", Path(path.name.removesuffix(".gz")).stem).strip() or "pairs"
    folder = path.absolute().parent.name
    return f"{folder}-{stem}" if folder and _GENERIC_FILE_NAME.fullmatch(stem) else stem


def _unique_names(paths: Sequence[DataSource]) -> list[str]:
    """Return a name for each dataset. Names that would be equal get the dataset's position as a suffix."""
    names = [_dataset_name(path) for path in paths]
    return [f"{name}-{number}" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]
