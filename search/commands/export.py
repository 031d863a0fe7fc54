"""`export`: the selected ensemble, or one model of it, as a folder with its model card, and as an MLflow model."""

from pathlib import Path

from nlichain.ensembling.selection.cautions import about_split
from nlichain.ensembling.serving.export import require_new, write_export
from nlichain.search.commands.steps.conclusions import inputs_again
from nlichain.search.commands.steps.selection import selected_again
from nlichain.search.commands.steps.single import single_bundle
from nlichain.search.report.card import model_card
from nlichain.search.report.options import ReportOptions
from nlichain.search.study.bundle import bundle_of, require_selection
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.scorings import with_scoring
from nlichain.search.tracking.process import STUDY_RUN, Run, Tracker, require_room, silenced
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError


def export(directory: StudyDirectory, out: Path, progress: Progress, single: bool = False) -> list[str]:
    """The card's figures are worked out here, so that they are this selection's, on the test labels as they are now.

    Returns the lines to print.
    """
    require_new(out)
    inputs, trials = inputs_again(directory, ReportOptions(), progress), directory.trials()
    choice, scored, one = require_selection(directory), None, None
    if single:
        scored = selected_again(directory, inputs, trials, choice)
        bundle, one = single_bundle(directory, inputs, trials, choice, scored, progress.say)
    else:
        bundle = bundle_of(directory, inputs.manifest, choice, trials)
        try:
            scored = selected_again(directory, inputs, trials, choice)
        except InputError as error:
            progress.warn(f"the model card has no figures: {error}")
    warnings = (
        inputs.warnings + with_scoring(directory, inputs.manifest, scored)[1] + [*(scored.warnings if scored else ())]
    )
    if one and one.on_test:
        own = about_split("test", one.on_test.second, one.metric, "the single model")
        warnings += [warning for warning in own if warning not in warnings]
    warnings += inputs.check.audit.leaks() if inputs.check else []
    write_export(bundle, model_card(inputs.manifest, trials, bundle.config, scored, warnings, one), out)
    for warning in warnings:
        progress.warn(warning)
    if one:
        return [f"Exported {one.title} to {out}", *one.sentences()]
    return [f"Exported {', '.join(bundle.config.members)} to {out}"]


def log_model(directory: StudyDirectory, export: Path) -> str:
    """Log an export under the study's MLflow run. Returns its URI."""
    manifest = directory.manifest()
    directory.local_folder.mkdir(parents=True, exist_ok=True)
    require_room(directory.local_folder, sum(path.stat().st_size for path in export.rglob("*")))
    with silenced():
        tracker = Tracker(directory.local_folder, manifest.id, manifest.name)
        if STUDY_RUN not in tracker.ids:
            tracker.update(Run(STUDY_RUN, manifest.name, "FINISHED"))
        return tracker.log_model(export)
