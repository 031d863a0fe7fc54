"""What of the record goes to MLflow. No pair does."""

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
from nlichain.search.tracking.process import STUDY_RUN, Run

PATIENCE_SECONDS = 20  # at the end, without a sign of progress
STATUS = {"running": "RUNNING", "finished": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}


class Mirror:
    def __init__(self, directory: StudyDirectory, manifest: Manifest) -> None:
        self._directory, self._manifest, self._running = directory, manifest, dict[str, Run]()
        self._begun = False
        directory.local_folder.mkdir(parents=True, exist_ok=True)
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "nlichain.search.tracking.process",
                directory.local_folder,
                manifest.id,
                manifest.name,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C must leave it time to mark the runs
        )
        self._study = Run(STUDY_RUN, manifest.name, "RUNNING", {"nlichain.kind": "study"})

    def begin(self) -> None:
        """Send the whole record. Until now the process has only been starting, while the driver checked its input."""
        self._begun = True
        self.send(self._study)
        for item in (*self._directory.prefixes(), *self._directory.trials(), *self._directory.trials("curve")):
            self.changed(item)

    def send(self, run: Run) -> None:
        self._running.pop(run.key, None)
        if run.status == "RUNNING":
            self._running[run.key] = run
        self._write(json.dumps(asdict(run)))

    def _write(self, line: str) -> None:
        assert self._process.stdin is not None
        with suppress(OSError):  # close() reports a mirror that has died
            self._process.stdin.write(f"{line}\n".encode())
            self._process.stdin.flush()

    def changed(self, item: TrainingRecord) -> None:
        chain, outcome, metric = chain_name(item.chain), item.outcome, self._manifest.metric
        tags = {
            "nlichain.status": item.status,
            "nlichain.stage": " ".join(item.keys),
            "nlichain.reason": item.reason or "",
        }
        tags |= {
            "nlichain.parent_stage": item.parent or "",
            "nlichain.lineage": " → ".join([item.encoder, *item.chain]),
        }
        params = item.model_dump(include={"encoder", "strip_deid", "prefix_seed", "seed"}) | item.params
        params["chain"] = chain
        if not isinstance(item, Trial):
            key, name, tags["nlichain.kind"] = item.keys[0], f"stage {chain}", "intermediate"
        elif item.is_zero_shot:
            key, name, tags["nlichain.kind"] = item.id, f"{item.id} zero-shot", "zero-shot"
        elif item.size is None:
            key, name = item.id, f"{item.id} {chain}"
            tags |= {"nlichain.kind": "trial", "nlichain.trial": item.id}
        else:
            key, name, tags["nlichain.kind"], params["size"] = item.id, f"{item.id} {chain}", "curve", item.size
        curves = {"dev_accuracy": "accuracy", f"dev_{metric}": "score"}
        if not (isinstance(item, Trial) and item.is_zero_shot):
            curves |= {"train_loss": "loss", "train_seconds": "seconds"}
        metrics = {}
        if outcome.epochs:
            tags |= {f"nlichain.{fact}": str(getattr(outcome, fact)) for fact in ("precision", "step", "workers")}
        if item.status == "finished":
            metrics = {"best_dev_accuracy": outcome.best.accuracy, "best_epoch": outcome.best_index + 1}
            metrics[f"best_dev_{metric}"] = outcome.best.score
        values = {name: [getattr(epoch, field) for epoch in outcome.epochs] for name, field in curves.items()}
        self.send(Run(key, name, STATUS[item.status], tags, {k: str(v) for k, v in params.items()}, values, metrics))

    def concluded(self, summary: dict[str, Any], files: dict[str, str]) -> None:
        """The study's own run: its settings, the selection and the report."""
        tags, metrics = dict(self._study.tags), dict[str, float]()
        for system in ("best_single", "ensemble", "majority_baseline"):
            figures = summary.get(system) or {}
            metrics |= {f"{system}_{name}": value for name, value in figures.items() if isinstance(value, float)}
        if summary.get("ensemble"):
            tags["nlichain.best_single"] = summary["best_single"]["id"]
            tags["nlichain.operator"] = summary["ensemble"]["operator"]
            tags["nlichain.members"] = json.dumps(summary["ensemble"]["members"])
            tags["nlichain.verdict"] = summary["verdict"]["sentence"]
        identity = self._manifest.identity
        params = {
            key: str(identity[key]) for key in identity if key in ("seed", "metric") or key.startswith("training.")
        } | ({"target.folds": str(folds)} if (folds := self._manifest.folds) else {})
        self.send(replace(self._study, status="FINISHED", tags=tags, params=params, metrics=metrics, files=files))
        for row in summary["prompting"]:
            settings = {key: str(row[key]) for key in ("model", "shots", "chain_of_thought", "aligned_answers")}
            figures = {key: value for key, value in row.items() if key not in settings and type(value) in (int, float)}
            name = " ".join(["prompt", *settings.values()])
            self.send(Run(name, name, "FINISHED", {"nlichain.kind": "prompt"}, settings, metrics=figures))

    def close(self, status: str) -> str | None:
        """Give runs that are still open this status, and wait while MLflow catches up. Returns why it did not."""
        assert self._process.stdout is not None
        for run in list(self._running.values()):
            self.send(replace(run, status=status))
        self._write("close")
        said, output = b"", self._process.stdout.fileno()
        try:
            if not self._begun:
                return None
            while select.select([output], [], [], PATIENCE_SECONDS)[0]:
                if not (more := os.read(output, 4096)):
                    return None if self._process.wait() == 0 else said.decode().strip("+\n") or "its mirror stopped"
                said += more
            return "it does not answer"
        finally:
            self._process.kill()
            with suppress(OSError):
                self._process.communicate()


@contextmanager
def mirrored(directory: StudyDirectory, manifest: Manifest, warn: Callable[[str], None]) -> Iterator[Mirror]:
    mirror, status = Mirror(directory, manifest), "KILLED"
    try:
        yield mirror
    except Exception:
        status = "FAILED"
        raise
    finally:
        if fault := mirror.close(status):
            warn(f"MLflow is behind ({fault}). Nothing is lost: `nlichain report` or `run` brings it up to date.")
