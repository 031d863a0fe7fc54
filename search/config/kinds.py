"""Whether the file given to `run` or `check` is a study, and what it looks like if it holds no pairs either."""

import mimetypes
import re
import shlex
from contextlib import suppress
from pathlib import Path

import yaml

from nlichain.search.config.loader import MAX_BYTES
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.tables import NOT_READ, SUFFIXES
from nlichain.trainables.data.formats.text_files import TextFile, read_text, readable

_KEYS = ("target", "encoders", "preset")
# What the start of a file holds, what that makes it, and what takes such a file.
_KINDS = (
    (r'"paragraphs"\s*:', "a question-answering set in SQuAD's layout", "nlichain convert-qa {file} --out pairs.jsonl"),
    (r'\A\{\s*"format": \d', "one of the records that nlichain keeps in a study folder or an export", None),
    (r"(?m)^cluster_name:", "a Ray cluster's configuration", "ray up {file}"),
    (r'"model_type"\s*:', "a model's configuration, whose folder goes under `encoders:` in a study file", None),
    (r"(?i)\A\s*<(!doctype html|html)", "a web page, as a download gives when it needs a login", None),
    (r"\Aversion https://git-lfs", "a Git LFS pointer", "git lfs pull"),
    (r"\Aid(,[^,\n]+){2,}\n[^,\n]+(,[\d.e-]+){2,}\n", "a model's predictions", "nlichain select PREDICTIONS_FOLDER"),
)


def is_study(path: Path) -> bool:
    """A study file may have any name, and JSON is YAML."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return True
    with suppress(InputError, OSError):
        if path.stat().st_size <= MAX_BYTES and re.search(rf"({'|'.join(_KEYS)})\W?\s*:", text := read_text(path)):
            with suppress(yaml.YAMLError, RecursionError):
                root = yaml.compose(text, yaml.SafeLoader)
                keys = [key.value for key, _ in root.value] if isinstance(root, yaml.MappingNode) else []
                return any(key in _KEYS for key in keys) and "format" not in keys
            if path.suffix.lower() not in (".csv", ".tsv", ".gz"):  # a faulty study file has its syntax explained
                return re.search(rf"^({'|'.join(_KEYS)}):", text, re.M) is not None
    return False


def mistaken(path: Path) -> InputError | None:
    """For a file that was refused: a better message, if it can be told what the file is instead."""
    if (found := _kind(path)) is None:
        return None
    looks, command = found
    advice = f" Try `{command.format(file=shlex.quote(str(path)))}`." if command else ""
    return InputError(
        f"{path}: is neither a study file nor labelled pairs: it looks like {looks}.{advice} Pairs are a table "
        "(.csv, .tsv, .jsonl, .xlsx or .parquet) with the columns premise, hypothesis and label."
    )


def _kind(path: Path) -> tuple[str, str | None] | None:
    if path.is_dir():
        if (path / "study.yaml").is_file():
            return "a folder that holds a study file", "nlichain run {file}/study.yaml --out DIR"
        return None  # the reader says what to name in it
    if not path.is_file():
        return None
    start = ""
    with suppress(InputError), readable(path), TextFile(path).open() as stream:
        start = stream.read(8192)
    for pattern, looks, command in _KINDS:
        if re.search(pattern, start):
            return looks, command
    if path.suffix.lower() not in (*SUFFIXES, *NOT_READ, ".yaml", ".yml") and (media := mimetypes.guess_type(path)[0]):
        return f"a file of the type {media}", None
    lines = start.splitlines()[:20]
    if lines and path.suffix.lower() in ("", ".txt") and len(lines[0].split()) > 8 and "\t" not in start:
        return "plain text, with no line that names columns", None
    return None
