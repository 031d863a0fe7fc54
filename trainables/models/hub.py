"""Where an encoder's files are, and which revision they are. Imports no torch."""

import hashlib
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from nlichain.trainables.common.errors import InputError, first_line
from nlichain.trainables.common.hashing import digest

SETTINGS = ("*.json", "*.txt", "*.model", "*.codes", "*.jinja")
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference
PATIENCE = 10.0  # seconds for the hub's first answer
_silent_until = 0.0  # so that a study of many encoders waits for a silent hub once


def find_folder(source: str, commit: str | None = None, weights: bool = True) -> tuple[Path, str | None]:
    """The folder of a checkpoint, downloaded if `source` is a hub name, and its commit there."""
    if Path(source).is_dir():
        return Path(source), None
    with _from_hub(source):
        refusal = _ask_hub(source, commit)
        folder = _snapshot(source, commit, WEIGHTS if weights else ["config.json"], refusal)
    return folder, folder.name


def download_size(source: str) -> int | None:
    """The bytes that `find_folder` would still download, or None where the hub does not say."""
    if Path(source).is_dir():
        return 0
    from huggingface_hub import snapshot_download

    with _from_hub(source):
        if refusal := _ask_hub(source, None):
            _snapshot(source, None, WEIGHTS, refusal)
            return 0
        for pattern in WEIGHTS:
            files = snapshot_download(source, dry_run=True, **_wanted(pattern))
            if any(fnmatchcase(file.filename, pattern) for file in files):
                break
    sizes = [file.file_size for file in files if file.will_download]
    return None if None in sizes else sum(sizes)


@contextmanager
def _from_hub(source: str) -> Iterator[None]:
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source):
        raise InputError(f"Model {source}: no such folder. Give a checkpoint's folder, or its name on the hub.")
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    try:
        yield
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's errors
        raise InputError(
            f"Model {source}: is no folder, and cannot be fetched from the hub ({first_line(error)}). "
            "Check the name, or download it and give its folder."
        ) from None


def _ask_hub(source: str, commit: str | None) -> Exception | None:
    """Why the hub will not serve this model, if it will not. A download would wait for a silent one without end."""
    from huggingface_hub import model_info

    global _silent_until
    answers: SimpleQueue[Exception | None] = SimpleQueue()

    def ask() -> None:  # in a thread, since the client's timeout is for each address, and not for looking them up
        try:
            model_info(source, revision=commit, timeout=2 * PATIENCE)
            answers.put(None)
        except Exception as error:
            answers.put(error)

    if time.monotonic() >= _silent_until:
        Thread(target=ask, daemon=True).start()
        try:
            return answers.get(timeout=PATIENCE)
        except Empty:
            _silent_until = time.monotonic() + 6 * PATIENCE
    return TimeoutError(f"it did not answer in {PATIENCE:g} seconds")


def _snapshot(source: str, commit: str | None, patterns: Sequence[str], refusal: Exception | None) -> Path:
    """With the first of `patterns` that the model has. After a refusal, only what is already here will do."""
    from huggingface_hub import snapshot_download

    for pattern in patterns:
        with suppress(OSError) if refusal else nullcontext():
            folder = Path(
                snapshot_download(source, revision=commit, local_files_only=bool(refusal), **_wanted(pattern))
            )
            if any(folder.glob(pattern)):
                return folder
    if refusal:
        raise refusal
    return folder


def _wanted(pattern: str) -> dict[str, Any]:
    return {"allow_patterns": [*SETTINGS, "README.md", pattern], "ignore_patterns": "*/*"}


def revision(folder: Path) -> str:
    """A hash of the files that decide what a checkpoint computes."""
    weights = next((files for pattern in WEIGHTS if (files := list(folder.glob(pattern)))), [])
    hashes = {}
    for path in {*weights, *(path for pattern in SETTINGS for path in folder.glob(pattern))}:
        with path.open("rb") as stream:
            hashes[path.name] = hashlib.file_digest(stream, "sha256").hexdigest()
    return digest(hashes)


def encoder_key(folder: Path, lowercase: bool, version: int = 1) -> str:
    return digest([revision(folder), lowercase, *([version] if version > 1 else [])])


def stated_licence(folder: Path) -> str | None:
    card = folder / "README.md"
    found = re.search(r"^license: *([\w.-]+)", card.read_text(errors="replace"), re.M) if card.exists() else None
    return found[1] if found else None
