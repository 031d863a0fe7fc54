"""Reads a study file, and says where it is wrong."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from nlichain.search.config.defaults import Defaults
from nlichain.search.config.dicts import Place, as_written
from nlichain.search.config.schema import Study
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.paths import path_from
from nlichain.trainables.common.store import Store
from nlichain.trainables.data.formats.locations import Frame
from nlichain.trainables.data.formats.text_files import read_text

MAX_BYTES = 2**20
MAX_VALUES = 20_000  # aliases can make a small file stand for very many
StudySource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class StudyFile:
    path: Path
    study: Study
    location: str | None  # what to give `nlichain run`, to run it again; None for a dict
    draft: str | None = None  # its text, where it is made from a file of pairs and is yet to be written
    downloads: Downloads = field(default_factory=Downloads.of)
    drafted_from: tuple[str, ...] = ()  # the flags for `nlichain fetch`, while it has no file to give that

    @property
    def to_fetch(self) -> tuple[str, ...]:
        return self.drafted_from or (self.location or "THE-DICT-AS-A-STUDY-FILE.yaml",)

    def locate(self, model: str) -> str:
        """A model's folder beside the study file if there is one, and otherwise its name as written."""
        folder = self.path.parent / os.path.expanduser(model)  # noqa: PTH111
        return str(folder) if folder.is_dir() or model.startswith((".", "~")) or Path(model).is_dir() else model


@dataclass(frozen=True)
class Given:
    """What a study gets from the command or the call, and not from its own keys."""

    time_limit: float | None = None  # it goes over the study's own
    downloads: Downloads = field(default_factory=Downloads.of)
    frames: Mapping[str, Frame] = field(default_factory=dict)  # by name
    defaults: Defaults = field(default_factory=Defaults.current)  # of the study folder, if there is one


def read_study(location: StudySource, given: Given | None = None) -> StudyFile:
    given = given or Given()
    if isinstance(location, Mapping):
        settings, places, frames = as_written(location)
        lines, given = dict.fromkeys(places, 0), replace(given, frames=frames)
        study = _validated({"name": "study"} | settings, lines, "The study", given)
        return StudyFile(Path("study").absolute(), study, None, downloads=given.downloads)
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"`study` is of the type {type(location).__name__}. Give a study file's path, or a dict.")
    if (url := os.fspath(location)).startswith("s3://"):
        prefix, _, name = url.rpartition("/")
        if (data := Store(prefix).read(name)) is None:
            raise InputError(f"{url}: no such file. Check the path.")
        study = parse_study(data.decode(errors="replace"), url, given)
        return StudyFile(Path(name).absolute(), study, url, downloads=given.downloads)
    path = Path(path_from(location, "study")).absolute()
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: is larger than a study file's limit of 1 MB. Name the study's YAML file.")
    return StudyFile(path, parse_study(read_text(path), path, given), str(path), downloads=given.downloads)


def parse_study(text: str, path: Path | str, given: Given | None = None) -> Study:
    """Where `path` is a URL, the paths within are relative to here."""
    lines: dict[Place, int] = {}
    try:
        root = yaml.compose(text.replace("\xa0", " "), yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path}: is not a study file. It needs `target:`, and `encoders:` or `preset:`.")
        settings = {"name": Path(path).stem} | _plain(root, (), lines, path)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}, line {line}: not valid YAML: {error.problem}. Indent with spaces, and close every bracket."
        ) from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path}: not valid YAML: it holds control characters, or nests too deeply.") from None
    return _validated(settings, lines, path, given or Given())


def _validated(settings: dict[str, Any], lines: dict[Place, int], path: Path | str, given: Given) -> Study:
    folder = path.parent if isinstance(path, Path) else Path.cwd()
    context = {"folder": folder, "downloads": given.downloads, "frames": given.frames}
    try:
        limit = {"time_limit": given.time_limit} if given.time_limit else {}
        return given.defaults.resolve(settings | limit, context)
    except ValidationError as error:
        # A misspelt key also leaves the real one missing; the misspelling is the cause.
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise InputError(_explain(dict(faults[0]), lines, path)) from None


def _plain(node: yaml.Node, place: Place, lines: dict[Place, int], path: Path | str) -> Any:
    """Every scalar stays text, for the schema to convert: YAML reads `2e-5` as text and a label `no` as false."""
    lines.setdefault(place, node.start_mark.line + 1)
    if len(lines) > MAX_VALUES:
        raise InputError(f"{path}: holds more than the limit of {MAX_VALUES:,} values. Shorten it.")
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*place, at), lines, path) for at, item in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        return None if node.tag.endswith(":null") else node.value
    seen = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode) or key.value in seen:
            fault = f"`{key.value}` stands twice" if isinstance(key, yaml.ScalarNode) else "a key must be a plain word"
            raise InputError(f"{path}, line {key.start_mark.line + 1}: {fault}. Give each key once.")
        seen.add(key.value)
    yaml.SafeLoader("").flatten_mapping(node)
    values = {}
    for key, item in node.value:
        lines[(*place, key.value)] = key.start_mark.line + 1
        values[key.value] = _plain(item, (*place, key.value), lines, path)
    return {key: value for key, value in values.items() if value is not None}


def _explain(fault: dict[str, Any], lines: dict[Place, int], path: Path | str) -> str:
    place: Place = ()
    for part in fault["loc"]:  # it also holds the names of union members, which are not in the file
        if (*place, part) in lines:
            place = (*place, part)
    key = ".".join(str(part) for part in place if isinstance(part, str))
    where = f"{path}, line {lines[place]}" if lines[place] else str(path)
    last = str(fault["loc"][-1]) if fault["loc"] else ""
    if key == "search.time_limit":
        return f"{where}: `search.time_limit` is not a key. Use `time_limit` at the top level of the study."
    if fault["type"] == "extra_forbidden":
        known = _known_keys(Study, [part for part in place[:-1] if isinstance(part, str)])
        nearest = get_close_matches(last.lower(), known, 1, 0)[0]
        hint = " Keys are read from the environment only: see `api_key_env`." if "key" in last.lower() else ""
        return f"{where}: unknown key `{key}`. The nearest known key is `{nearest}` (known: {', '.join(known)}).{hint}"
    if fault["type"] == "missing":
        return f"{where}: `{'.'.join(filter(None, (key.removesuffix(last).rstrip('.'), last)))}` is missing. Add it."
    if fault["type"] in ("model_type", "dict_type"):
        return f"{where}: `{key}` should hold `key: value` lines, indented below it. docs/study.md lists them."
    message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ").split(", unable to")[0]
    return f"{where}: `{key}`: {message}."


def _known_keys(annotation: Any, keys: list[str]) -> list[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        if not keys:
            return list(fields)
        skip = 2 if keys[0] == "intermediates" else 1  # the next key is the user's name for a set
        return _known_keys(fields[keys[0]].annotation, keys[skip:])
    return next(filter(None, (_known_keys(inner, keys) for inner in get_args(annotation))), [])
