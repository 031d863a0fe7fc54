"""An ensemble as one self-contained folder: safetensors, tokenizers and JSON. No pickle, and no training text."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nlichain.ensembling.operators import Operator
from nlichain.trainables.common.errors import InputError, RunError
from nlichain.trainables.common.store import check_format

FORMAT = 2  # the newest. An export is written in the oldest that describes it
CONFIG_FILE = "ensemble.json"


@dataclass(frozen=True)
class Member:
    strip_deid: bool
    max_length: int
    tokenizer: str  # a hash: members that share it share tokens


@dataclass(frozen=True)
class EnsembleConfig:
    labels: list[str]  # the user's names, in the order of the ensemble's outputs
    meanings: list[str]  # of those names
    operator: Operator
    picks: list[str]
    temperature: float
    members: dict[str, Member]
    columns: dict[str, str]  # the study's `columns:` and `labels:`, so that its files read the same way
    label_meanings: dict[str, str]


@dataclass(frozen=True)
class Bundle:
    config: EnsembleConfig
    files: Callable[[str], dict[str, bytes]]  # a member's config, weights and tokenizer


def write_export(bundle: Bundle, card: str, out: Path) -> None:
    """The folder appears whole or not at all."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: already exists. Choose another --out, or remove it.")
    try:
        out.absolute().parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".export-", dir=out.absolute().parent))
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror}). Choose another --out.") from None
    try:
        draft, checksums = scratch / "model", {}
        needed = 1
        for name in bundle.config.members:
            (draft / "members" / name).mkdir(parents=True)
            files = bundle.files(name)
            needed = max(needed, _format_of(json.loads(files["config.json"]), bundle.config))
            checksums[name] = {file: hashlib.sha256(data).hexdigest() for file, data in files.items()}
            for file, data in files.items():
                (draft / "members" / name / file).write_bytes(data)
        (draft / "README.md").write_text(card, encoding="utf-8")
        (draft / CONFIG_FILE).write_text(
            json.dumps({"format": needed, **asdict(bundle.config), "files": checksums}, indent=1)
        )
        draft.replace(out)
    except OSError as error:
        raise RunError(f"Cannot write {out}: {error.strerror}.") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _format_of(member: dict[str, Any], config: EnsembleConfig) -> int:
    """Format 1's readers take a member's outputs for the ensemble's labels, and pad every model on the right."""
    pads_left = member["model_type"] == "xlnet" and "nlichain_version" in member
    return 2 if pads_left or member["nlichain_labels"] != config.meanings else 1


def read_export(folder: Path) -> Bundle:
    try:
        stored = json.loads((folder / CONFIG_FILE).read_bytes())
        check_format(stored, FORMAT, str(folder))
        checksums, _ = stored.pop("files"), stored.pop("format")
        config = EnsembleConfig(
            **stored | {"members": {name: Member(**each) for name, each in stored["members"].items()}}
        )
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder}: has no readable {CONFIG_FILE}. Give the --out folder of `nlichain export`."
        ) from None

    def files(name: str) -> dict[str, bytes]:
        found = {}
        for file, checksum in checksums[name].items():
            path = folder / "members" / name / file
            found[file] = path.read_bytes() if path.is_file() else b""
            if hashlib.sha256(found[file]).hexdigest() != checksum:
                raise InputError(f"{path}: is missing or damaged. Copy the export again.")
        return found

    return Bundle(config, files)
