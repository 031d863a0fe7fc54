"""Brings a folder's trials in line with its stages: after an interruption, a new test split, `clean` or damage."""

from collections.abc import Callable, Sequence

import numpy as np

from nlichain.ensembling.evaluation.predictions import probabilities_csv
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.predictions import predicted, predictions_file, remove_predictions, whole_rows
from nlichain.search.study.records import Trial
from nlichain.search.tuning.plan import Plan
from nlichain.trainables.common.store import Damaged
from nlichain.trainables.stage import forget, is_trained, load_probabilities, predictions_part, stage_entry


def probabilities(plan: Plan, directory: StudyDirectory, trial: Trial, split: str) -> np.ndarray:
    """A finished trial's: the mean over its stages, or on dev each fold's own. Raises Damaged where one lacks them."""
    text = plan.cleaned(trial.strip_deid).splits[split].text_digest
    part = "result" if split == "dev" else predictions_part(split, text)
    found = [load_probabilities(directory.store, key, part) for key in trial.keys]
    if split != "dev" or plan.nodes(trial)[0].fold is None:
        return np.mean(found, axis=0)
    by_fold = np.argsort(plan.corpus.folds, kind="stable")
    return np.concatenate(found)[np.argsort(by_fold)]


def predictions_csv(plan: Plan, directory: StudyDirectory, trial: Trial, split: str) -> bytes:
    ids = [pair.id for pair in plan.corpus.splits[split].pairs]
    return probabilities_csv(ids, plan.corpus.label_names, probabilities(plan, directory, trial, split))


def write_predictions(plan: Plan, directory: StudyDirectory, trial: Trial) -> None:
    for split in reversed(plan.corpus.scored):  # dev last: with that file the trial can be selected
        directory.store.write(predictions_file(split, trial.id), predictions_csv(plan, directory, trial, split))


def resumed(plan: Plan, directory: StudyDirectory, trials: Sequence[Trial], say: Callable[[str], None]) -> list[Trial]:
    """Mend each finished trial's predictions. Reopen it where that fails, and any trial that is due a retry."""

    def runs_again(trial: Trial) -> bool:
        if trial.status != "finished":
            return trial.retry
        lacking = [split for split in plan.corpus.scored if not _mend(plan, directory, trial, split, say)]
        # A new test split is worth predicting, but not worth training a cleaned trial again.
        return "dev" in lacking or (bool(lacking) and _is_whole(directory, trial))

    return [reopened(plan, directory, trial) if runs_again(trial) else trial for trial in trials]


def _mend(plan: Plan, directory: StudyDirectory, trial: Trial, split: str, say: Callable[[str], None]) -> bool:
    """Returns whether the trial now has whole predictions on this split."""
    name, store = predictions_file(split, trial.id), directory.store
    stored = store.read(name)
    try:
        expected = predictions_csv(plan, directory, trial, split)
    except Damaged:
        rows = whole_rows(stored or b"", ["id", *plan.corpus.label_names]) or []
        if [row[0] for row in rows] == [pair.id for pair in plan.corpus.splits[split].pairs]:
            return True
        store.remove(name)
        return False
    if stored != expected:
        store.write(name, expected)
        if stored is not None:
            say(f"{name} was not as its stage holds it, and is written again")
    return True


def _is_whole(directory: StudyDirectory, trial: Trial) -> bool:
    return all(is_trained(directory.store, key) for key in trial.keys)


def reopened(plan: Plan, directory: StudyDirectory, trial: Trial) -> Trial:
    """A trial to run again. If its stages are whole, that only adds the predictions that they lack."""
    if trial.status == "finished":
        trial = trial.replace(protected=True, finished_before=True)
    trial = trial.replace(status="running", reason=None, retry=False)
    if not _is_whole(directory, trial):
        trial = plan.with_stages(trial)
        remove_predictions(directory, [trial.id])
    directory.save(trial)
    return trial


def forget_if_lost(plan: Plan, directory: StudyDirectory, trial: Trial) -> bool:
    """Remove a selected trial's stages that cannot be exported or scored on test. Returns whether any was."""
    store = directory.store
    unscored = plan.corpus.test is not None and trial.id not in predicted(directory, "test")
    lost = [
        key
        for key in trial.keys
        if not store.intact(stage_entry(key, "weights")) or (unscored and not is_trained(store, key))
    ]
    for key in lost:
        forget(store, key)
    return bool(lost)
