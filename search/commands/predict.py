"""Opens the model for `nlichain predict`, `evaluate` and `load`: an export, or a study folder's selected ensemble."""

import os
from contextlib import suppress
from pathlib import Path

from nlichain.ensembling.evaluation.scores import Scored
from nlichain.ensembling.selection.operators import Ensemble
from nlichain.ensembling.serving.export import CONFIG_FILE, Bundle, read_export
from nlichain.ensembling.serving.scoring import with_test_score
from nlichain.search.study.bundle import bundle_of, members_of
from nlichain.search.study.candidates import read_candidates
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.records import Manifest
from nlichain.search.study.selection import require_selection
from nlichain.trainables.common.environment import keep_private
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.split_names import TEST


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
    bundle = bundle_of(directory, manifest, members, selection.ensemble, selection.temperature)
    return with_test_score(bundle, _on_test(directory, manifest, selection.ensemble), selection.options.metric)


def _on_test(directory: StudyDirectory, manifest: Manifest, ensemble: Ensemble) -> Scored | None:
    """Return an ensemble's stored predictions on the test split, or None if they or the test labels are missing."""
    with suppress(InputError):  # the model can predict without them
        candidates = read_candidates(directory, manifest, None, directory.trials())
        if TEST in candidates.truth:
            pool = candidates.pool(TEST)
            if ensemble.members.keys() <= pool.probabilities.keys():
                return Scored(pool, ensemble.predict(pool.probabilities))
    return None
