"""Writes the summary and the report to a folder, without replacing files that the user put there."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.records import Stored
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.migrations.outputs import recognise_outputs

SUMMARY = "summary.json"
REPORT = "report.html"
SELECTION = "selection.json"
EVALUATION = "evaluation.json"
WRITTEN = ".nlichain-files.json"
FIGURE_CREATOR = "nlichain report"


class Written(Stored):
    """The list of the output files that nlichain wrote."""

    format: int = 1
    files: dict[str, list[str]]  # name -> its checksum; while the file is being replaced, the old checksum too


def stored_summary(directory: StudyDirectory) -> dict[str, Any] | None:
    """Return summary.json, or None if it is missing or damaged. The records can always rebuild it."""
    with suppress(InputError):
        summary = directory.store.read_json(SUMMARY)
        return summary if isinstance(summary, dict) and {"ensemble", "prompting"} <= summary.keys() else None
    return None


def write_outputs(out: StudyDirectory, files: Mapping[str, bytes], in_study: bool) -> list[str]:
    """Write output files, and remove those of an earlier report that this one lacks.

    In a study folder, a file that nlichain wrote is replaced even if it was edited since, and a file of the user's is
    skipped. Outside a study folder, either is refused with an InputError.

    Returns:
        The names that were skipped.
    """
    store = out.store
    if store.local and Path(store.root, "tables").is_file():
        raise InputError(f"{store.url}/tables is a file, but the report needs a folder of that name. Move it away.")
    written = _written(out)
    present = {name: _checksum(data) for name in {*files, *written} if (data := store.read(name)) is not None}
    ours = {name for name, checksum in present.items() if checksum in written.get(name, ())}
    replaceable = ours | ({*written, SUMMARY, REPORT, SELECTION} if in_study else set())
    taken = files.keys() & present.keys() - replaceable
    if store.local and Path(store.root, "figures").is_file():
        taken |= {name for name in files if name.startswith("figures/")}
    if taken and not in_study:
        raise _not_ours(out, min(taken))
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
    return sorted(taken)


def require_replaceable(out: StudyDirectory, names: Iterable[str]) -> None:
    """Raise, before any slow work, the error that `write_outputs` would raise for these files outside a study."""
    written = _written(out)
    for name in names:
        if (data := out.store.read(name)) is not None and _checksum(data) not in written.get(name, ()):
            raise _not_ours(out, name)


def _not_ours(out: StudyDirectory, name: str) -> InputError:
    return InputError(
        f"{out.store.url}/{name} would be replaced, but nlichain did not write it, or it was edited since. "
        "Choose another --out, or move that file away."
    )


def output_names(out: StudyDirectory) -> list[str]:
    """Return the names of the output files that nlichain wrote to a study folder, with selection.json first."""
    return list(dict.fromkeys([SELECTION, SUMMARY, REPORT, *_written(out), WRITTEN]))


def as_json(value: object) -> str:
    return json.dumps(value, indent=1, allow_nan=False) + "\n"


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _written(out: StudyDirectory) -> dict[str, list[str]]:
    """Return the checksums of the files that nlichain wrote. If their list is lost, recognise them by content."""
    if written := out.read_if_intact(Written, WRITTEN):
        return {name: checksums for name, checksums in written.files.items() if ".." not in name}
    return {name: [_checksum(data)] for name, data in recognise_outputs(out.store).items()}
