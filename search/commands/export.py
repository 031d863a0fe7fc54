"""`export`: the selected ensemble as one folder with its model card, and as an MLflow model."""

from pathlib import Path

from nlichain.ensembling.export import EnsembleConfig, write_export
from nlichain.search.commands.steps.conclusions import inputs_again
from nlichain.search.commands.steps.selection import select_study
from nlichain.search.report.card import model_card
from nlichain.search.report.options import ReportOptions
from nlichain.search.storage.bundle import bundle_of, require_selection
from nlichain.search.storage.directory import StudyDirectory
from nlichain.search.tracking.process import STUDY_RUN, Run, Tracker
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError


def export(directory: StudyDirectory, out: Path, progress: Progress) -> EnsembleConfig:
    """The card's figures are worked out here, so that they are this selection's, on the test labels as they are now."""
    inputs, choice, trials = (
        inputs_again(directory, ReportOptions(), progress),
        require_selection(directory),
        directory.trials(),
    )
    bundle, warnings = bundle_of(directory, inputs.manifest, choice, trials), inputs.warnings
    try:
        scored = select_study(directory, inputs, [trial for trial in trials if trial.id in choice.pool], choice.options)
        if scored is None or scored.choice.ensemble != choice.ensemble:
            raise InputError("the predictions are no longer those that it was selected on; run the study again.")
    except InputError as error:
        scored = None
        progress.warn(f"the model card has no figures: {error}")
    write_export(bundle, model_card(inputs.manifest, trials, bundle.config, scored, warnings), out)
    for warning in warnings:
        progress.warn(warning)
    return bundle.config


def log_model(directory: StudyDirectory, export: Path) -> str:
    """Log an export under the study's MLflow run. Returns its URI."""
    manifest = directory.manifest()
    directory.local_folder.mkdir(parents=True, exist_ok=True)
    tracker = Tracker(directory.local_folder, manifest.id, manifest.name)
    if STUDY_RUN not in tracker.ids:
        tracker.update(Run(STUDY_RUN, manifest.name, "FINISHED"))
    return tracker.log_model(export)
