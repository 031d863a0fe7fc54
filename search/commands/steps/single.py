"""Builds the one checkpoint of `export --single`, and compares it with the ensemble."""

from collections.abc import Callable

import numpy as np

from nlichain.ensembling.candidates.candidate import Candidate
from nlichain.ensembling.candidates.kinds import TRIAL, ZERO_SHOT
from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.ensembling.evaluation.significance import compare
from nlichain.ensembling.selection.calibration import fit_temperature
from nlichain.ensembling.selection.operators import Ensemble
from nlichain.ensembling.selection.selector import Selection
from nlichain.ensembling.serving.export import Bundle
from nlichain.ensembling.serving.predictor import Predictor
from nlichain.search.report.card import Single
from nlichain.search.study.bundle import bundle_of, members_of
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.inputs import Inputs
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.split_names import TEST
from nlichain.trainables.data.labels import match_head
from nlichain.trainables.data.pairs import PairSet


def single_bundle(
    directory: StudyDirectory, inputs: Inputs, selection: Selection, say: Callable[[str], None]
) -> tuple[Bundle, Candidate, Single]:
    """Return the best single model, or the ensemble's only member, as one checkpoint.

    Returns:
        The bundle to export, the candidate that it was made from, and how it compares with the ensemble.
    """
    manifest, corpus = inputs.manifest, inputs.corpus
    members = selection.choice.ensemble.members
    name = next(iter(members)) if len(members) == 1 else selection.choice.single
    alone = Ensemble("sum", (name,))
    (model,) = members_of(directory, manifest, alone)
    if model.kind not in (TRIAL.name, ZERO_SHOT.name):
        raise InputError(
            f"--single: the best model, {name}, is not a Transformers checkpoint. Export without --single."
        )
    bundle = bundle_of(directory, manifest, [model], alone, 1.0)
    match = None if model.fine_tuning else match_head(manifest.encoders[model.source].head or (), manifest.meanings)
    needs_head_fit = sum(label is not None for label in match or ()) > len(manifest.meanings)
    if needs_head_fit and corpus is None:
        raise InputError(
            f"--single: {name} has more labels than the study, and merging them needs the training pairs: "
            f"{inputs.unreadable or inputs.outdated} Restore the files, or export without --single."
        )
    from nlichain.ensembling.serving.single import single_model  # imports torch

    temperature = fit_temperature("sum", selection.dev.probabilities[name], selection.dev.gold)
    bundle = single_model(bundle, name, temperature, corpus.train.texts if corpus else [])

    def predicted_labels(pool: Pool | None, pairs: PairSet | None) -> np.ndarray | None:
        if pool is not None and not needs_head_fit and len(model.files) == 1:  # the checkpoint is unchanged
            return pool.probabilities[name].argmax(1)
        if pool is None or pairs is None:
            return None
        say(f"Scoring the single model on {len(pairs):,} pairs")
        index_in_pool = np.array([pool.labels.index(label) for label in manifest.labels])
        return index_in_pool[Predictor(bundle).probabilities(pairs.texts).argmax(1)]

    test = selection.test
    on_test = predicted_labels(test, corpus.test if corpus else None)
    changed_by_fit = None
    if needs_head_fit and corpus:
        pool = test or selection.dev
        labels = on_test if test else predicted_labels(pool, corpus.dev)
        changed_by_fit = int((labels != pool.probabilities[name].argmax(1)).sum()), len(pool.gold)
    comparison = None
    if test is not None and on_test is not None:
        comparison = compare(test, selection.comparisons[TEST].second.predictions, on_test)
    why_unmeasured = "the test pairs cannot be read" if test else "the study has no labelled test split"
    metric = selection.options.metric
    return (
        bundle,
        model,
        Single(name, len(model.files), temperature, metric, comparison, why_unmeasured, changed_by_fit),
    )
