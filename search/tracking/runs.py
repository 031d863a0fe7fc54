"""The conversion of a study's records to MLflow runs. No text from the pairs is sent to MLflow."""

import json
import os
import select
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any

from nlichain.search.config.schema import chain_name
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.records import Manifest, TrainingRecord, Trial
from nlichain.search.tracking.process import DESCRIPTION, STUDY_RUN, Run

PATIENCE_SECONDS = 20  # how long a command that has finished waits for MLflow without a sign of progress
STATUS = {"running": "RUNNING", "finished": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}


def _training_run(item: TrainingRecord, metric: str) -> Run:
    """Return the MLflow run that describes a trial or an intermediate stage."""
    chain = chain_name(item.chain)
    outcome = item.outcome
    tags = {
        "nlichain.status": item.status,
        "nlichain.stage": " ".join(item.keys),
        "nlichain.reason": item.reason or "",
        "nlichain.parent_stage": item.parent or "",
        "nlichain.lineage": " → ".join([item.encoder, *item.chain]),
    }
    params = item.model_dump(include={"encoder", "strip_deid", "prefix_seed", "seed"}) | item.params | {"chain": chain}
    curve_fields = {"dev_accuracy": "accuracy", f"dev_{metric}": "score"}
    if isinstance(item, Trial):
        key = f"{item.id} shortened" if item.cut_to else item.id  # trained again in full, it has other curves
        name = f"{key} {'zero-shot' if item.is_zero_shot else chain}"
        kind = item.kind.replace("_", "-")
        if kind == "trial":
            tags["nlichain.trial"] = item.id
        elif kind == "curve":
            params["size"] = item.size
    else:
        key = item.keys[0]
        name = f"stage {chain}"
        kind = "intermediate"
    tags["nlichain.kind"] = kind
    if kind != "zero-shot":
        curve_fields |= {"train_loss": "loss", "train_seconds": "seconds"}
    if outcome.epochs:
        tags |= {f"nlichain.{fact}": str(getattr(outcome, fact)) for fact in ("precision", "step", "workers")}
    metrics = {}
    if item.status == "finished":
        metrics = {"best_dev_accuracy": outcome.best.accuracy, "best_epoch": outcome.best_index + 1}
        metrics[f"best_dev_{metric}"] = outcome.best.score
    curves = {curve: [getattr(epoch, field) for epoch in outcome.epochs] for curve, field in curve_fields.items()}
    text_params = {param: str(value) for param, value in params.items()}
    return Run(key, name, STATUS[item.status], tags, text_params, curves, metrics)


class Mirror:
    """Starts the child process that writes to MLflow, and sends it a study's records."""

    def __init__(self, directory: StudyDirectory, manifest: Manifest) -> None:
        self._directory = directory
        self._manifest = manifest
        tags = {"nlichain.kind": "study", "nlichain.revision": str(manifest.revision)}
        self._study = Run(STUDY_RUN, manifest.title, "RUNNING", tags)
        self._sent: dict[str, Run] = {}  # the latest state of each run
        directory.local_folder.mkdir(parents=True, exist_ok=True)
        program = [sys.executable, "-P", "-m", "nlichain.search.tracking.process"]
        self._process = subprocess.Popen(
            [*program, directory.local_folder, manifest.id, manifest.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # the process must survive Ctrl-C, to record that the runs were stopped
        )

    def begin(self) -> None:
        """Send all of the study's records. This is the first write to MLflow, so validate the input before it."""
        self.send(self._study)
        for item in (*self._directory.prefixes(), *self._directory.trials(), *self._directory.trials("curve")):
            self.changed(item)

    def send(self, run: Run) -> None:
        """Send a run's complete state to the child process, without waiting for MLflow to store it."""
        self._sent[run.key] = run
        self._write(json.dumps(asdict(run)))

    def _write(self, line: str) -> None:
        assert self._process.stdin is not None
        with suppress(OSError):  # if the process has died, close() reports that
            self._process.stdin.write(f"{line}\n".encode())
            self._process.stdin.flush()

    def changed(self, item: TrainingRecord) -> None:
        """Send the current state of a trial or an intermediate stage."""
        self.send(_training_run(item, self._manifest.metric))

    def concluded(self, summary: dict[str, Any], files: dict[str, str]) -> None:
        """Mark the study's own run as finished, with its settings, scores and files, and send the prompting results.

        Args:
            summary: The content of summary.json.
            files: The text of each file to attach to the study's run, by file name.
        """
        metrics: dict[str, float] = {}
        systems = {system: summary.get(system) or {} for system in ("best_single", "ensemble", "majority_baseline")}
        systems |= {f"baseline_{baseline['name']}": baseline for baseline in summary.get("baselines", ())}
        for system, figures in systems.items():
            metrics |= {f"{system}_{name}": value for name, value in figures.items() if isinstance(value, float)}
        tags = dict(self._study.tags)
        if outcome := summary.get("outcome"):
            tags["nlichain.finding"] = outcome["finding"]
            tags["nlichain.outcome"] = outcome["sentence"]
            tags[DESCRIPTION] = f"**{outcome['heading']}.** {outcome['sentence']} {outcome['advice']}"
        if summary.get("ensemble"):
            tags["nlichain.best_single"] = summary["best_single"]["id"]
            tags["nlichain.operator"] = summary["ensemble"]["operator"]
            tags["nlichain.members"] = json.dumps(summary["ensemble"]["members"])
            tags["nlichain.verdict"] = summary["verdict"]["sentence"]
        params = {
            key: str(value)
            for key, value in self._manifest.identity.items()
            if key in ("seed", "metric") or key.startswith("training.")
        }
        if self._manifest.folds:
            params["target.folds"] = str(self._manifest.folds)
        self.send(replace(self._study, status="FINISHED", tags=tags, params=params, metrics=metrics, files=files))
        for row in summary["prompting"]:
            settings = {key: str(row[key]) for key in ("model", "shots", "chain_of_thought", "aligned_answers")}
            figures = {key: value for key, value in row.items() if key not in settings and type(value) in (int, float)}
            name = " ".join(["prompt", *settings.values()])
            self.send(Run(name, name, "FINISHED", {"nlichain.kind": "prompt"}, settings, metrics=figures))

    def close(self, status: str) -> str | None:
        """Give `status` to the runs that are still running, wait for MLflow to store everything, and end the process.

        Returns:
            The reason why MLflow is not up to date, or None if it is.
        """
        assert self._process.stdout is not None
        for run in [run for run in self._sent.values() if run.status == "RUNNING"]:
            self.send(replace(run, status=status))
        self._write("close")
        pipe = self._process.stdout.fileno()
        output = b""
        try:
            if not self._sent:  # `begin` was never called
                return None
            while select.select([pipe], [], [], PATIENCE_SECONDS)[0]:
                chunk = os.read(pipe, 4096)
                if not chunk:
                    reason = output.decode().strip("+\n") or "the process that writes to it stopped"
                    return None if self._process.wait() == 0 else reason
                output += chunk
            return "it does not respond"
        finally:
            self._process.kill()
            with suppress(OSError):
                self._process.communicate()


@contextmanager
def mirrored(
    directory: StudyDirectory, manifest: Manifest, warn: Callable[[str], None], final_status: str = "KILLED"
) -> Iterator[Mirror]:
    """Yield a `Mirror` for a study, and wait for MLflow to catch up when the block ends.

    Args:
        directory: The study folder.
        manifest: The study's manifest.
        warn: A function that is called with a message if MLflow does not catch up.
        final_status: The MLflow status for runs that are unfinished when the block ends. After an error it is "FAILED".
    """
    mirror = Mirror(directory, manifest)
    try:
        yield mirror
    except Exception:
        final_status = "FAILED"
        raise
    finally:
        if reason := mirror.close(final_status):
            warn(
                f"MLflow is behind the study folder ({reason}). No results are lost. "
                "Run `nlichain report` or `nlichain run` to bring MLflow up to date."
            )
