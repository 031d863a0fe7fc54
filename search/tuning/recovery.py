"""Writes trials' predictions files from the probabilities that are stored with their models.

After an interruption, `clean`, damage or a new test split, a missing or wrong file is rewritten from those
probabilities. If they are lost too, the trial may be reopened, to predict from its weights or to train again.
"""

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
    """Return a finished trial's probabilities on a split, with shape (n_pairs, n_labels).

    With folds, each dev pair gets the probabilities of the fold that held it out, and each test pair gets the mean
    over all folds.

    Raises:
        Damaged: If the stored probabilities of one of the trial's stages are missing or damaged.
    """
    text_digest = plan.cleaned(trial.strip_deid).splits[split].text_digest
    part = "result" if split == "dev" else predictions_part(split, text_digest)
    by_stage = [load_probabilities(directory.store, key, part) for key in trial.keys]
    if split != "dev" or plan.stages_of(trial)[0].fold is None:
        return np.mean(by_stage, axis=0)
    rows_in_fold_order = np.argsort(plan.corpus.folds, kind="stable")
    return np.concatenate(by_stage)[np.argsort(rows_in_fold_order)]


def _predictions_csv(plan: Plan, directory: StudyDirectory, trial: Trial, split: str) -> bytes:
    ids = [pair.id for pair in plan.corpus.splits[split].pairs]
    return probabilities_csv(ids, plan.corpus.label_names, probabilities(plan, directory, trial, split))


def write_predictions(plan: Plan, directory: StudyDirectory, trial: Trial) -> None:
    """Write a finished trial's predictions file for each scored split."""
    for split in reversed(plan.corpus.scored):  # dev is written last, because that file makes the trial selectable
        directory.store.write(predictions_file(split, trial.id), _predictions_csv(plan, directory, trial, split))


def resumed(plan: Plan, directory: StudyDirectory, trials: Sequence[Trial], say: Callable[[str], None]) -> list[Trial]:
    """Return the stored trials ready for a new run, and rewrite the finished ones' missing or wrong predictions files.

    A trial is reopened if its predictions cannot be restored from its stages, or if it failed and is marked for a
    retry. `say` gets a message for each file that had to be replaced.
    """

    def must_run_again(trial: Trial) -> bool:
        if trial.status != "finished":
            return trial.retry
        missing = [
            split for split in plan.corpus.scored if not _restore_predictions(plan, directory, trial, split, say)
        ]
        # Missing test predictions are worth computing from stored weights, but not worth training the trial again.
        return "dev" in missing or (bool(missing) and _all_stages_stored(directory, trial))

    return [reopened(plan, directory, trial) if must_run_again(trial) else trial for trial in trials]


def _restore_predictions(
    plan: Plan, directory: StudyDirectory, trial: Trial, split: str, say: Callable[[str], None]
) -> bool:
    """Rewrite a trial's predictions file if it differs from the probabilities stored with the trial's model.

    Return whether the trial now has a complete file.
    """
    name = predictions_file(split, trial.id)
    stored = directory.store.read(name)
    header = ["id", *plan.corpus.label_names]
    ids = [pair.id for pair in plan.corpus.splits[split].pairs]
    try:
        expected = _predictions_csv(plan, directory, trial, split)
    except Damaged:  # The stages are gone, so the file is kept if it has a row for every pair.
        if [row[0] for row in whole_rows(stored or b"", header, ids) or ()] == ids:
            return True
        directory.store.remove(name)
        return False
    if stored != expected:
        directory.store.write(name, expected)
        if stored is not None and whole_rows(stored, header, ids) != whole_rows(expected, header, ids):
            say(f"{name} did not match the probabilities stored with the trial's model, so it was written again")
    return True


def _all_stages_stored(directory: StudyDirectory, trial: Trial) -> bool:
    return all(is_trained(directory.store, key) for key in trial.keys)


def reopened(plan: Plan, directory: StudyDirectory, trial: Trial) -> Trial:
    """Mark a trial as running again, save it, and return it.

    If all its stages are still stored, running it only computes the missing predictions. Otherwise it trains again.
    """
    if trial.status == "finished":
        trial = trial.replace(protected=True, finished_before=True)
    trial = trial.replace(status="running", reason=None, retry=False)
    if not _all_stages_stored(directory, trial):
        trial = plan.with_stages(trial)
        remove_predictions(directory, [trial.id])
    directory.save(trial)
    return trial


def forget_if_lost(plan: Plan, directory: StudyDirectory, trial: Trial) -> bool:
    """Remove those stages of a selected trial that are too damaged to export it or to score it on the test split.

    Returns:
        Whether any stage was removed, in which case the trial must be trained again.
    """
    store = directory.store
    lacks_test_predictions = plan.corpus.test is not None and trial.id not in predicted(directory, "test")
    unusable = [
        key
        for key in trial.keys
        if not store.intact(stage_entry(key, "weights")) or (lacks_test_predictions and not is_trained(store, key))
    ]
    for key in unusable:
        forget(store, key)
    return bool(unusable)
