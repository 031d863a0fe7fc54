"""Check nlichain on this machine's first GPU, and write what happened to one file that a bug report can include.

It runs the GPU tests, a study in folds that is killed and resumed, a study whose trials share the GPU, `predict`, and
the step benchmark. Its pairs and its models are generated, so it needs no network and the file holds none of your data.
"""

import argparse
import csv
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import psutil
from harness import NLICHAIN, ROOT, hardware, write_study

from nlichain import __version__
from nlichain.search.commands import demo
from nlichain.search.study.directory import StudyDirectory
from nlichain.trainables.common.environment import keep_private

LIBRARIES = ("torch", "transformers", "accelerate", "ray")
MIN_ACCURACY = 0.6  # Guessing scores 0.33, and recognising only the neutral pairs already scores 0.67.
MAX_DIFFERENCE = 1e-3  # between a probability on the GPU and on the CPU


class Failed(Exception):
    """One part of the check did not give the right result."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


class Check:
    """The parts of the check. Each returns a sentence on what it found, and adds its commands' output to `log`."""

    def __init__(self, folder: Path, on_gpu: bool, deadline: float) -> None:
        self.folder = folder
        self.on_gpu = on_gpu
        self.deadline = deadline
        self.log: list[str] = []
        demo.write_encoder(folder / "generated-encoder")
        for seed, split in enumerate(("train", "dev", "test")):
            # 161 pairs end each epoch with a batch of one pair.
            demo.write_pairs(folder / f"{split}.jsonl", demo.generated_pairs(161, seed, noise=0))

    def tests(self) -> str:
        files = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if "mark.gpu" in path.read_text()]
        output = self._run([sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "gpu", *files])
        return output.strip().splitlines()[-1] + "."

    def folds(self) -> str:
        out = self.folder / "folds"
        command = self._study("folds", {"folds": 3}, trials=2, gpus=1)

        def finished_folds() -> dict[Path, bytes]:
            return {path: path.read_bytes() for path in out.glob("stages/*/result/entry.json")}

        self._run(command, kill_when=finished_folds)
        before = finished_folds()
        require(before and not (out / "summary.json").exists(), "The study was not killed between two folds.")
        self._run(command)
        after = finished_folds()
        require(before.items() <= after.items(), "A fold that had finished was trained again.")
        return f"It was killed after {len(before)} of {len(after)} folds, and resumed. {self._result(out)}"

    def shared(self) -> str:
        out = self.folder / "shared"
        counts = [0]

        def count_training_trials() -> None:
            trials = StudyDirectory(out).trials()
            counts.append(sum(trial.status == "running" and bool(trial.outcome.epochs) for trial in trials))

        self._run(self._study("shared", {"dev": "dev.jsonl"}, trials=4, gpus=0.25), kill_when=count_training_trials)
        require(max(counts) > 1 or not self.on_gpu, "No two trials trained at the same time.")
        return f"Up to {max(counts)} trials trained at the same time. {self._result(out)}"

    def predict(self) -> str:
        found = []
        for index, device in enumerate(("cuda" if self.on_gpu else "auto", "cpu")):
            out = self.folder / f"predictions-{index}.csv"
            pairs = self.folder / "test.jsonl"
            self._run([*NLICHAIN, "predict", self.folder / "folds", pairs, "--out", out, "--device", device])
            rows = list(csv.reader(out.read_text().splitlines()))[1:]
            found.append([float(cell) for row in rows for cell in row[2:-1]])
        difference = max(abs(one - other) for one, other in zip(*found, strict=True))
        require(difference <= MAX_DIFFERENCE, f"A probability differs from the CPU's by {difference:.1e}.")
        return f"The probabilities are within {difference:.1e} of the CPU's."

    def benchmark(self) -> str:
        toy = ["--cpu", "--models", "toy", "--batches", "2", "--rounds", "1", "--trials"]
        self._run([sys.executable, ROOT / "benchmarks/gpu.py", *(["--trials", "1", "4"] if self.on_gpu else toy)])
        return "The tables are below."

    def _study(self, name: str, target: dict[str, object], trials: int, gpus: float) -> list[object]:
        """Write a study file, and return the command that runs it."""
        study = {
            "target": {"train": "train.jsonl", "test": "test.jsonl", **target},
            "encoders": ["./generated-encoder"],
            "search": {"trials": trials, "learning_rate": {"low": 3e-3, "high": 5e-3}, "prune": False},
            "training": {"max_epochs": 20, "patience": 20},
            "resources": {"gpus_per_trial": gpus if self.on_gpu else 0},
        }
        return [*NLICHAIN, "run", write_study(self.folder / f"{name}.yaml", study), "--out", self.folder / name]

    def _result(self, out: Path) -> str:
        """Require that every trial of a study finished as it should on this device, and describe the test score."""
        for trial in StudyDirectory(out).trials():
            require(trial.status == "finished", f"The trial {trial.id} did not finish: {trial.reason}.")
            for outcome in (stage.outcome for stage in trial.stages):
                require(outcome.step == "tuned", f"The trial {trial.id} fell back to the stock step.")
                # On a CPU, so small a model trains in fp32.
                require((outcome.precision != "fp32") == self.on_gpu, f"{trial.id} trained on the wrong device.")
        accuracy = json.loads((out / "summary.json").read_text())["ensemble"]["test_accuracy"]
        require(accuracy >= MIN_ACCURACY, f"The ensemble did not learn: its test accuracy is {accuracy:.2f}.")
        return f"The test accuracy on generated pairs is {accuracy:.2f}."

    def _run(self, command: Sequence[object], kill_when: Callable[[], object] = lambda: False) -> str:
        """Run a command, and return its output. `kill_when` is called often, and SIGKILL is sent once it is true."""
        with tempfile.TemporaryFile("w+") as file:
            process = psutil.Popen(list(map(str, command)), cwd=ROOT, stdout=file, stderr=subprocess.STDOUT)
            killed = False
            try:
                while process.poll() is None and not killed:
                    require(time.monotonic() < self.deadline, "Time ran out. Try: make gpu-check MINUTES=20")
                    killed = bool(kill_when())
                    time.sleep(0.02)
            except BaseException:
                for child in process.children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
                raise
            finally:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
                process.wait()
                file.seek(0)
                self.log.append(file.read())
        require(killed or process.returncode == 0, f"A command exited with status {process.returncode}.")
        return self.log[-1]


PARTS: dict[str, Callable[[Check], str]] = {
    "GPU tests": Check.tests,
    "A study in folds, killed and resumed": Check.folds,
    "A study that shares the GPU": Check.shared,
    "Prediction": Check.predict,
    "Step benchmark": Check.benchmark,
}


def _describe_gpu() -> str:
    """Describe the GPU, or exit if torch cannot use it. This takes none of its memory."""
    import torch

    from nlichain.trainables.models.gpus import gpu_fault

    if (fault := gpu_fault()) or not torch.cuda.is_available():
        print(fault or "There is no GPU. To try the check without one, run: make gpu-check CPU=1", file=sys.stderr)
        sys.exit(2)
    card = torch.cuda.get_device_properties(0)
    return f"{card.name} with {card.total_memory / 2**30:.0f} GiB, CUDA {torch.version.cuda}"


def main(given: Sequence[str] | None = None) -> int:
    began = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("out/gpu-check.md"), help="Write the results to this file.")
    parser.add_argument("--minutes", type=float, default=8, help="Stop after this many minutes.")
    parser.add_argument("--cpu", action="store_true", help="Run without a GPU, to try the script itself.")
    arguments = parser.parse_args(given)
    keep_private()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    os.environ.update(CUDA_VISIBLE_DEVICES="" if arguments.cpu else first_gpu, HF_HUB_OFFLINE="1", PYTHONUNBUFFERED="1")
    machine = f"{'No GPU' if arguments.cpu else _describe_gpu()}; {hardware()}."
    versions = [f"nlichain {__version__}", f"Python {sys.version.split()[0]}"]
    versions += [f"{name} {version(name)}" for name in LIBRARIES]
    summary = ["# nlichain's GPU check", "", machine, "", ", ".join(versions) + ".", ""]
    details = []
    passed = True
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        check = Check(Path(scratch), not arguments.cpu, began + 60 * arguments.minutes - 5)
        for title, part in PARTS.items():
            check.log.clear()
            start = time.monotonic()
            try:
                verdict = f"passed. {part(check)}"
            except Failed as error:
                verdict = f"**FAILED.** {error}"
                passed = False
            summary.append(f"- {title} ({time.monotonic() - start:.0f} s): {verdict}")
            print(summary[-1], flush=True)
            details += ["", f"## {title}", "", re.sub("(?m)^", "    ", "\n".join(check.log).strip())]
            arguments.out.write_text("\n".join([*summary, *details]) + "\n")
    print(f"The results are in {arguments.out}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
