"""Commands that ship and run the selected ensemble."""

import os
import shlex
import sys
from argparse import Namespace
from pathlib import Path

from nlichain.ensembling.export import CONFIG_FILE, Bundle, read_export, write_export
from nlichain.search.cli.files import layout_of
from nlichain.search.commands.export import bundle_of, model_card
from nlichain.search.storage.directory import StudyDirectory
from nlichain.trainables.common.errors import InputError, first_line, printable


def export(arguments: Namespace) -> None:
    directory = StudyDirectory.existing(arguments.dir)
    bundle = bundle_of(directory)
    write_export(bundle, model_card(directory, bundle.config), arguments.out)
    print(f"Exported {', '.join(bundle.config.members)} to {arguments.out}")
    # Weights can hold patient text, so they go to a server only when the user says so.
    on_this_disk = os.environ.get("MLFLOW_TRACKING_URI", "sqlite:").startswith("sqlite:")
    if on_this_disk if arguments.log is None else arguments.log:
        _log(directory, arguments.out)


def _log(directory: StudyDirectory, export: Path) -> None:
    from nlichain.search.tracking.process import STUDY_RUN, Run, Tracker, tracking_uri

    manifest = directory.manifest()
    try:
        directory.local_folder.mkdir(parents=True, exist_ok=True)
        tracker = Tracker(directory.local_folder, manifest.id, manifest.name)
        if STUDY_RUN not in tracker.ids:
            tracker.update(Run(STUDY_RUN, manifest.name, "FINISHED"))
        uri = tracker.log_model(export)
    except Exception as error:  # the export stands, whatever is wrong with MLflow
        print(f"Warning: the export is whole, but MLflow did not take it: {first_line(error)}", file=sys.stderr)
        return
    named = (
        ""
        if "MLFLOW_TRACKING_URI" in os.environ
        else f"MLFLOW_TRACKING_URI={shlex.quote(tracking_uri(directory.local_folder))} "
    )
    print(
        f"Logged to MLflow. To serve it:\n"
        f"  MLFLOW_DISABLE_TELEMETRY=true {named}mlflow models serve -m {uri} --env-manager local"
    )


def _bundle(location: str) -> Bundle:
    if Path(location, CONFIG_FILE).exists():
        return read_export(Path(location))
    if not (directory := StudyDirectory(location)).is_study:
        raise InputError(f"{location}: is neither an export nor a study folder. Check the path.")
    return bundle_of(directory)


def predict(arguments: Namespace) -> None:
    bundle, layout = _bundle(arguments.model), layout_of(arguments)
    from nlichain.ensembling.predictor import predict_file

    found = predict_file(bundle, Path(arguments.file), arguments.out, layout, arguments.format == "mediqa")
    for note in found.notes:
        print(printable(f"Warning: {arguments.file}: {note}"), file=sys.stderr)
    print(f"Wrote {found.pairs:,} predictions to {arguments.out}", file=sys.stderr)
    if found.scored:
        print(f"accuracy {found.accuracy:.4f}, macro F1 {found.macro_f1:.4f}, on {found.scored:,} labelled pairs")
