"""An ensemble as one self-contained folder: safetensors, tokenizers and JSON. No pickle, and no training text."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nlichain.ensembling.selection.operators import Operator
from nlichain.trainables.common.errors import InputError, RunError
from nlichain.trainables.common.store import check_format
from nlichain.trainables.data.labels import is_number, label_name, spelling
from nlichain.trainables.data.reading.columns import Layout

FORMAT = 3  # the newest. An export is written in the oldest that describes it
CONFIG_FILE = "ensemble.json"


@dataclass(frozen=True)
class Member:
    strip_deid: bool
    max_length: int
    tokenizer: str  # a hash: members that share it share tokens
    checkpoints: tuple[str, ...] = ()  # their folders, unless it is one in members/<name>. It is their mean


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

    def layout(self, given: Layout) -> Layout:
        """How to read pairs to predict: as those that it was trained on, unless the user says otherwise."""
        columns = {**self.columns, **given.columns}
        return Layout(
            columns,
            {**self.label_meanings, **given.labels},
            optional=tuple(set(columns) - set(given.columns)),
            where=given.where,
            literal=frozenset(map(spelling, self.meanings)),
            labels_yield=not any(is_number(label_name(name)) for name in given.labels),
        )

    def checkpoints(self, member: str) -> tuple[str, ...]:
        return self.members[member].checkpoints or (member,)

    def folder(self, checkpoint: str) -> Path:
        return Path("members", checkpoint) if checkpoint in self.members else Path(checkpoint)


@dataclass(frozen=True)
class Bundle:
    config: EnsembleConfig
    files: Callable[[str], dict[str, bytes]]  # a checkpoint's config, weights and tokenizer


def require_new(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: already exists. Choose another --out, or remove it.")


def write_export(bundle: Bundle, card: str, out: Path) -> None:
    """The folder appears whole or not at all."""
    require_new(out)
    try:
        out.absolute().parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".export-", dir=out.absolute().parent))
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror}). Choose another --out.") from None
    try:
        draft, checksums, config = scratch / "model", {}, bundle.config
        needed, stored = 1, asdict(config)
        for name in (name for member in config.members for name in config.checkpoints(member)):
            (folder := draft / config.folder(name)).mkdir(parents=True)
            files = bundle.files(name)
            needed = max(needed, _format_of(json.loads(files["config.json"]), config))
            checksums[name] = {file: hashlib.sha256(data).hexdigest() for file, data in files.items()}
            for file, data in files.items():
                (folder / file).write_bytes(data)
        for member in stored["members"].values() if needed < 3 else ():
            del member["checkpoints"]
        (draft / "README.md").write_text(card, encoding="utf-8")
        (draft / CONFIG_FILE).write_text(json.dumps({"format": needed, **stored, "files": checksums}, indent=1))
        draft.replace(out)
    except OSError as error:
        raise RunError(f"Cannot write {out}: {error.strerror}.") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _format_of(member: dict[str, Any], config: EnsembleConfig) -> int:
    """Format 1's readers take a member's outputs for the ensemble's labels, and pad every model on the right.

    Format 2's look for one checkpoint a member, under members/.
    """
    if any(each.checkpoints for each in config.members.values()):
        return 3
    pads_left = member["model_type"] == "xlnet" and "nlichain_version" in member
    return 2 if pads_left or member["nlichain_labels"] != config.meanings else 1


def read_export(folder: Path) -> Bundle:
    try:
        stored = json.loads((folder / CONFIG_FILE).read_bytes())
        check_format(stored, FORMAT, str(folder))
        checksums, _ = stored.pop("files"), stored.pop("format")
        members = {
            name: Member(**each | {"checkpoints": tuple(each.get("checkpoints", ()))})
            for name, each in stored["members"].items()
        }
        config = EnsembleConfig(**stored | {"members": members})
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder}: has no readable {CONFIG_FILE}. Give the --out folder of `nlichain export`."
        ) from None

    def files(name: str) -> dict[str, bytes]:
        found = {}
        for file, checksum in checksums[name].items():
            path = folder / config.folder(name) / file
            found[file] = path.read_bytes() if path.is_file() else b""
            if hashlib.sha256(found[file]).hexdigest() != checksum:
                raise InputError(f"{path}: is missing or damaged. Copy the export again.")
        return found

    return Bundle(config, files)
