"""Selects among a study's candidates, with the user's flags or with those of the last `nlichain select`."""

import shlex
from typing import Any

from nlichain.ensembling.candidates.candidate_set import CandidateSet
from nlichain.ensembling.selection.selector import Options, Selection, select
from nlichain.search.study.directory import DamagedFile, StudyDirectory
from nlichain.search.study.outputs import SELECTION
from nlichain.search.study.records import Trial
from nlichain.search.study.selection import SelectionRecord, stored_selection
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.metrics import Metric

Flags = dict[str, Any]  # the fields of `Options` that the user gave


def select_as_before(
    directory: StudyDirectory, candidates: CandidateSet, metric: Metric, trials: list[Trial], progress: Progress
) -> Selection | None:
    """Select with the flags of the last `nlichain select`, unless more trials have finished since.

    Returns:
        The selection, or None if there is no candidate to select.
    """
    if not candidates.selectable:
        return None
    options = Options(metric)
    try:
        stored = stored_selection(directory)
    except DamagedFile:
        progress.warn(f"{SELECTION} was damaged, so the ensemble is selected again, without the flags that it recorded")
        stored = None
    if stored and stored.options != options:
        finished = {trial.id for trial in trials if trial.status == "finished" or trial.finished_before}
        if stored.trials == finished and set(stored.options.members) <= candidates.candidates.keys():
            options = stored.options
        else:
            progress.warn("the models to choose from have changed, so the flags of the last `select` no longer apply")
    return select(candidates, options)


def select_with(directory: StudyDirectory, candidates: CandidateSet, metric: Metric, flags: Flags) -> Selection:
    """Select with the user's flags. `metric` is the study's, which a flag overrides."""
    if not candidates.selectable:
        raise InputError(
            f"{directory.store.url}: no trial has finished, so there is nothing to select from. Run the study first."
        )
    return select(candidates, Options(**{"metric": metric, **flags}))


def selected_again(directory: StudyDirectory, candidates: CandidateSet, stored: SelectionRecord) -> Selection:
    """Repeat the stored selection, so that its figures use the current test labels."""
    pool = candidates.with_candidates(model for model in candidates.selectable if model.id in stored.pool)
    selection = select(pool, stored.options) if pool.candidates else None
    if selection is None or selection.choice.ensemble != stored.ensemble:
        raise InputError(
            f"{directory.store.url}: the stored predictions no longer give the stored selection. "
            f"Run `nlichain report {shlex.quote(directory.store.url)}` to select again."
        )
    return selection
