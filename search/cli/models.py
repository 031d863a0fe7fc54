"""Commands that ship and run the selected ensemble."""

import os
import shlex
import sys
from argparse import Namespace
from pathlib import Path

from nlichain.search.cli.display import Display
from nlichain.search.cli.files import layout_of
from nlichain.search.storage.directory import StudyDirectory
from nlichain.trainables.common.errors import first_line, printable


def export(arguments: Namespace) -> None:
    from nlichain.search.commands.export import export

    directory = StudyDirectory.existing(arguments.dir)
    print(printable("\n".join(export(directory, arguments.out, Display(), arguments.single))), flush=True)
    # Weights can hold patient text, so they go to a server only when the user says so.
    on_this_disk = os.environ.get("MLFLOW_TRACKING_URI", "sqlite:").startswith("sqlite:")
    if on_this_disk if arguments.log is None else arguments.log:
        _log(directory, arguments.out)


def _log(directory: StudyDirectory, export: Path) -> None:
    from nlichain.search.commands.export import log_model
    from nlichain.search.tracking.process import tracking_uri

    try:
        uri = log_model(directory, export)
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


def predict(arguments: Namespace) -> None:
    from nlichain.search.commands.predict import predict

    mediqa = arguments.format == "mediqa"
    found = predict(arguments.model, Path(arguments.file), arguments.out, layout_of(arguments), mediqa)
    for note in found.notes:
        print(printable(f"Warning: {arguments.file}: {note}"), file=sys.stderr)
    print(f"Wrote {found.pairs:,} predictions to {arguments.out}", file=sys.stderr)
    if found.scored:
        scores = f"accuracy {found.accuracy:.4f}, macro F1 {found.macro_f1:.4f}, on {found.scored:,} labelled pairs"
        print(f"{scores}; majority baseline {found.majority:.4f}")
