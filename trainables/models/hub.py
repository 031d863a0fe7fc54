"""Where an encoder's files are, and which revision they are. Imports no torch."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError, first_line
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.network import Unreachable, ask_hub, is_outage

SETTINGS = ("*.json", "*.txt", "*.model", "*.codes", "*.jinja")
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference
# The files that Transformers requests by name, for a hub mirror that serves files and does not list them.
STANDARD_FILES = (
    *("README.md", "generation_config.json", "chat_template.jinja", "tokenizer.json", "tokenizer_config.json"),
    *("special_tokens_map.json", "added_tokens.json", "vocab.txt", "vocab.json", "merges.txt", "bpe.codes"),
    *("spm.model", "spiece.model", "sentencepiece.bpe.model", "sentencepiece.model", "tokenizer.model"),
    *("entity_vocab.json", "dict.txt"),
)


def find_folder(
    source: str, commit: str | None = None, weights: bool = True, downloads: Downloads | None = None
) -> tuple[Path, str | None]:
    """The folder of a checkpoint, downloaded if `source` is a hub name, and its commit there."""
    if Path(source).is_dir():
        return Path(source), None
    if downloads and downloads.fetched and is_hub_name(source):
        if (item := downloads.find(_item(source))) is None:
            raise Unreachable(f"Model {source}: is not in {downloads.folder}. `nlichain fetch` gets it.")
        return item.folder, item.commit
    with _from_hub(source):
        patterns = WEIGHTS if weights else ("config.json",)
        refusal = ask_hub(source, commit)
        if refusal and is_outage(refusal):
            folder = _cached_snapshot(source, commit, patterns, refusal)
        elif refusal is None and _lists_files(source, commit):
            folder = _download_listed(source, commit, patterns)
        else:
            folder = _download_by_name(source, commit, patterns)
    return folder, folder.name


def is_hub_name(source: str) -> bool:
    return not Path(source).is_dir() and re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source) is not None


def is_at_hand(source: str, downloads: Downloads) -> bool:
    """Of a hub name. It asks no host."""
    if downloads.fetched:
        return downloads.find(_item(source)) is not None
    with suppress(OSError, ValueError):
        return bool(_cached_snapshot(source, None, WEIGHTS, FileNotFoundError()))
    return False


def fetch_model(source: str, downloads: Downloads) -> list[Path]:
    """Plain files, since the hub's own cache is made of links, which many ways of copying lose."""
    if item := downloads.find(_item(source)):
        return item.files
    folder, commit = find_folder(source)
    if not any(any(folder.glob(pattern)) for pattern in WEIGHTS):
        raise InputError(f"Model {source}: has no weights that Transformers can load. Name another.")

    def copy(into: Path) -> None:
        for path in {*_deciding(folder), *folder.glob("README.md")}:
            shutil.copyfile(path, into / path.name)

    return downloads.add(_item(source), copy, commit).files


def _item(source: str) -> str:
    return f"models/{source.replace('/', '--')}"


def download_size(source: str, downloads: Downloads | None = None) -> int | None:
    """The bytes that `find_folder` would still download, or None where the hub does not say."""
    if Path(source).is_dir() or (downloads and downloads.fetched and find_folder(source, downloads=downloads)):
        return 0
    from huggingface_hub import snapshot_download

    with _from_hub(source):
        refusal = ask_hub(source, None)
        if refusal and is_outage(refusal):
            _cached_snapshot(source, None, WEIGHTS, refusal)
            return 0
        if refusal or not _lists_files(source, None):
            _download_by_name(source, None, ("config.json",))  # refuses a wrong name
            return 0 if is_at_hand(source, Downloads.of()) else None
        for pattern in WEIGHTS:
            files = snapshot_download(source, dry_run=True, **_wanted(pattern))
            if any(fnmatchcase(file.filename, pattern) for file in files):
                break
    sizes = [file.file_size for file in files if file.will_download]
    return None if None in sizes else sum(sizes)


@contextmanager
def _from_hub(source: str) -> Iterator[None]:
    if not is_hub_name(source):
        raise InputError(f"Model {source}: no such folder. Give a checkpoint's folder, or its name on the hub.")
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    try:
        yield
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's errors
        failed = f"Model {source}: is no folder, and cannot be fetched from the hub ({first_line(error)})."
        if is_outage(error):
            raise Unreachable(f"{failed} Give its folder, or a --cache that `nlichain fetch` has filled.") from None
        raise InputError(f"{failed} Check the name, or download it and give its folder.") from None


def _lists_files(source: str, commit: str | None) -> bool:
    """Return whether the hub lists this model's files. Some mirrors only serve them."""
    from huggingface_hub import list_repo_tree
    from huggingface_hub.errors import HfHubHTTPError

    try:
        return any(True for _ in list_repo_tree(source, revision=commit, recursive=True))
    except HfHubHTTPError:
        return False


def _download_listed(source: str, commit: str | None, patterns: Sequence[str]) -> Path:
    """Download the model's settings, and the files of the first of `patterns` that it has."""
    from huggingface_hub import snapshot_download

    for pattern in patterns:
        folder = Path(snapshot_download(source, revision=commit, **_wanted(pattern)))
        if any(folder.glob(pattern)):
            break
    return folder


def _download_by_name(source: str, commit: str | None, patterns: Sequence[str]) -> Path:
    """Do what `_download_listed` does by requesting each standard file name, as `from_pretrained` does.

    The weights come last, so a folder that has them is complete.
    """
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

    def download(name: str) -> Path:
        return Path(hf_hub_download(source, name, revision=commit))

    def download_if_present(name: str) -> Path | None:
        try:
            return download(name)
        except (EntryNotFoundError, HfHubHTTPError) as error:
            # A mirror's plain 404 lacks the hub's error code, and arrives as the cause of another error.
            response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
            if response is None or response.status_code != 404:
                raise
            return None

    folder = download("config.json").parent
    for name in STANDARD_FILES:
        download_if_present(name)
    for name in (pattern.replace("*", "") for pattern in patterns):
        if download_if_present(name):
            break
        if index := download_if_present(f"{name}.index.json"):
            for shard in sorted(set(json.loads(index.read_bytes())["weight_map"].values())):
                download(shard)
            break
    return folder


def _cached_snapshot(source: str, commit: str | None, patterns: Sequence[str], refusal: Exception) -> Path:
    """Return the model's folder in the hub's cache, or raise `refusal` if it has none of `patterns`."""
    from huggingface_hub import snapshot_download

    for pattern in patterns:
        with suppress(OSError):
            folder = Path(snapshot_download(source, revision=commit, local_files_only=True, **_wanted(pattern)))
            if any(folder.glob(pattern)):
                return folder
    raise refusal


def _wanted(pattern: str) -> dict[str, Any]:
    return {"allow_patterns": [*SETTINGS, "README.md", pattern], "ignore_patterns": "*/*"}


def _deciding(folder: Path) -> set[Path]:
    weights = next((files for pattern in WEIGHTS if (files := list(folder.glob(pattern)))), [])
    return {*weights, *(path for pattern in SETTINGS for path in folder.glob(pattern))}


def revision(folder: Path) -> str:
    """A hash of the files that decide what a checkpoint computes."""
    hashes = {}
    for path in _deciding(folder):
        with path.open("rb") as stream:
            hashes[path.name] = hashlib.file_digest(stream, "sha256").hexdigest()
    return digest(hashes)


def encoder_key(folder: Path, lowercase: bool, version: int = 1) -> str:
    return digest([revision(folder), lowercase, *([version] if version > 1 else [])])


def stated_licence(folder: Path) -> str | None:
    card = folder / "README.md"
    found = re.search(r"^license: *([\w.-]+)", card.read_text(errors="replace"), re.M) if card.exists() else None
    return found[1] if found else None
