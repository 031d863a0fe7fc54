"""Reads, extends and writes a study folder's record of the pairs that trained or selected its models."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nlichain.ensembling.candidates.kinds import PROMPTED
from nlichain.ensembling.serving.export import CONFIG_FILE, SEEN_FILE
from nlichain.search.study.data.corpus import Corpus
from nlichain.search.study.data.seen_pairs import SeenPairs, ids_among
from nlichain.search.study.directory import REVISIONS, SEEN, SPARE_SEEN, StudyDirectory
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.data.fingerprints import Fingerprints, fingerprints_of
from nlichain.trainables.data.pairs import PairSet

_START = re.compile(rb'\{"format":\d+,"sets":\[')  # of the record, even if the rest of it is damaged


def stored_seen(directory: StudyDirectory) -> SeenPairs | None:
    """Return the folder's record, or None if it is missing or damaged."""
    return directory.read_if_intact(SeenPairs, _file_name(directory))


def save_seen(directory: StudyDirectory, seen: SeenPairs) -> None:
    directory.write(_file_name(directory), seen, indent=None)


def _file_name(directory: StudyDirectory) -> str:
    """Return the record's file name. It is the spare one in an older folder where the user has a seen.json."""
    if SPARE_SEEN in directory.store.names():
        return SPARE_SEEN
    data = directory.store.read(SEEN)
    return SPARE_SEEN if data and not _START.match(data) else SEEN


def with_seen(directory: StudyDirectory, corpus: Corpus, encoders: Iterable[str] = ()) -> Corpus:
    """Return a study's pairs with the folder's record, extended by their train, dev and intermediate sets.

    `encoders` are the locations of the study's encoders. One that nlichain exported adds the pairs that it has seen.
    Nothing is written.
    """
    inherited = {digest(seen.encoded()): seen for seen in map(_seen_by_export, encoders) if seen}
    own = {pairs.text_digest: pairs for pairs in (corpus.train, corpus.dev, *corpus.intermediates.values())}
    sets: dict[str, PairSet | Fingerprints] = {**own, **inherited}
    stored = stored_seen(directory)
    if stored is None or (not sets.keys() >= set(stored.sets) and _may_start_afresh(directory)):
        stored = SeenPairs.empty()
    dev_ids = _dev_ids_in_training(corpus, [seen.values for seen in inherited.values()])
    return replace(corpus, seen=stored.including(sets, corpus.test).replace(dev_ids=dev_ids, is_complete=True))


def _dev_ids_in_training(corpus: Corpus, inherited: Sequence[np.ndarray]) -> tuple[str, ...]:
    """Return the ids of the dev pairs that are also in train or in another fold, or among the `inherited` ones."""
    train = fingerprints_of(corpus.train.texts)
    if not corpus.folds:
        return ids_among(Fingerprints(train, *inherited), corpus.dev)
    trained = (train[np.array(corpus.folds) != fold] for fold in range(len(corpus.by_fold)))
    parts = zip(trained, corpus.by_fold, strict=True)
    return tuple(pair_id for values, part in parts for pair_id in ids_among(Fingerprints(values, *inherited), part.dev))


def _seen_by_export(location: str) -> Fingerprints | None:
    """Return the record of the export whose checkpoint is at `location`, or None if it is another kind of encoder."""
    checkpoint = Path(location)
    if checkpoint.is_dir():
        for folder in (checkpoint, *checkpoint.parents[:3]):  # the deepest is members/<id>/fold-<n>
            if (folder / CONFIG_FILE).is_file() and (folder / SEEN_FILE).is_file():
                try:
                    return Fingerprints.decoded((folder / SEEN_FILE).read_text())
                except ValueError:
                    raise InputError(f"{folder / SEEN_FILE} is damaged. Export that model again.") from None
    return None


def _may_start_afresh(directory: StudyDirectory) -> bool:
    """Return whether the folder holds only a failed or mistaken attempt, whose pairs no model depends on."""
    if directory.store.names(REVISIONS):
        return False
    trials = (*directory.trials(), *directory.trials("curve"))
    return not (
        any(trial.fixes_settings for trial in trials) or directory.names("candidates", rf"{PROMPTED.letter}\d+")
    )
