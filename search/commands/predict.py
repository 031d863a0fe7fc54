"""`nlichain predict`: label a file of pairs with an export, or with a study folder's selected ensemble."""

import os
from pathlib import Path

from nlichain.ensembling.serving.export import CONFIG_FILE, Bundle, read_export
from nlichain.ensembling.serving.predict_file import Predicted, predict_file
from nlichain.search.study.bundle import bundle_of, members_of
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.selection import require_selection
from nlichain.trainables.common.environment import keep_private
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.sources import DataSource
from nlichain.trainables.data.reading.columns import Layout


def predict(model: str, file: DataSource, out: Path, layout: Layout, mediqa: bool) -> Predicted:
    return predict_file(open_bundle(model), file, out, layout, mediqa)


def open_bundle(location: str) -> Bundle:
    """Return the ensemble in an export, or the selected one in a study folder."""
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
