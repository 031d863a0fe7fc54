"""Commands that ship and run the selected ensemble."""

import os
import shlex
import shutil
import sys
import sysconfig
from argparse import Namespace
from pathlib import Path

from nlichain.search.cli.files import data_file, layout_of
from nlichain.search.display.terminal import Display
from nlichain.search.study.caches import downloads_for
from nlichain.search.study.directory import StudyDirectory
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

    needed = {"MLFLOW_DISABLE_TELEMETRY": "true"}
    if "MLFLOW_TRACKING_URI" not in os.environ:  # the user's own may hold a password. Asked first: logging sets it
        needed["MLFLOW_TRACKING_URI"] = tracking_uri(directory.local_folder)
    try:
        uri = log_model(directory, export)
    except Exception as error:  # the export stands, whatever is wrong with MLflow
        cause = first_line(getattr(error.__cause__, "orig", error))  # the database's own words, if it has any
        print(printable(f"Warning: the export is whole, but MLflow did not take it: {cause}"), file=sys.stderr)
        return
    words = [f"{name}={shlex.quote(value)}" for name, value in needed.items()]
    if shutil.which("mlflow") != str(Path(scripts := sysconfig.get_path("scripts"), "mlflow")):
        words.append(f'PATH={shlex.quote(scripts)}:"$PATH"')  # mlflow finds its own server there too
    print(f"Logged to MLflow. To serve it:\n  {' '.join(words)} mlflow models serve -m {uri} --env-manager local")


def predict(arguments: Namespace) -> None:
    from nlichain.search.commands.predict import predict

    file = data_file(arguments.file, downloads_for(arguments.model))
    found = predict(arguments.model, file, arguments.out, layout_of(arguments), arguments.format == "mediqa")
    for note in found.notes:
        print(printable(f"Warning: {file}: {note}"), file=sys.stderr)
    print(f"Wrote {found.pairs:,} predictions to {arguments.out}", file=sys.stderr)
    if found.scored:
        scores = f"accuracy {found.accuracy:.4f}, macro F1 {found.macro_f1:.4f}, on {found.scored:,} labelled pairs"
        print(f"{scores}; the majority baseline's accuracy is {found.majority:.4f}")
