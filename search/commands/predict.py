"""`predict`: label a file with an export, or straight from a study folder."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from nlichain.ensembling.serving.export import CONFIG_FILE, Bundle, read_export
from nlichain.search.study.bundle import bundle_of, require_selection
from nlichain.search.study.directory import StudyDirectory
from nlichain.trainables.common.environment import keep_private
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.sources import DataSource
from nlichain.trainables.data.reading.columns import Layout

if TYPE_CHECKING:
    from nlichain.ensembling.serving.predictor import Predicted


def predict(model: str, file: DataSource, out: Path, layout: Layout, mediqa: bool) -> "Predicted":
    bundle = open_bundle(model)
    from nlichain.ensembling.serving.predictor import predict_file  # torch, once the model is known to be there

    return predict_file(bundle, file, out, layout, mediqa)


def open_bundle(location: str) -> Bundle:
    keep_private()
    if ((folder := Path(os.path.expanduser(location))) / CONFIG_FILE).exists():  # noqa: PTH111 (Path raises on ~name)
        return read_export(folder)
    if not (directory := StudyDirectory(location)).is_study and not directory.has_study_files:
        raise InputError(f"{location}: is neither an export nor a study folder. Check the path.")
    return bundle_of(directory, directory.manifest(), require_selection(directory), directory.trials())
