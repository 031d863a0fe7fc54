"""Reads, extends and writes a study folder's record of the pairs that trained or selected its models."""

import re
from collections.abc import Mapping
from dataclasses import replace

from nlichain.ensembling.candidates.kinds import PROMPTED
from nlichain.search.study.data.corpus import Corpus
from nlichain.search.study.data.seen_pairs import SeenPairs
from nlichain.search.study.directory import REVISIONS, SEEN, SPARE_SEEN, StudyDirectory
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


def with_seen(directory: StudyDirectory, corpus: Corpus) -> Corpus:
    """Return a study's pairs with the folder's record, extended by their train, dev and intermediate sets.

    Nothing is written.
    """
    sets = _training_sets(corpus)
    stored = stored_seen(directory)
    if stored is None or (not sets.keys() >= set(stored.sets) and _may_start_afresh(directory)):
        stored = SeenPairs.empty()
    return replace(corpus, seen=stored.including(sets, corpus.test))


def _training_sets(corpus: Corpus) -> Mapping[str, PairSet]:
    return {pairs.text_digest: pairs for pairs in (corpus.train, corpus.dev, *corpus.intermediates.values())}


def _may_start_afresh(directory: StudyDirectory) -> bool:
    """Return whether the folder holds only a failed or mistaken attempt, whose pairs no model depends on."""
    if directory.store.names(REVISIONS):
        return False
    trials = (*directory.trials(), *directory.trials("curve"))
    return not (
        any(trial.fixes_settings for trial in trials) or directory.names("candidates", rf"{PROMPTED.letter}\d+")
    )
