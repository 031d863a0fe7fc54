"""The earlier revisions of a study. Each is a complete study folder, `revisions/<number>/`."""

import shlex
from collections.abc import Callable, Iterator

from nlichain.search.study.candidates import CANDIDATES, stored_candidates
from nlichain.search.study.data.splits import Splits
from nlichain.search.study.directory import (
    DATA_CHECK,
    MANIFEST,
    REVISIONS,
    SEEN,
    SLICES,
    SPARE_SEEN,
    SPLITS,
    STUDY_FILE,
    StudyDirectory,
)
from nlichain.search.study.outputs import SELECTION, output_names
from nlichain.search.study.records import Manifest
from nlichain.search.study.seen import save_seen, stored_seen
from nlichain.search.study.stored_splits import read_splits, save_splits
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.stage import encoder_entry

_UNFINISHED = ".unfinished"  # marks a revision's folder as nlichain's until its study.json is written
_RESULTS = ("trials", "curve", CANDIDATES, "predictions")


def earlier_revisions(directory: StudyDirectory, revision: int) -> Iterator[StudyDirectory]:
    """Yield the folders of the revisions before this one that still exist, the latest first."""
    top = directory.store.url.removesuffix(f"/{REVISIONS}/{revision}")
    folders = (StudyDirectory(f"{top}/{REVISIONS}/{number}") for number in range(revision - 1, 0, -1))
    return (folder for folder in folders if folder.is_study)


def is_earlier_revision(directory: StudyDirectory, manifest: Manifest) -> bool:
    """Return whether this folder is one of another study folder's earlier revisions."""
    top = directory.store.url.removesuffix(f"/{REVISIONS}/{manifest.revision}")
    return top != directory.store.url and StudyDirectory(top).is_study


def next_revision(directory: StudyDirectory) -> int:
    """Return the number that follows those of the folder's earlier revisions."""
    return 1 + max((int(name) for name in directory.store.names(REVISIONS) if name.isdecimal()), default=0)


def moved_revision(directory: StudyDirectory, manifest: Manifest) -> StudyDirectory | None:
    """Return the complete copy of the revision that `manifest` describes, or None if it has none."""
    copy = StudyDirectory(f"{directory.store.url}/{REVISIONS}/{manifest.revision}")
    copied = copy.manifest_if_intact()
    return copy if copied and copied.id == manifest.id else None


def with_selection(directory: StudyDirectory, warn: Callable[[str], None]) -> StudyDirectory:
    """Return a study's folder or, while a new revision has no selected ensemble yet, the last revision that has one."""
    if directory.store.read(SELECTION) is None:
        for folder in earlier_revisions(directory, next_revision(directory)):
            if folder.store.read(SELECTION) is not None:
                warn(
                    f"the newest revision of {directory.store.url} is unfinished, so {folder.store.url} is used. Run "
                    "the study again to finish it"
                )
                return folder
    return directory


def require_not_moved(directory: StudyDirectory) -> None:
    """Refuse a folder whose results were being moved to `revisions/` when a command was killed."""
    if copy := moved_revision(directory, directory.manifest()):
        url = directory.store.url
        raise InputError(
            f"{url}: a new revision was interrupted as it began. Run `nlichain run STUDY --out {shlex.quote(url)}` "
            f"again. The earlier revision is in {copy.store.url}."
        )


def discard_unfinished_copy(directory: StudyDirectory, manifest: Manifest) -> None:
    """Remove an incomplete copy of the current revision, which a killed command left."""
    folder = f"{REVISIONS}/{manifest.revision}"
    if directory.store.read(f"{folder}/{_UNFINISHED}") is not None and not moved_revision(directory, manifest):
        for name in sorted(directory.store.names(folder), key=lambda name: name == _UNFINISHED):
            directory.store.remove(f"{folder}/{name}")
        directory.store.remove(folder)


def keep_revision(directory: StudyDirectory, manifest: Manifest, splits: Splits) -> StudyDirectory:
    """Move a revision's results and models to a folder of their own, and return it. The caller holds the lease.

    Everything is copied before anything is deleted, and the copy's study.json is written last. So after a kill, calling
    this again completes the move. Intermediate stages, encoders and cached replies stay for the next revision.

    Args:
        directory: The study's folder.
        manifest: The revision to move, which is the one at the top of that folder.
        splits: The next revision's splits. Their `known` holds this revision's pairs.
    """
    store = directory.store
    folder = f"{REVISIONS}/{manifest.revision}"
    copy = moved_revision(directory, manifest)
    if copy is None:
        if store.names(folder):
            raise InputError(f"{store.url}/{folder} exists, but this study needs that name. Move it away.")
        stored = read_splits(directory) or Splits(fractions=splits.fractions)
        known = stored.known or splits.known
        save_splits(directory, stored.replace(known=known))
        if known and stored_seen(directory) is None:
            save_seen(directory, known.as_seen())
        store.touch(f"{folder}/{_UNFINISHED}", create=True)
        tokenizers = (encoder_entry(encoder.key, "tokenizer") for encoder in manifest.encoders.values())
        records = ("prefixes", DATA_CHECK, SEEN, SPARE_SEEN, SLICES, SPLITS, STUDY_FILE)
        for name in (*_results(directory, manifest), *tokenizers, *records, MANIFEST):
            store.copy(name, f"{folder}/{name}")
        copy = StudyDirectory(f"{store.url}/{folder}")
    store.remove(f"{folder}/{_UNFINISHED}")
    for name in _results(copy, manifest):
        store.remove(name)
    return copy


def _results(directory: StudyDirectory, manifest: Manifest) -> list[str]:
    """Return the files and folders that only this revision uses: its outputs, its records and its models."""
    trials = (*directory.trials(), *directory.trials("curve"))
    fitted = (entry for model in stored_candidates(directory, manifest) for fold in model.files for entry in fold)
    return [
        *output_names(directory),
        *_RESULTS,
        *(f"stages/{key}" for trial in trials for key in trial.keys),
        *(entry for entry in fitted if entry.startswith("models/")),
    ]
