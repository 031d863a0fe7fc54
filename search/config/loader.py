"""Reads and validates a study file. An error message names the line and the key that are wrong."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from nlichain.search.config.defaults import Defaults
from nlichain.search.config.dicts import KeyPath, settings_from_dict
from nlichain.search.config.schema import Study
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.paths import path_from
from nlichain.trainables.common.store import Store
from nlichain.trainables.data.formats.locations import Frame
from nlichain.trainables.data.formats.tables import SUFFIXES
from nlichain.trainables.data.formats.text_files import read_text

MAX_BYTES = 2**20
MAX_VALUES = 20_000  # YAML aliases can expand a small file into a very large number of values
StudySource = str | os.PathLike[str] | Mapping[str, Any]
ACCEPTED_FILES = (
    "A file of pairs is a table (.csv, .tsv, .jsonl, .xlsx or .parquet) with the columns premise, hypothesis and "
    "label. A study file is a YAML file with the key `target:`, and either `encoders:` or `preset:`."
)


@dataclass(frozen=True)
class StudyFile:
    """A validated study, together with where it came from.

    Attributes:
        path: The local path of the study file. Model folders are looked up relative to its parent.
        study: The validated settings.
        location: The path or address to give `nlichain run` to run the study again. It is None for a dict.
        draft: The YAML text, if it was generated from a file of pairs and still has to be written to the study folder.
        downloads: The folder in which remote data and models are stored.
        drafted_from: The arguments for `nlichain fetch`, if the study was generated from a file of pairs.
        defaults: The defaults that completed it, with its preset's plan.
        planned_seconds: The planner's estimate of its time, if this command planned it.
        planned_bytes: The same for its memory.
    """

    path: Path
    study: Study
    location: str | None
    draft: str | None = None
    downloads: Downloads = field(default_factory=Downloads.of)
    drafted_from: tuple[str, ...] = ()
    defaults: Defaults = field(default_factory=Defaults.current)
    planned_seconds: float | None = None
    planned_bytes: float | None = None

    @property
    def to_fetch(self) -> tuple[str, ...]:
        """Return the arguments with which `nlichain fetch` downloads everything that this study needs."""
        return self.drafted_from if self.draft else (self.location or "YOUR-DICT-SAVED-AS-A-STUDY-FILE.yaml",)

    def locate(self, model: str) -> str:
        """Return a local model's folder, resolved relative to the study file. A hub name is returned unchanged."""
        folder = self.path.parent / os.path.expanduser(model)  # noqa: PTH111 (Path.expanduser can raise)
        is_local = folder.is_dir() or model.startswith((".", "~")) or Path(model).is_dir()
        return str(folder) if is_local else model


@dataclass(frozen=True)
class Given:
    """The values that a study gets from the command line or the Python call, and not from its file."""

    time_limit: float | None = None  # in seconds; it overrides the study's `time_limit`
    downloads: Downloads = field(default_factory=Downloads.of)
    frames: Mapping[str, Frame] = field(default_factory=dict)  # the in-memory tables, by name
    defaults: Defaults = field(default_factory=Defaults.current)  # those stored in the study folder, if it exists


def is_study_file(path: Path) -> bool:
    """Return whether `path` should be read as a study file, and not as a file of pairs.

    The suffix decides, unless it is `.json`, `.txt` or unknown. Such a file is a study file if it has a `target`
    section.
    """
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return True
    if suffix in SUFFIXES and suffix not in (".json", ".txt"):
        return False
    try:
        text = read_text(path) if path.stat().st_size <= MAX_BYTES else ""
    except (InputError, OSError):  # the reader of pairs reports why the file cannot be read
        return False
    return re.search(r'^target:|\btarget"?\s*:\s*\{', text, re.MULTILINE) is not None


def read_study(location: StudySource, given: Given | None = None) -> StudyFile:
    """Read and validate a study from a local file, an s3:// address, or a dict of its keys.

    Raises:
        InputError: The file cannot be read, or a key or value is invalid.
    """
    given = given or Given()
    if isinstance(location, Mapping):
        settings, key_paths, frames = settings_from_dict(location)
        lines = dict.fromkeys(key_paths, 0)  # a dict has no line numbers
        given = replace(given, frames=frames)
        study = _validated({"name": "study"} | settings, lines, "The study", given)
        return StudyFile(Path("study").absolute(), study, None, downloads=given.downloads, defaults=given.defaults)
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"`study` is of the type {type(location).__name__}. Give a study file's path, or a dict.")
    url = os.fspath(location)
    if url.startswith("s3://"):
        prefix, _, name = url.rpartition("/")
        if (data := Store(prefix).read(name)) is None:
            raise InputError(f"{url}: there is no such file. Check the path.")
        study = parse_study(data.decode(errors="replace"), url, given)
        return StudyFile(Path(name).absolute(), study, url, downloads=given.downloads, defaults=given.defaults)
    path = Path(path_from(location, "study")).absolute()
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: this file is larger than 1 MB, the limit for a study file. Check the path.")
    study = parse_study(read_text(path), path, given)
    return StudyFile(path, study, str(path), downloads=given.downloads, defaults=given.defaults)


def parse_study(text: str, path: Path | str, given: Given | None = None) -> Study:
    """Parse and validate the YAML text of a study file.

    Paths in the study are relative to the folder of `path`, or to the working directory if `path` is a URL.
    """
    lines: dict[KeyPath, int] = {}
    try:
        root = yaml.compose(text.replace("\xa0", " "), yaml.SafeLoader)
        settings = _to_python(root, (), lines, path) if isinstance(root, yaml.MappingNode) else {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}, line {line}: this is not valid YAML ({error.problem}). "
            "Indent with spaces, and close every bracket."
        ) from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(
            f"{path}: this is not valid YAML, because it has control characters or nests too deeply. "
            "Save it as plain text, and remove any alias that refers to itself."
        ) from None
    if settings.keys().isdisjoint({"target", "encoders", "preset"}):
        raise InputError(f"{path}: this is not a study file. {ACCEPTED_FILES}")
    return _validated({"name": Path(path).stem} | settings, lines, path, given or Given())


def _validated(settings: dict[str, Any], lines: dict[KeyPath, int], path: Path | str, given: Given) -> Study:
    """Return the study that `settings` describes, or raise InputError for the most relevant schema error.

    `lines` has the line number of each key in the file at `path`, for the error message.
    """
    folder = path.parent if isinstance(path, Path) else Path.cwd()
    context = {"folder": folder, "downloads": given.downloads, "frames": given.frames}
    limit = {"time_limit": given.time_limit} if given.time_limit else {}
    try:
        return given.defaults.resolve(settings | limit, context)
    except ValidationError as error:
        # A misspelt key also makes the correct key missing. The misspelling is the cause, so it is reported first.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(_explain(dict(problems[0]), lines, path)) from None


def _to_python(node: yaml.Node, key_path: KeyPath, lines: dict[KeyPath, int], path: Path | str) -> Any:
    """Convert a YAML node to dicts, lists and strings, and record each value's line number in `lines`.

    Every scalar stays a string, and the schema converts it. YAML's own rules would read `2e-5` as text, and the label
    `no` as false. Keys without a value are dropped.
    """
    lines.setdefault(key_path, node.start_mark.line + 1)
    if len(lines) > MAX_VALUES:
        raise InputError(f"{path}: this file has more than {MAX_VALUES:,} values, which is the limit. Shorten it.")
    if isinstance(node, yaml.SequenceNode):
        return [_to_python(item, (*key_path, index), lines, path) for index, item in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        return None if node.tag.endswith(":null") else node.value
    seen = set()
    for key, _ in node.value:
        where = f"{path}, line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{where}: a list or a mapping is used as a key. Use a plain word.")
        if key.value in seen:
            raise InputError(f"{where}: the key `{key.value}` appears twice. Remove one of them.")
        seen.add(key.value)
    yaml.SafeLoader("").flatten_mapping(node)
    values = {}
    for key, item in node.value:
        lines[(*key_path, key.value)] = key.start_mark.line + 1
        values[key.value] = _to_python(item, (*key_path, key.value), lines, path)
    return {key: value for key, value in values.items() if value is not None}


def _explain(problem: dict[str, Any], lines: dict[KeyPath, int], path: Path | str) -> str:
    """Turn one pydantic error into a message that names the file, the line, the key and the fix."""
    key_path: KeyPath = ()
    for part in problem["loc"]:  # `loc` also has the tags of union members, which are not keys in the file
        if (*key_path, part) in lines:
            key_path = (*key_path, part)
    key = ".".join(str(part) for part in key_path if isinstance(part, str))
    where = f"{path}, line {lines[key_path]}" if lines[key_path] else str(path)
    last = str(problem["loc"][-1]) if problem["loc"] else ""
    if key == "search.time_limit":
        return f"{where}: `search.time_limit` is not a key. Use `time_limit` at the top level of the study."
    if problem["type"] == "extra_forbidden":
        known = _known_keys(Study, [part for part in key_path[:-1] if isinstance(part, str)])
        nearest = get_close_matches(last.lower(), known, 1, 0)[0]
        message = f"the key `{key}` is unknown. Did you mean `{nearest}`? The keys here are {', '.join(known)}."
        if "key" in last.lower():
            message += " An API key is read only from the environment variable that `api_key_env` names."
        return f"{where}: {message}"
    if problem["type"] == "missing":
        section = key.removesuffix(last).rstrip(".")
        missing_key = f"{section}.{last}" if section else last
        return f"{where}: the key `{missing_key}` is missing. Add it."
    if problem["type"] == "too_short":
        return f"{where}: `{key}`: the list is empty. Give at least one value."
    if problem["type"] in ("model_type", "dict_type"):
        return f"{where}: `{key}` should hold `key: value` lines, indented below it. docs/study.md lists the keys."
    message = problem["msg"].removeprefix("Value error, ").split(", unable to")[0].removesuffix(".")
    message = re.sub(r"^(Input|String|List|Value) should", "the value should", message)
    return f"{where}: `{key}`: {message}."


def _known_keys(annotation: Any, keys: list[str]) -> list[str]:
    """Return the keys that the schema allows in the section that `keys` leads to, starting from a type annotation."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        if not keys:
            return list(fields)
        skip = 2 if keys[0] == "intermediates" else 1  # the next key is the user's name for a dataset
        return _known_keys(fields[keys[0]].annotation, keys[skip:])
    return next(filter(None, (_known_keys(inner, keys) for inner in get_args(annotation))), [])
