"""Fits the models that need no Ray worker, such as the baselines, in the command's own process."""

import time
from collections.abc import Iterable
from itertools import count

import numpy as np

from nlichain.ensembling.candidates.candidate import Candidate, Cost, Predictions
from nlichain.ensembling.candidates.kind import Kind
from nlichain.ensembling.candidates.kinds import KINDS
from nlichain.search.commands.steps.session import Session
from nlichain.search.study.candidates import store_candidates, stored_candidates
from nlichain.search.study.data.corpus import Corpus
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.inputs import Inputs
from nlichain.search.study.predictions import models_with_files
from nlichain.search.study.records import Manifest
from nlichain.trainables.common.split_names import DEV, TEST


def fit_candidates(session: Session) -> None:
    """Fit and store one model of each registered kind that has a `fit` function, such as a baseline.

    A stored model is reused if its files are intact and the study's data and settings cannot have changed.
    """
    directory, manifest = session.directory, session.manifest
    current = _current_kinds(directory, manifest, session.corpus)
    may_have_changed = not any(trial.fixes_settings for trial in session.trials)  # the labels' names, for instance
    kinds = [kind for kind in KINDS.values() if kind.fit and (may_have_changed or kind.name not in current)]
    if kinds:
        session.progress.say(f"Fitting the {' and the '.join(kind.title for kind in kinds)}")
    store_fitted(directory, manifest, (_fitted(kind, directory, manifest, session.corpus) for kind in kinds))


def missing_baselines(directory: StudyDirectory, inputs: Inputs) -> list[Candidate]:
    """Fit and return the baselines that a study's folder lacks, as one from an earlier release does.

    Only the files of one that may be a member are written.
    There are none if the study's pairs cannot be read, or if it has no model to compare with them.
    """
    if inputs.corpus is None or not models_with_files(directory, DEV):
        return []
    current = _current_kinds(directory, inputs.manifest, inputs.corpus)
    kinds = [kind for kind in KINDS.values() if kind.baseline and kind.name not in current]
    return [_fitted(kind, directory, inputs.manifest, inputs.corpus) for kind in kinds]


def store_fitted(directory: StudyDirectory, manifest: Manifest, candidates: Iterable[Candidate]) -> None:
    """Store each of these candidates as the only one of its kind."""
    for candidate in candidates:
        store_candidates(directory, manifest, KINDS[candidate.kind], [candidate])
        if not candidate.files:  # An earlier run may have allowed it as a member.
            directory.store.remove(f"models/{candidate.id}")


def _current_kinds(directory: StudyDirectory, manifest: Manifest, corpus: Corpus) -> set[str]:
    """Return the names of the kinds of which a stored candidate is intact, and has predicted the current splits."""
    return {
        candidate.kind
        for candidate in stored_candidates(directory, manifest)
        if candidate.predictions.keys() == corpus.scored.keys()
        and candidate.preprocessing == manifest.preprocessing
        and bool(candidate.files) == _may_be_member(KINDS[candidate.kind], manifest)
        and all(directory.store.intact(entry) for fold in candidate.files for entry in fold)
    }


def _may_be_member(kind: Kind, manifest: Manifest) -> bool:
    """Return whether the study lets a model of this kind be selected. A baseline needs the study key of its name."""
    return kind.selectable and (not kind.baseline or bool(manifest.settings.get(kind.name)))


def _fitted(kind: Kind, directory: StudyDirectory, manifest: Manifest, corpus: Corpus) -> Candidate:
    """Fit a model of this kind on train, or one for each fold, and return it with its dev and test predictions.

    Its files are stored only if it may be selected. Otherwise nothing needs them, and words of the pairs could be
    guessed from them.
    """
    assert kind.fit and kind.load, "a kind that is fitted must also load"
    taken = models_with_files(directory, DEV)  # another tool's predictions may have any name
    model_id = next(name for name in map(kind.id, count()) if name not in taken)
    preprocessing = manifest.preprocessing
    corpus = corpus.preprocessed(preprocessing)
    labels = corpus.alphabetical_labels
    dev = np.empty((len(corpus.dev), len(labels)))
    test: list[np.ndarray] = []
    entries = []
    training_seconds = seconds_per_pair = 0.0
    for fold, part in enumerate(corpus.by_fold or [corpus]):
        started = time.perf_counter()
        files = kind.fit(part.train.texts, [pair.label or "" for pair in part.train.pairs], manifest.metric)
        training_seconds += time.perf_counter() - started
        if _may_be_member(kind, manifest):
            entries.append(f"models/{model_id}/fold-{fold + 1}")
            directory.store.replace(entries[-1], files)
        predict = kind.load(files, labels, preprocessing)
        held_out = corpus.rows_in(fold) if corpus.folds else slice(None)
        started = time.perf_counter()
        dev[held_out] = predict(part.dev.texts)
        seconds_per_pair += (time.perf_counter() - started) / len(part.dev)
        if corpus.test:
            test.append(predict(corpus.test.texts))
    predictions = {DEV: Predictions(dev[None])}
    if test:
        predictions[TEST] = Predictions(np.mean(test, axis=0, keepdims=True))
    files_by_fold = tuple((entry,) for entry in entries)
    cost = Cost(training_seconds, seconds_per_pair)
    return Candidate(
        model_id, kind.name, kind.title, preprocessing, files=files_by_fold, cost=cost, predictions=predictions
    )
