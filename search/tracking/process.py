"""MLflow. It mirrors the record from a process of its own, so that it can neither slow nor stall the driver.

The process reads one JSON `Run` a line. Each is the whole state that a run should have, so a later line replaces an
earlier one, and anything that MLflow missed is made good by sending the record again.
"""

import json
import logging
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nlichain.search.tracking.database import Database, sqlite_uri
from nlichain.trainables.common.environment import keep_private
from nlichain.trainables.common.errors import RunError, first_line
from nlichain.trainables.common.hashing import digest

STUDY_RUN = "study"
MOST_EXPERIMENTS = 10  # in one search. Databricks has set its limit at 10, and at 100
SERVING_NEEDS = ("torch", "transformers", "accelerate", "safetensors", "numpy", "fsspec", "charset-normalizer")


@dataclass(frozen=True)
class Run:
    key: str
    name: str
    status: str
    tags: dict[str, str] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)
    curves: dict[str, list[float]] = field(default_factory=dict)  # a value an epoch
    metrics: dict[str, float] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # name -> text


def own_database(folder: Path) -> Database | None:
    """None where the user has named another place."""
    return None if os.environ.get("MLFLOW_TRACKING_URI") else Database(folder)


def tracking_uri(folder: Path) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(Database(folder).path)


def require_room(folder: Path, size: int) -> None:
    """Where MLflow would keep a model in the folder. Half a copy would take what room is left."""
    if os.environ.get("MLFLOW_TRACKING_URI"):
        return
    if not os.access(folder, os.W_OK):
        raise RunError(f"{folder} is read-only")
    if (free := shutil.disk_usage(folder).free) < size:
        raise RunError(f"its copy takes {size / 1e6:,.1f} MB, and {folder} has {free / 1e6:,.1f} MB free")


@contextmanager
def silenced() -> Iterator[None]:
    """MLflow advises on what our users do not control, and logs a traceback for each error that it then raises."""
    logging.disable()
    try:
        with warnings.catch_warnings(record=True):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _create_schema(path: Path) -> None:
    from mlflow import MlflowClient

    MlflowClient(sqlite_uri(path)).search_experiments()


def _databricks_home(client: Any) -> str:
    """The user's own folder in the workspace. /Shared would show the study to everyone."""
    from mlflow.utils.rest_utils import http_request_safe

    credentials = client._tracking_client.store.get_host_creds()
    return "/Users/" + http_request_safe(credentials, "/api/2.0/preview/scim/v2/Me", "GET").json()["userName"]


class Tracker:
    """One study's runs in MLflow, found by tag."""

    def __init__(self, folder: Path, study: str, name: str) -> None:
        from mlflow import MlflowClient, MlflowException

        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")  # a repeated create_run would make a second run
        self._database = own_database(folder)
        if self._database:
            self._database.prepare(_create_schema)
        self.client, self._study = MlflowClient(uri := tracking_uri(folder)), study
        if not (databricks := uri.startswith("databricks")):
            try:
                self._open(name, everywhere=True)
            except MlflowException as error:  # a workspace that was named by its https:// address
                if not (databricks := "Databricks workspace" in str(error)):
                    raise
        if databricks:  # an experiment's name is a path there, and a workspace has thousands
            path = f"{_databricks_home(self.client)}/{name.replace('/', '-')}"
            self._open(os.environ.get("MLFLOW_EXPERIMENT_NAME") or path, everywhere=False)
        self.ids = {key: run.info.run_id for key, run in self._runs.items()}
        self._states = {key: run.data.tags.get("nlichain.state") for key, run in self._runs.items()}
        self._stages = {key: run.data.tags.get("nlichain.stage") for key, run in self._runs.items()}

    def _open(self, name: str, everywhere: bool) -> None:
        """Find the study's runs and their experiment, which may have been renamed, or else make one."""
        spare = f"{name} {self._study[:8]}"  # a deleted experiment keeps its name
        known, second = map(self.client.get_experiment_by_name, (name, spare))
        named = [each.experiment_id for each in (known, second) if each and each.lifecycle_stage == "active"]
        runs = list(self._search(named))
        if everywhere and not runs:
            runs = list(self._search([each.experiment_id for each in self.client.search_experiments()]))
        self._runs = {run.data.tags["nlichain.key"]: run for run in runs}
        if runs or named:
            self._experiment = runs[0].info.experiment_id if runs else named[0]
        else:
            self._experiment = self.client.create_experiment(
                spare if known else name,
                self._database.artifacts if self._database else None,
                {"mlflow.experimentKind": "custom_model_development"},
            )

    def _search(self, experiments: list[str]) -> Iterator[Any]:
        for at in range(0, len(experiments), MOST_EXPERIMENTS):
            some, token = experiments[at : at + MOST_EXPERIMENTS], None
            while True:
                page = self.client.search_runs(some, f"tags.`nlichain.study` = '{self._study}'", page_token=token)
                yield from page
                if not (token := page.token):
                    break

    def outdated(self) -> bool:
        """Whether another machine has changed the folder's database, so that the runs must be looked up again."""
        return bool(self._database and self._database.pull())

    def save(self) -> None:
        """On a shared file system, the folder has the updates only after this."""
        if self._database:
            self._database.push()

    def _has_files(self, run: Run) -> bool:
        sizes = (
            {each.path: each.file_size for each in self.client.list_artifacts(self.ids[run.key])} if run.files else {}
        )
        return all(sizes.get(name) == len(text.encode()) for name, text in run.files.items())

    def update(self, run: Run) -> None:
        from mlflow.entities import Metric, Param, RunTag

        state, client = digest(asdict(run)), self.client
        if self._states.get(run.key) == state and self._has_files(run):
            return
        if self._stages.get(run.key) not in (None, run.tags.get("nlichain.stage")):  # another trial has taken this id
            client.delete_run(self.ids.pop(run.key))
            self._runs.pop(run.key, None)
        self._stages[run.key] = run.tags.get("nlichain.stage")
        logged: dict[str, int] = {}
        if run.key in self.ids:
            logged = {name: len(client.get_metric_history(self.ids[run.key], name)) for name in run.curves}
        else:
            tags = {"nlichain.study": self._study, "nlichain.key": run.key, **run.tags}
            if run.key != STUDY_RUN:
                tags["mlflow.parentRunId"] = self.ids[STUDY_RUN]
            self.ids[run.key] = client.create_run(self._experiment, tags=tags, run_name=run.name).info.run_id
        run_id, now = self.ids[run.key], int(time.time() * 1000)
        metrics = [Metric(name, value, now, 0) for name, value in run.metrics.items()]
        for name, values in run.curves.items():
            metrics += [
                Metric(name, value, now, at + 1) for at, value in enumerate(values) if at >= logged.get(name, 0)
            ]
        # MLflow refuses to change a parameter, and one stage can serve chains that differ in one.
        known = self._runs[run.key].data.params if run.key in self._runs else {}
        params = [Param(name, value) for name, value in run.params.items() if name not in known]
        client.log_batch(run_id, metrics, params, [RunTag(name, value[:5000]) for name, value in run.tags.items()])
        for name, text in run.files.items():
            client.log_text(run_id, text, name)
        if run.status == "RUNNING":
            client.update_run(run_id, status=run.status)
        else:
            client.set_terminated(run_id, run.status)
        client.set_tag(run_id, "nlichain.state", state)  # last, so that a half-done update is done again
        self._states[run.key] = state

    def log_model(self, export: Path) -> str:
        """Log an export under the study's run, with the code that runs it. Returns its URI."""
        import mlflow
        from mlflow.models import ModelSignature
        from mlflow.types import ColSpec, Schema

        mlflow.set_tracking_uri(self.client.tracking_uri)
        mlflow.set_experiment(experiment_id=self._experiment)
        with tempfile.TemporaryDirectory() as scratch, mlflow.start_run(self.ids[STUDY_RUN]):
            for package in ("trainables", "ensembling"):
                source = Path(__file__).parents[2] / package
                shutil.copytree(
                    source, Path(scratch, "nlichain", package), ignore=shutil.ignore_patterns("__pycache__")
                )
            uri = mlflow.pyfunc.log_model(
                name="ensemble",
                loader_module="nlichain.ensembling.serving.predictor",
                data_path=str(export),
                code_paths=[str(Path(scratch, "nlichain"))],
                signature=ModelSignature(Schema([ColSpec("string", "premise"), ColSpec("string", "hypothesis")])),
                pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in SERVING_NEEDS],
            ).model_uri
        self.save()
        return uri


def ui_command(folder: Path, port: int) -> tuple[list[str], dict[str, str]]:
    """The command and the variables that serve the UI on loopback, in an eighth of the default's memory."""
    command = [sys.executable, "-m", "mlflow", "ui", "--backend-store-uri", tracking_uri(folder), "--workers", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--artifacts-destination", str(folder / "mlartifacts")]
    return command, {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}


def _mirror(folder: Path, study: str, name: str) -> None:
    waiting: dict[str, Run] = {}
    guard, woken, closed = threading.Lock(), threading.Event(), threading.Event()

    def listen() -> None:
        for line in sys.stdin:
            if line == "close\n":
                closed.set()
            else:
                with suppress(ValueError), guard:  # a driver can die in mid-line
                    run = Run(**json.loads(line))
                    waiting[run.key] = run
            woken.set()
        os._exit(1)  # the driver is gone, and its successor must not meet us here

    threading.Thread(target=listen, daemon=True).start()
    import mlflow.store.tracking.sqlalchemy_store  # noqa: F401 (seconds of imports, done while the driver starts)

    tracker = None
    woken.wait()
    while True:
        woken.clear()
        last_chance = closed.is_set()
        try:
            if tracker is None or tracker.outdated():
                tracker = Tracker(folder, study, name)
            for run in sorted(waiting.copy().values(), key=lambda run: run.key != STUDY_RUN):
                tracker.update(run)
                with guard:
                    if waiting[run.key] is run:
                        del waiting[run.key]
                if closed.is_set():
                    print("+", flush=True)  # still making progress
            tracker.save()
            if last_chance:
                os._exit(0)
            woken.wait()
            closed.wait(5)  # epochs that end close together go in one update
        except Exception as error:  # whatever is wrong with MLflow, training goes on
            tracker = None  # a run may have been created although no reply came, so look them all up again
            if last_chance:
                print(first_line(error), flush=True)
                os._exit(1)
            closed.wait(10)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm sends it to a whole job. This process ends with its driver
    keep_private()
    _mirror(Path(sys.argv[1]), *sys.argv[2:])
