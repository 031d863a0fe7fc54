"""Opens the model for `nlichain predict` and `load`: an export, or a study folder's selected ensemble."""

import os
from pathlib import Path

from nlichain.ensembling.serving.export import CONFIG_FILE, Bundle, read_export
from nlichain.search.study.bundle import bundle_of, members_of
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.selection import require_selection
from nlichain.trainables.common.environment import keep_private
from nlichain.trainables.common.errors import InputError


def open_bundle(location: str) -> Bundle:
    """Return the ensemble at `location`, which is an exported model or a study folder with a selected ensemble."""
    keep_private()
    folder = Path(os.path.expanduser(location))  # noqa: PTH111 (Path raises on ~name)
    if (folder / CONFIG_FILE).exists():
        return read_export(folder)
    directory = StudyDirectory(location)
    if not directory.is_study and not directory.has_study_files:
        raise InputError(f"{location} is neither an export nor a study folder. Check the path.")
    manifest = directory.manifest()
    selection = require_selection(directory)
    members = members_of(directory, manifest, selection.ensemble)
    return bundle_of(directory, manifest, members, selection.ensemble, selection.temperature)
