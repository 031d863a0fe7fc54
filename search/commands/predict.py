"""`predict`: label a file with an export, or straight from a study folder."""

from pathlib import Path
from typing import TYPE_CHECKING

from nlichain.ensembling.export import CONFIG_FILE, Bundle, read_export
from nlichain.search.storage.bundle import bundle_of, require_selection
from nlichain.search.storage.directory import StudyDirectory
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.columns import Layout

if TYPE_CHECKING:
    from nlichain.ensembling.predictor import Predicted


def predict(model: str, file: Path, out: Path, layout: Layout, mediqa: bool) -> "Predicted":
    bundle = _bundle(model)
    from nlichain.ensembling.predictor import predict_file  # torch, once the model is known to be there

    return predict_file(bundle, file, out, layout, mediqa)


def _bundle(location: str) -> Bundle:
    if Path(location, CONFIG_FILE).exists():
        return read_export(Path(location))
    if not (directory := StudyDirectory(location)).is_study and not directory.has_study_files:
        raise InputError(f"{location}: is neither an export nor a study folder. Check the path.")
    return bundle_of(directory, directory.manifest(), require_selection(directory), directory.trials())
