"""A study as a Python dict, made into what its file would give."""

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from numbers import Real
from typing import Any

from nlichain.trainables.data.formats.frames import is_frame, not_a_frame
from nlichain.trainables.data.formats.locations import Frame

Place = tuple[str | int, ...]  # the keys that lead to a value
_SETS = {"target": ("train", "dev", "test", "test_labels"), "intermediates": ("train",)}


def as_written(study: Mapping[str, Any]) -> tuple[dict[str, Any], list[Place], dict[str, Frame]]:
    """With every scalar as text and every frame as its address; the place of each value; and the frames by name."""
    places, frames = list[Place](), dict[str, Frame]()

    def plain(value: Any, place: Place) -> Any:
        places.append(place)
        if _holds_data(place):
            name = ".".join(map(str, place))
            if is_frame(value):
                return frames.setdefault(name, Frame(name, value)).address
            if not isinstance(value, str | os.PathLike | Real | list | tuple) and type(value) is not dict:
                raise not_a_frame(value, name)
        if isinstance(value, Mapping):
            return {str(key): plain(item, (*place, str(key))) for key, item in value.items() if item is not None}
        if isinstance(value, str | os.PathLike):
            return os.fspath(value)
        if isinstance(value, timedelta):
            return f"{value.total_seconds():f}s"
        if isinstance(value, Iterable):
            return [plain(item, (*place, at)) for at, item in enumerate(value)]
        return None if value is None else str(value)

    return plain(study, ()), places, frames


def _holds_data(place: Place) -> bool:
    """Elsewhere a list of dicts is no table, as under `encoders`."""
    match [key for key in place if isinstance(key, str)]:
        case ["intermediates", _]:
            return True
        case ["target", key, *rest] | ["intermediates", _, key, *rest]:
            return key in _SETS[str(place[0])] and rest in ([], ["file"])
    return False
