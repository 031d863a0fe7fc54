"""Converts the Python values that `fit` and a `Model` accept into the records that commands use."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from nlichain.search.config.options import require_known_roles
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.cells import scalar
from nlichain.trainables.data.formats.frames import is_frame, plain_cell
from nlichain.trainables.data.formats.sources import DataSource, as_data_source
from nlichain.trainables.data.reading.columns import Layout

_EXAMPLES = {"columns": {"premise": "note"}, "labels": {0: "entailment"}, "where": {"split": "train"}}


def layout_from(columns: object = None, labels: object = None, where: object = None) -> Layout:
    """Convert the `columns`, `labels` and `where` arguments of `fit` into a Layout. Each is a dict or None."""
    column_names = {role: str(name) for role, name in _items("columns", columns)}
    require_known_roles(column_names, "python")
    meanings = {label: _text(meaning) for label, meaning in _items("labels", labels)}
    accepted_values = {column: _distinct_texts(values) for column, values in _items("where", where)}
    return Layout(column_names, meanings, where=accepted_values)


def column_names(by: object) -> tuple[str, ...]:
    """Convert the `by` argument of `Model.evaluate`, which is a column's name, several names or None, into names."""
    return () if by is None else tuple(_distinct_texts(by))


def intermediates_from(intermediates: Any, downloads: Downloads) -> tuple[DataSource, ...]:
    """Convert the `intermediates` argument of `fit`, which is one dataset or a list of datasets, into data sources."""
    if type(intermediates) is dict:
        raise InputError(
            "`intermediates` should be a list of datasets, not a dict. "
            "To give the datasets names, call `run_study` with a dict of study keys."
        )
    if is_frame(intermediates) or not isinstance(intermediates, list | tuple):
        intermediates = [intermediates]
    sources = [
        as_data_source(dataset, f"intermediate-{number}", downloads)
        for number, dataset in enumerate(intermediates, 1)
        if dataset is not None
    ]
    return tuple(dict.fromkeys(sources))


def encoders_from(encoders: Any) -> tuple[Any, ...]:
    """Convert the `encoders` argument of `fit`, which is one name or path or a list of them, into names."""
    listed = encoders if isinstance(encoders, list | tuple) else [] if encoders is None else [encoders]
    return tuple(os.path.abspath(name) if isinstance(name, os.PathLike) else name for name in listed)  # noqa: PTH100


def _text(value: object) -> str:
    """Return the text that a table's cell has for this value, as a plain `str` that YAML can store."""
    return str(scalar(plain_cell(value)))


def _items(argument: str, mapping: object) -> list[tuple[str, Any]]:
    """Return the items of a dict argument, with each key converted to text."""
    if not isinstance(mapping, Mapping | None):
        raise InputError(f"`{argument}` should be a dict, such as {_EXAMPLES[argument]}.")
    return [(_text(key), value) for key, value in (mapping or {}).items()]


def _distinct_texts(values: Any) -> list[str]:
    """Convert one value, or an iterable of values, to a list of texts without duplicates."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        values = [values]
    return list(dict.fromkeys(_text(value) for value in values))
