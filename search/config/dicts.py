"""Converts a study that is given as a Python dict into the values that a study file would give."""

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from numbers import Real
from typing import Any

from nlichain.trainables.data.formats.frames import is_frame, not_a_frame_error
from nlichain.trainables.data.formats.locations import Frame

KeyPath = tuple[str | int, ...]  # the keys and list indices that lead to a value, such as ("target", "train", 0)
_DATASET_KEYS = {"target": ("train", "dev", "test", "test_labels"), "intermediates": ("train",)}


def settings_from_dict(study: Mapping[str, Any]) -> tuple[dict[str, Any], list[KeyPath], dict[str, Frame]]:
    """Convert a study dict into nested dicts, lists and strings, like those that the loader reads from YAML.

    Returns:
        The converted settings, in which each in-memory table is replaced by a `memory://NAME` address.
        The key path of every value in them, for error messages.
        The in-memory tables, by name.
    """
    key_paths: list[KeyPath] = []
    frames: dict[str, Frame] = {}

    def convert(value: Any, key_path: KeyPath) -> Any:
        key_paths.append(key_path)
        if _expects_dataset(key_path):
            name = ".".join(map(str, key_path))
            if is_frame(value):
                return frames.setdefault(name, Frame(name, value)).address
            if not isinstance(value, str | os.PathLike | Real | list | tuple) and type(value) is not dict:
                raise not_a_frame_error(value, name)
        if isinstance(value, Mapping):
            return {str(key): convert(item, (*key_path, str(key))) for key, item in value.items() if item is not None}
        if isinstance(value, str | os.PathLike):
            return os.fspath(value)
        if isinstance(value, timedelta):
            return f"{value.total_seconds():f}s"
        if isinstance(value, Iterable):
            return [convert(item, (*key_path, index)) for index, item in enumerate(value)]
        return None if value is None else str(value)

    return convert(study, ()), key_paths, frames


def _expects_dataset(key_path: KeyPath) -> bool:
    """Return whether the value at this key path is a dataset. Only there is a list of dicts read as a table."""
    match [key for key in key_path if isinstance(key, str)]:
        case ["intermediates", _]:
            return True
        case ["target", key, *rest] | ["intermediates", _, key, *rest]:
            return key in _DATASET_KEYS[str(key_path[0])] and rest in ([], ["file"])
    return False
