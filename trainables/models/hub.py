"""Where an encoder's files are, and which revision they are. Imports no torch."""

import hashlib
import re
from pathlib import Path

from nlichain.trainables.common.errors import InputError, first_line
from nlichain.trainables.common.hashing import digest

SETTINGS = ("*.json", "*.txt", "*.model", "*.codes", "*.jinja")
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference


def find_folder(source: str, commit: str | None = None, weights: bool = True) -> tuple[Path, str | None]:
    """The folder of a checkpoint, downloaded if `source` is a hub name, and its commit there."""
    if Path(source).is_dir():
        return Path(source), None
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source):
        raise InputError(f"Model {source}: no such folder. Give a checkpoint's folder, or its name on the hub.")
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    try:
        for pattern in WEIGHTS if weights else ["config.json"]:
            wanted = [*SETTINGS, "README.md", pattern]
            folder = Path(snapshot_download(source, revision=commit, allow_patterns=wanted, ignore_patterns="*/*"))
            if any(folder.glob(pattern)):
                break
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's errors
        raise InputError(
            f"Model {source}: is no folder, and cannot be fetched from the hub ({first_line(error)}). "
            "Check the name, or download it and give its folder."
        ) from None
    return folder, folder.name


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
