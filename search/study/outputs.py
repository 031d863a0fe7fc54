"""Writes the conclusions among files that may be the user's. Only our own are replaced or removed."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nlichain.search.study.directory import DamagedFile, StudyDirectory
from nlichain.search.study.records import FORMAT, Stored
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.store import Store
from nlichain.trainables.hyperparameters import SEARCHABLE

SUMMARY, REPORT = "summary.json", "report.html"
WRITTEN = ".nlichain-files.json"
# How to know our files where that list is lost, or where a release without it wrote them.
_SIGNATURES = {
    SUMMARY: b'\n "intermediate_stages_trained": ',
    "selection.json": b'\n "options": {\n  "metric": ',
    REPORT: b": nlichain report</title>",
}
_TABLE = re.compile(
    r"(headline|members|cost|encoder-by-chain|marks|equal-weight|stages|trials|data|overlap|one-sided|crossings|curve"
    r"|zero-shot|transfer|direct|two-stage|strategies|per-class"
    r"|prompting|prompting-cost|by-overlap|(confusion|errors-by-label|errors-by-kind)-(dev|test))\.tex"
)
_TABLE_SIGNATURE = b"% Needs \\usepackage{booktabs}\n"
_FIGURE = re.compile(rf"(greedy-paths|cost|encoder-by-chain|curve|{'|'.join(SEARCHABLE).replace('_', '-')})\.(pdf|svg)")
FIGURE_CREATOR = "nlichain report"
SUSPECTS = "tables/suspect-labels.csv"


class Written(Stored):
    format: int = FORMAT
    files: dict[str, list[str]]  # name -> its checksum; while it is being replaced, the old one too


def stored_summary(directory: StudyDirectory) -> dict[str, Any] | None:
    """None where it is missing or damaged: it is never more than a view of the records."""
    with suppress(InputError):
        summary = directory.store.read_json(SUMMARY)
        return summary if isinstance(summary, dict) and {"ensemble", "prompting"} <= summary.keys() else None
    return None


def write_outputs(out: StudyDirectory, files: Mapping[str, bytes], in_study: bool) -> list[str]:
    """Returns the names that were left out, because a file of the user's has them.

    Outside a study folder such a file is a refusal instead. Inside, what we wrote is replaced even if it has changed
    since, which mends it.
    """
    store = out.store
    if store.local and Path(store.root, "tables").is_file():
        raise InputError(f"{store.url}/tables: is a file, where the report needs a folder. Move it away.")
    written = _written(out)
    present = {name: _checksum(data) for name in {*files, *written} if (data := store.read(name)) is not None}
    ours = {name for name, checksum in present.items() if checksum in written.get(name, ())}
    replaceable = ours | ({*written, *_SIGNATURES} if in_study else set())
    blocked = store.local and Path(store.root, "figures").is_file()
    taken = sorted(
        files.keys() & present.keys() - replaceable | {n for n in files if blocked and n.startswith("figures/")}
    )
    if taken and not in_study:
        raise InputError(
            f"{store.url}/{taken[0]}: would be replaced, and nlichain did not write it, or it was edited since. "
            "Choose another --out, or move that file away."
        )
    new = {name: data for name, data in files.items() if name not in taken}
    listed = {name: [_checksum(data)] for name, data in new.items()}
    during = listed | {name: [present[name], *listed.get(name, ())] for name in ours}
    store.write_json(WRITTEN, Written(files=during).to_json())
    for name, data in new.items():
        if present.get(name) not in listed[name]:
            store.write(name, data)
    for name in ours - new.keys():
        store.remove(name)
    store.write_json(WRITTEN, Written(files=listed).to_json())
    return taken


def as_json(value: object) -> str:
    return json.dumps(value, indent=1, allow_nan=False) + "\n"


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _written(out: StudyDirectory) -> dict[str, list[str]]:
    with suppress(DamagedFile):
        if written := out.read(Written, WRITTEN):
            return {name: checksums for name, checksums in written.files.items() if ".." not in name}
    return {name: [_checksum(data)] for name in _recognised(out.store) if (data := out.store.read(name)) is not None}


def _recognised(store: Store) -> list[str]:
    names = [name for name, signature in _SIGNATURES.items() if signature in (store.read(name) or b"")]
    for name in store.names("tables") if names else ():
        if _TABLE.fullmatch(name) and (store.read(f"tables/{name}") or b"").startswith(_TABLE_SIGNATURE):
            names += [f"tables/{name}", f"tables/{name.removesuffix('.tex')}.csv"]
    signatures = {SUSPECTS: b"id,label,predicted,confidence"} | {
        f"figures/{name}": FIGURE_CREATOR.encode() for name in store.names("figures") if _FIGURE.fullmatch(name)
    }
    return names and names + [name for name, signature in signatures.items() if signature in (store.read(name) or b"")]
