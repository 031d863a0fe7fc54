"""A study's selected ensemble as stored in selection.json, and the record of the ensembles scored on test."""

import shlex
from collections.abc import Iterable
from typing import Self

from nlichain.ensembling.candidates import bag_of_words
from nlichain.ensembling.candidates.candidate_set import CandidateSet
from nlichain.ensembling.selection.greedy import GreedyPath
from nlichain.ensembling.selection.operators import Ensemble
from nlichain.ensembling.selection.selector import Options, Selection, select
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.outputs import SELECTION
from nlichain.search.study.records import TRIAL_ID, Manifest, Scoring, Stored, Trial
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import digest

MOST_LISTED = 5  # earlier test scores in a warning


class SelectionRecord(Stored):
    """selection.json: an ensemble, and the options that selected it."""

    format: int = 1
    options: Options
    single: str  # the best single model
    ensemble: Ensemble
    temperature: float
    paths: tuple[GreedyPath, ...]
    pool: tuple[str, ...]  # the candidates that it chose from

    @classmethod
    def of(cls, selection: Selection) -> Self:
        return cls(options=selection.options, **vars(selection.choice))

    @property
    def trials(self) -> set[str]:
        """The ids in the pool that belong to trials and zero-shot models."""
        return set(filter(TRIAL_ID.fullmatch, self.pool))


def stored_selection(directory: StudyDirectory) -> SelectionRecord | None:
    remedy = f"`nlichain select {shlex.quote(directory.store.url)}` writes it again."
    return directory.read(SelectionRecord, SELECTION, remedy)


def require_selection(directory: StudyDirectory) -> SelectionRecord:
    selection = stored_selection(directory)
    if selection is None:
        raise InputError(f"{directory.store.url} has no {SELECTION}. Finish `nlichain run`, or run `nlichain select`.")
    return selection


def selected_again(directory: StudyDirectory, candidates: CandidateSet, stored: SelectionRecord) -> Selection:
    """Select the ensemble in `stored` again from the same models, so that its scores use the current test labels."""
    pool = candidates.with_candidates(model for model in candidates.selectable if model.id in stored.pool)
    selection = select(pool, stored.options) if pool.candidates else None
    if selection is None or selection.choice.ensemble != stored.ensemble:
        raise InputError(
            f"{directory.store.url}: the stored predictions no longer give the stored selection. "
            f"Run `nlichain report {shlex.quote(directory.store.url)}` to select again."
        )
    return selection


def with_scoring(manifest: Manifest, selection: Selection | None) -> tuple[Manifest, list[str]]:
    """Return the manifest with the selected ensemble's test score added, and a warning if others were scored before.

    Choosing among several ensembles by their test scores biases the chosen one's score.
    """
    if selection is None or selection.test is None:
        return manifest, []
    ensemble = selection.summary()["ensemble"]
    scoring = Scoring(key=digest([ensemble["operator"], ensemble["members"]]), accuracy=ensemble["test_accuracy"])
    others = [other for other in manifest.test_scorings if other.key != scoring.key]
    if len(others) == len(manifest.test_scorings):
        manifest = manifest.replace(test_scorings=(*others, scoring))
    if not others:
        return manifest, []
    accuracies = [f"{other.accuracy:.3f}" for other in others[-MOST_LISTED:]]
    if len(others) > MOST_LISTED:
        accuracies.insert(0, "…")
    selections = "1 other selection" if len(others) == 1 else f"{len(others)} other selections"
    warning = (
        f"test was scored before, in earlier runs, for {selections} (accuracy {', '.join(accuracies)}). If those "
        "scores guided what you tried or chose, the test score is optimistically biased"
    )
    return manifest, [warning]


def for_single_export(ensemble: Ensemble, best_single: str, trials: Iterable[Trial]) -> str:
    """Return the id of the model that `export --single` writes: the ensemble's only member, or the best single model.

    A bag of words is not a checkpoint, so the best trial or zero-shot model on dev takes its place.
    """
    name = next(iter(ensemble.members)) if len(ensemble.members) == 1 else best_single
    if name != bag_of_words.KIND.id(0):
        return name
    scores = {trial.id: trial.outcome.best.score for trial in trials if trial.status == "finished"}
    return max(sorted(scores), key=scores.__getitem__, default=name)
