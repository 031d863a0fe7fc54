"""Fits the models that need no Ray worker, such as a linear model, in the command's own process."""

import time

import numpy as np

from nlichain.ensembling.candidates.candidate import Candidate, Cost, Predictions
from nlichain.ensembling.candidates.kind import Kind
from nlichain.ensembling.candidates.kinds import KINDS
from nlichain.search.commands.steps.session import Session
from nlichain.search.study.candidates import store_candidates, stored_candidates
from nlichain.trainables.common.split_names import DEV, TEST


def fit_candidates(session: Session) -> None:
    """Fit and store one model of each registered kind that has a `fit` function, such as a linear model.

    A stored model is reused if its files are intact and the study's data and settings cannot have changed.
    """
    directory = session.directory
    current = {
        candidate.kind
        for candidate in stored_candidates(directory, session.manifest)
        if candidate.predictions.keys() == session.corpus.scored.keys()
        and candidate.preprocessing == session.manifest.preprocessing
        and all(directory.store.intact(entry) for fold in candidate.files for entry in fold)
    }
    may_have_changed = not any(trial.fixes_settings for trial in session.trials)  # the labels' names, for instance
    for kind in KINDS.values():
        if kind.fit and (may_have_changed or kind.name not in current):
            session.progress.say(f"Fitting {kind.id(0)}, {kind.title}")
            store_candidates(directory, session.manifest, kind, [_fitted(session, kind)])


def _fitted(session: Session, kind: Kind) -> Candidate:
    """Fit a model of this kind on train, or one for each fold, and return it with its dev and test predictions."""
    assert kind.fit and kind.load, "a kind that is fitted must also load"
    preprocessing = session.manifest.preprocessing
    corpus = session.corpus.preprocessed(preprocessing)
    labels = corpus.alphabetical_labels
    dev = np.empty((len(corpus.dev), len(labels)))
    test: list[np.ndarray] = []
    entries = []
    training_seconds = seconds_per_pair = 0.0
    for fold, part in enumerate(corpus.by_fold or [corpus]):
        started = time.perf_counter()
        files = kind.fit(part.train.texts, [pair.label or "" for pair in part.train.pairs])
        training_seconds += time.perf_counter() - started
        entries.append(f"models/{kind.id(0)}/fold-{fold + 1}")
        session.directory.store.replace(entries[-1], files)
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
        kind.id(0), kind.name, kind.title, preprocessing, files=files_by_fold, cost=cost, predictions=predictions
    )
