"""`nlichain export`: write the selected ensemble, or its best model, as a folder, and log it to MLflow."""

from pathlib import Path

from nlichain.ensembling.selection.cautions import about_split
from nlichain.ensembling.selection.selector import Selection
from nlichain.ensembling.serving.export import require_new, write_export
from nlichain.search.commands.steps.conclusions import inputs_again
from nlichain.search.commands.steps.selection import selected_again
from nlichain.search.commands.steps.single import single_bundle
from nlichain.search.report.card import model_card
from nlichain.search.report.options import ReportOptions
from nlichain.search.study.bundle import bundle_of, members_of
from nlichain.search.study.candidates import read_candidates
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.scorings import with_scoring
from nlichain.search.study.selection import require_selection
from nlichain.search.tracking.process import STUDY_RUN, Run, Tracker, require_room, silenced
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.split_names import TEST


def export(directory: StudyDirectory, out: Path, progress: Progress, single: bool = False) -> list[str]:
    """Write a study's export to the new folder `out`, and return the lines to print.

    The model card's figures are computed here, so that they use the current test labels. With `single`, the export is
    one ordinary checkpoint.
    """
    require_new(out)
    inputs = inputs_again(directory, ReportOptions(), progress)
    manifest = inputs.manifest
    stored = require_selection(directory)
    selection = None
    single_model = None

    def scored_selection() -> Selection:
        candidates = read_candidates(directory, manifest, inputs.corpus, directory.trials())
        return selected_again(directory, candidates, stored)

    if single:
        selection = scored_selection()
        bundle, member, single_model = single_bundle(directory, inputs, selection, progress.say)
        members = [member]
    else:
        members = members_of(directory, manifest, stored.ensemble)
        bundle = bundle_of(directory, manifest, members, stored.ensemble, stored.temperature)
        try:
            selection = scored_selection()
        except InputError as error:
            progress.warn(f"the model card has no figures: {error}")
    warnings = [*inputs.warnings, *with_scoring(manifest, selection)[1], *(selection.warnings if selection else ())]
    if single_model and single_model.on_test:
        warnings += about_split(TEST, single_model.on_test.second, single_model.metric, "the single model")
    if inputs.check:
        warnings += inputs.check.audit.leaks()
    warnings = list(dict.fromkeys(warnings))
    write_export(bundle, model_card(manifest, members, bundle.config, selection, warnings, single_model), out)
    for warning in warnings:
        progress.warn(warning)
    if single_model:
        return [f"Exported {single_model.title} to {out}", *single_model.sentences()]
    return [f"Exported {', '.join(bundle.config.members)} to {out}"]


def log_model(directory: StudyDirectory, export: Path) -> str:
    """Log an export under the study's MLflow run, and return the model's URI."""
    manifest = directory.manifest()
    directory.local_folder.mkdir(parents=True, exist_ok=True)
    require_room(directory.local_folder, sum(path.stat().st_size for path in export.rglob("*")))
    with silenced():
        tracker = Tracker(directory.local_folder, manifest.id, manifest.name)
        if STUDY_RUN not in tracker.ids:
            tracker.update(Run(STUDY_RUN, manifest.name, "FINISHED"))
        return tracker.log_model(export)
