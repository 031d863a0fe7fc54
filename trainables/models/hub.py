"""Find or download a checkpoint's files, and hash them, without importing torch."""

import hashlib
import json
import re
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import huggingface_hub  # This is fast, because the package imports each function only when it is first used.

from nlichain.trainables.common.downloads import MODELS, Downloads
from nlichain.trainables.common.drafts import is_idle
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.network import BadResponse, Unreachable, explaining, hub_requests

SETTINGS = ("*.json", "*.txt", "*.model", "*.codes", "*.jinja")
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference
# The files that Transformers requests by name, for a hub mirror that serves files and does not list them.
STANDARD_FILES = (
    *("README.md", "generation_config.json", "chat_template.jinja", "tokenizer.json", "tokenizer_config.json"),
    *("special_tokens_map.json", "added_tokens.json", "vocab.txt", "vocab.json", "merges.txt", "bpe.codes"),
    *("spm.model", "spiece.model", "sentencepiece.bpe.model", "sentencepiece.model", "tokenizer.model"),
    *("entity_vocab.json", "dict.txt", "adapter_config.json"),
)


def find_folder(
    source: str, commit: str | None = None, weights: bool = True, downloads: Downloads | None = None
) -> tuple[Path, str | None]:
    """Return a checkpoint's local folder and its commit on the Hugging Face Hub, downloading it if necessary.

    Args:
        source: A local folder, or a model's name on the Hub. The commit of a local folder is None.
        commit: The commit to download, or None for the latest.
        weights: Whether to download the weights as well as the config and tokenizer files.
        downloads: The study's cache. If `nlichain fetch` has filled it, the model must be in it, and no host is asked.

    Raises:
        Unreachable: The model is not on this machine, and the Hub cannot be reached or must not be asked.
        InputError: There is no such folder or model, or the Hub does not serve it.
        OutOfTime: The download did not finish within the time limit.
    """
    if Path(source).is_dir():
        return Path(source), None
    if downloads and downloads.fetched and is_hub_name(source):
        if (item := downloads.find(_cache_name(source))) is None:
            raise Unreachable(
                f"The model {source} is not in the cache {downloads.folder}. "
                "Download it there with `nlichain fetch`, on a machine with network access."
            )
        return item.folder, item.commit
    with _explaining_hub_errors(source):
        patterns = WEIGHTS if weights else ("config.json",)
        try:
            with hub_requests(source, commit):
                download = _download_listed if _lists_files(source, commit) else _download_by_name
                folder = download(source, commit, patterns)
        except Exception as error:
            folder = _cached_snapshot(source, commit, patterns, error)
    _remove_unfinished_files(folder.parents[1] / "blobs")
    return folder, folder.name


def _remove_unfinished_files(blobs: Path) -> None:
    """Remove what killed downloads of a model left in the Hub's cache. Its client never resumes or removes those."""
    with suppress(OSError):
        for path in filter(is_idle, blobs.glob("*.????????.incomplete")):
            path.unlink()


def is_hub_name(source: str) -> bool:
    """Return whether `source` has the form of a model's name on the Hub, and is not an existing folder."""
    return not Path(source).is_dir() and re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source) is not None


def is_model_downloaded(source: str, downloads: Downloads) -> bool:
    """Return whether the model with this Hub name is already on this machine, without contacting any host."""
    if downloads.fetched:
        return downloads.find(_cache_name(source)) is not None
    with suppress(OSError, ValueError):
        return bool(_cached_snapshot(source, None, WEIGHTS, FileNotFoundError()))
    return False


def fetch_model(source: str, downloads: Downloads) -> int:
    """Download a model from the Hub into the cache for offline use, and return its size in bytes.

    The files are copied, because the Hub's own cache consists of symbolic links, which many copying tools lose.
    """
    name = _cache_name(source)
    if item := downloads.find(name):
        return sum(path.stat().st_size for path in item.files)
    folder, commit = find_folder(source)
    if not any(any(folder.glob(pattern)) for pattern in WEIGHTS):
        raise InputError(f"The model {source} has no weights that Transformers can load. Choose another model.")

    def copy(into: Path) -> None:
        for path in {*_checkpoint_files(folder), *folder.glob("README.md")}:
            shutil.copyfile(path, into / path.name)

    size = sum(path.stat().st_size for path in downloads.stage(name, copy, commit).files)
    downloads.keep(name)
    return size


def _cache_name(source: str) -> str:
    return f"{MODELS}/{source.replace('/', '--')}"


def download_size(source: str, downloads: Downloads | None = None) -> int | None:
    """Return how many bytes of a model remain to be downloaded, or None if the Hub does not report file sizes."""
    if Path(source).is_dir() or (downloads and downloads.fetched and find_folder(source, downloads=downloads)):
        return 0
    with _explaining_hub_errors(source):
        try:
            with hub_requests(source, None):
                return _remaining_bytes(source)
        except Exception as error:
            _cached_snapshot(source, None, WEIGHTS, error)
            return 0


def _remaining_bytes(source: str) -> int | None:
    if not _lists_files(source, None):
        _download_by_name(source, None, ("config.json",))  # This raises if the name is wrong.
        return 0 if is_model_downloaded(source, Downloads.of()) else None
    for pattern in WEIGHTS:
        files = huggingface_hub.snapshot_download(source, dry_run=True, **_file_filter(pattern))
        if any(fnmatchcase(file.filename, pattern) for file in files):
            break
    sizes = [file.file_size for file in files if file.will_download]
    return None if None in sizes else sum(sizes)


def _explaining_hub_errors(source: str) -> AbstractContextManager[None]:
    """Check that `source` is a Hub name, and turn any error inside the block into a message for the user."""
    if not is_hub_name(source):
        raise InputError(
            f"The model {source} was not found: there is no such folder. "
            "Give a checkpoint's folder, or its name on the Hugging Face Hub."
        )
    return explaining(f"The model {source} is not a local folder, and could not be downloaded", on_hub=True)


def _lists_files(source: str, commit: str | None) -> bool:
    """Return whether the Hub lists this model's files. Some mirrors serve files but cannot list them."""
    from huggingface_hub.errors import HfHubHTTPError

    try:
        huggingface_hub.repo_info(source, revision=commit)
        return any(True for _ in huggingface_hub.list_repo_tree(source, revision=commit, recursive=True))
    except (HfHubHTTPError, BadResponse):
        return False


def _download_listed(source: str, commit: str | None, patterns: Sequence[str]) -> Path:
    """Download a model's config and tokenizer files, and the weights of the first of `patterns` that matches any."""
    for pattern in patterns:
        folder = Path(huggingface_hub.snapshot_download(source, revision=commit, **_file_filter(pattern)))
        if any(folder.glob(pattern)):
            break
    return folder


def _download_by_name(source: str, commit: str | None, patterns: Sequence[str]) -> Path:
    """Download a model without a file listing, by requesting each standard file name as `from_pretrained` does.

    The weights are those of the first of `patterns` that exists. They come last, so a folder that has them is complete.
    """
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

    def download(name: str) -> Path:
        return Path(huggingface_hub.hf_hub_download(source, name, revision=commit))

    def download_if_present(name: str) -> Path | None:
        try:
            return download(name)
        except (EntryNotFoundError, HfHubHTTPError) as error:
            # A mirror's plain 404 lacks the hub's error code, and arrives as the cause of another error.
            response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
            if response is None or response.status_code != 404:
                raise
            return None

    # An adapter has no config.json, and is refused later with its own message. A wrong name raises the Hub's error.
    config = download_if_present("config.json") or download_if_present("adapter_config.json") or download("config.json")
    folder = config.parent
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


def _cached_snapshot(source: str, commit: str | None, patterns: Sequence[str], hub_error: Exception) -> Path:
    """Return the model's folder in the Hub's local cache, or raise `hub_error` if no file there matches `patterns`."""
    for pattern in patterns:
        with suppress(OSError):
            folder = huggingface_hub.snapshot_download(
                source, revision=commit, local_files_only=True, **_file_filter(pattern)
            )
            if any(Path(folder).glob(pattern)):
                return Path(folder)
    raise hub_error


def _file_filter(pattern: str) -> dict[str, Any]:
    return {"allow_patterns": [*SETTINGS, "README.md", pattern], "ignore_patterns": "*/*"}


def _checkpoint_files(folder: Path) -> set[Path]:
    """Return a checkpoint's config and tokenizer files, and its weight files in the preferred format."""
    weights = next(filter(None, (list(folder.glob(pattern)) for pattern in WEIGHTS)), [])
    return {*weights, *(path for pattern in SETTINGS for path in folder.glob(pattern))}


def revision(folder: Path) -> str:
    """Return a hash of a checkpoint's config, tokenizer and weight files."""
    hashes = {}
    for path in _checkpoint_files(folder):
        with path.open("rb") as stream:
            hashes[path.name] = hashlib.file_digest(stream, "sha256").hexdigest()
    return digest(hashes)


def encoder_key(folder: Path, lowercase: bool, version: int, corrections: Sequence[str] = ()) -> str:
    """Return the hash that identifies an encoder in the store: of its files, and of these fields of `Encoder`."""
    parts = [revision(folder), lowercase, *corrections]
    return digest([*parts, version] if version > 1 else parts)


def stated_licence(folder: Path) -> str | None:
    """Return the licence that a checkpoint's model card declares, or None if it declares none."""
    card = folder / "README.md"
    match = re.search(r"^license: *([\w.-]+)", card.read_text(errors="replace"), re.M) if card.exists() else None
    return match[1] if match else None
