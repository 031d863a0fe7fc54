"""What `export --single` hands over, and what it costs against the ensemble."""

from collections.abc import Callable

import numpy as np

from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.ensembling.evaluation.significance import compare
from nlichain.ensembling.selection.calibration import fit_temperature
from nlichain.ensembling.selection.operators import Ensemble
from nlichain.ensembling.selection.selector import Selection
from nlichain.ensembling.serving.export import Bundle
from nlichain.search.report.card import Single
from nlichain.search.study.bundle import bundle_of
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.inputs import Inputs
from nlichain.search.study.records import Trial
from nlichain.search.study.selection import SelectionRecord
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.labels import match_head
from nlichain.trainables.data.pairs import PairSet


def single_bundle(
    directory: StudyDirectory,
    inputs: Inputs,
    trials: list[Trial],
    choice: SelectionRecord,
    scored: Selection,
    say: Callable[[str], None],
) -> tuple[Bundle, Single]:
    """Of the best single trial, or of a selection's only member."""
    manifest, corpus, members = inputs.manifest, inputs.corpus, choice.ensemble.members
    name = next(iter(members)) if len(members) == 1 else choice.single
    alone = bundle_of(directory, manifest, choice.replace(ensemble=Ensemble("sum", (name,))), trials)
    trial = next(trial for trial in trials if trial.id == name)
    match = match_head(manifest.encoders[trial.encoder].head or (), manifest.meanings) if trial.is_zero_shot else None
    fitted = sum(label is not None for label in match or ()) > len(manifest.meanings)
    if fitted and corpus is None:
        raise InputError(
            f"--single: {name} has more labels than the study, and merging them takes the training pairs: "
            f"{inputs.unreadable or inputs.outdated} Restore the files, or export without --single."
        )
    from nlichain.ensembling.serving.predictor import Predictor
    from nlichain.ensembling.serving.single import single_model

    temperature = fit_temperature("sum", scored.dev.probabilities[name], scored.dev.gold)
    bundle = single_model(alone, name, temperature, _texts(corpus.train) if corpus else [])
    altered = fitted or len(trial.stages) > 1

    def predictions(pool: Pool | None, pairs: PairSet | None) -> np.ndarray | None:
        if pool is not None and not altered:
            return pool.probabilities[name].argmax(1)
        if pool is None or pairs is None:
            return None
        say(f"Scoring it on {len(pairs):,} pairs")
        order = np.array([pool.labels.index(label) for label in manifest.labels])
        return order[Predictor(bundle).probabilities(_texts(pairs)).argmax(1)]

    test, differs = scored.test, None
    on_test = predictions(test, corpus.test if corpus else None)
    if fitted and corpus:
        pool, own = (test, on_test) if test else (scored.dev, predictions(scored.dev, corpus.dev))
        differs = int((own != pool.probabilities[name].argmax(1)).sum()), len(pool.gold)
    against = None
    if test is not None and on_test is not None:
        against = compare(test, scored.comparisons["test"].second.predictions, on_test)
    unmeasured = "the test pairs cannot be read" if test else "the study has no labelled test split"
    return bundle, Single(name, len(trial.stages), temperature, scored.options.metric, against, unmeasured, differs)


def _texts(pairs: PairSet) -> list[tuple[str, str]]:
    return [(pair.premise, pair.hypothesis) for pair in pairs.pairs]
