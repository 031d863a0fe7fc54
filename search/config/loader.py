"""Reads a study file, and says where it is wrong."""

import os
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from nlichain.search.config.schema import Study
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.store import Store
from nlichain.trainables.data.files import read_text

MAX_BYTES = 2**20
MAX_VALUES = 20_000  # aliases can make a small file stand for very many
Place = tuple[str | int, ...]


@dataclass(frozen=True)
class StudyFile:
    path: Path
    study: Study
    location: str  # what to give `nlichain run`, to run it again
    draft: str | None = None  # its text, where it is made from a file of pairs and is yet to be written

    def locate(self, model: str) -> str:
        """A model's folder beside the study file if there is one, and otherwise its name as written."""
        folder = self.path.parent / os.path.expanduser(model)  # noqa: PTH111
        return str(folder) if folder.is_dir() or model.startswith((".", "~")) or Path(model).is_dir() else model


def read_study(location: str | os.PathLike[str], time_limit: float | None = None) -> StudyFile:
    if (url := os.fspath(location)).startswith("s3://"):
        prefix, _, name = url.rpartition("/")
        if (data := Store(prefix).read(name)) is None:
            raise InputError(f"{url}: no such file. Check the path.")
        return StudyFile(Path(name).absolute(), parse_study(data.decode(errors="replace"), url, time_limit), url)
    path = Path(location).absolute()
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: is larger than a study file's limit of 1 MB. Name the study's YAML file.")
    return StudyFile(path, parse_study(read_text(path), path, time_limit), str(path))


def parse_study(text: str, path: Path | str, time_limit: float | None = None) -> Study:
    """`time_limit` goes over the file's own. Where `path` is a URL, the paths within are relative to here."""
    folder = path.parent if isinstance(path, Path) else Path.cwd()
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
    try:
        limit = {"time_limit": time_limit} if time_limit else {}
        return Study.model_validate(settings | limit, context={"folder": folder})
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
    where, last = f"{path}, line {lines[place]}", str(fault["loc"][-1]) if fault["loc"] else ""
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
