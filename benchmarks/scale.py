"""Measure the time and memory of nlichain's commands as their input grows.

Name parts to run only those: select, labels, read, limits, search, predict, premises, evaluate, snapshots.
"""

import gzip
import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from harness import DATA, NLICHAIN, ROOT, Timed, hardware, require_data, table, timed, write_study

from nlichain.ensembling.evaluation.csv_files import csv_bytes
from nlichain.ensembling.evaluation.predictions import probabilities_csv
from nlichain.search.commands.demo import generated_pairs, write_pairs
from nlichain.trainables.common.environment import keep_private, variables
from nlichain.trainables.common.store import Store
from nlichain.trainables.hyperparameters import Hyperparameters
from nlichain.trainables.stage import Job, Stage, encoder_entry

Rows = Iterator[tuple[str, Timed]]
FIXTURE = ROOT / "tests/fixtures/format-1"
LABELS = ("a", "b", "c")
# At this rate the first epoch stays the best, so later snapshots hold its weights too: the largest that there are.
SETTINGS = Hyperparameters(learning_rate=1e-9, batch_size=4, max_epochs=5, patience=5, max_length=16, seed=0)
MOST_WEIGHTS_ABOVE_TRAINING = 2
MOST_TIME_FOR_TEN_TIMES_THE_PAIRS = 12


def write_pool(root: Path, models: int, pairs: int, count: int) -> Path:
    """Write a folder of random dev and test predictions with `count` labels, and return its path."""
    draw = np.random.default_rng(0)
    ids = [str(row) for row in range(pairs)]
    labels = [f"label{index}" for index in range(count)]
    for split in ("dev", "test"):
        folder = root / split
        folder.mkdir(parents=True)
        gold = draw.integers(0, count, pairs)
        shared = draw.normal(size=(pairs, count))
        (folder / "labels.csv").write_bytes(csv_bytes(["id", "label"], zip(ids, np.array(labels)[gold], strict=True)))
        for model in range(models):
            scores = np.exp(2 * np.eye(count)[gold] + shared + draw.normal(size=shared.shape))
            (folder / f"m{model}.csv").write_bytes(
                probabilities_csv(ids, labels, scores / scores.sum(1, keepdims=True))
            )
    return root


def select(scratch: Path) -> Rows:
    write_pool(scratch / "pool", 200, 10_000, 3)
    command = [*NLICHAIN, "select", "--out", scratch / "selected"]
    yield "`--help`", timed([*NLICHAIN, "--help"])
    yield "`select` on 36 models, 500 dev and 4,927 test pairs", timed([*command, DATA / "sick_pool"])
    yield (
        "`select --no-cv` on 200 models, 10,000 dev and 10,000 test pairs",
        timed([*command, scratch / "pool", "--no-cv"]),
    )
    yield "`select` on the same", timed([*command, scratch / "pool"])


def labels(scratch: Path) -> Rows:
    for count in (4, 40):
        pool = write_pool(scratch / f"pool-{count}", 20, 2000, count)
        for metric in ("accuracy", "macro_f1"):
            command = [*NLICHAIN, "select", pool, "--metric", metric, "--out", scratch / f"{count}-{metric}"]
            yield f"`select --metric {metric}` on {count} labels, 20 models, 2,000 dev and test pairs", timed(command)


def read(scratch: Path) -> Rows:
    lines = (DATA / "snli/train.jsonl").read_text().splitlines(keepends=True)
    for count in (550_000, 5_500_000):
        with (scratch / "big.jsonl").open("w") as stream:
            stream.writelines(islice(cycle(lines), count))
        yield f"`inspect --json` on {count:,} pairs", timed([*NLICHAIN, "inspect", scratch / "big.jsonl", "--json"])


def limits(scratch: Path) -> Rows:
    header = b"premise,hypothesis,label\n"
    files = {
        "a line of 100 MB": ("long.csv", header + b"a" * 10**8),
        "JSON nested 10,000 deep": ("deep.json", b'{"premise":' + b"[" * 10_000),
        "a .gz that unpacks to 12 GB": (
            "bomb.csv.gz",
            gzip.compress(header) + gzip.compress(b"a,b,neutral\n" * 10**6) * 1000,
        ),
    }
    for what, (name, content) in files.items():
        (scratch / name).write_bytes(content)
        yield f"Refusing {what}", timed([*NLICHAIN, "inspect", scratch / name], status=2)


def search(scratch: Path) -> Rows:
    """Time `run` for growing numbers of trials and pairs. The memory that is reported is only the driver's."""
    write_pairs(scratch / "dev.jsonl", generated_pairs(100, 1))
    for trials, pairs in ((12, 400), (120, 400), (12, 4000)):
        write_pairs(scratch / "train.jsonl", generated_pairs(pairs, 0))
        study = {
            "target": {"train": "train.jsonl", "dev": "dev.jsonl"},
            "encoders": [FIXTURE / "encoder"],
            "search": {"trials": trials, "learning_rate": {"low": 1e-3, "high": 1e-2}, "prune": False},
            "training": {"max_epochs": 2},
        }
        command = [*NLICHAIN, "run", write_study(scratch / "study.yaml", study), "--out", scratch / f"{trials}-{pairs}"]
        began = time.perf_counter()
        peak = 0
        driver = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while driver.poll() is None:
            peak = max(peak, driver.memory_info().rss)
            time.sleep(0.2)
        assert len(json.loads((scratch / f"{trials}-{pairs}/summary.json").read_text())["trials"]) == trials
        yield f"`run`, {trials} trials on {pairs:,} pairs", Timed(time.perf_counter() - began, peak / 2**20, "")


def predict(scratch: Path) -> Rows:
    lines = [json.dumps(pair) + "\n" for pair in generated_pairs(10_000, 0)]
    for count in (10_000, 1_000_000):
        with (scratch / "new.jsonl").open("w") as stream:
            stream.writelines(islice(cycle(lines), count))
        command = [*NLICHAIN, "predict", FIXTURE / "export", scratch / "new.jsonl", "--out", scratch / "new.csv"]
        yield f"`predict` on {count:,} pairs", timed(command)


def premises(scratch: Path) -> Rows:
    draw = np.random.default_rng(0)
    pairs = generated_pairs(2000, 0)
    words = " ".join(pair["premise"] for pair in pairs).split()
    write_pairs(scratch / "dev.jsonl", generated_pairs(100, 1))
    study = {"target": {"train": "long.jsonl", "dev": "dev.jsonl"}, "encoders": [FIXTURE / "encoder"]}
    predict = [*NLICHAIN, "predict", FIXTURE / "export", scratch / "long.jsonl", "--out", scratch / "long.csv"]
    # Write one line at a time, because a child process's peak memory starts from that of its parent.
    with (scratch / "long.jsonl").open("w") as stream:
        for pair in pairs:
            premise = " ".join(words[index] for index in draw.integers(0, len(words), 5000).tolist())
            print(json.dumps(pair | {"premise": premise}), file=stream)
    yield "`predict` on 2,000 premises of 5,000 words", timed(predict)
    yield "`check` on the same", timed([*NLICHAIN, "check", write_study(scratch / "study.yaml", study)])


def evaluate(scratch: Path) -> None:
    """Time `evaluate` with a study folder, so that shared premises are looked for. Each pair is a group of its own."""
    model = shutil.copytree(FIXTURE, scratch / "study") / "out"
    timed([*NLICHAIN, "run", model.with_name("study.yaml"), "--out", model])  # records where its files now are
    measured = {}
    for count in (10_000, 100_000):
        pairs = [
            pair | {"patient_id": str(row), "month": str(row % 12 + 1), "premise": f"{pair['premise']} {row}"}
            for row, pair in enumerate(generated_pairs(count, 0))
        ]
        write_pairs(file := scratch / "site.jsonl", pairs)
        measured[count] = timed([*NLICHAIN, "evaluate", model, file, "--by=month", "--out", scratch / "page", "--json"])
        result = json.loads(measured[count].output)
        assert (result["pairs"], result["groups"]) == (count, count) and result["related"], result
    rows = [
        [f"{count:,}", f"{run.seconds:.1f}", f"{run.cpu_seconds:.1f}", f"{run.megabytes:,.0f}"]
        for count, run in measured.items()
    ]
    table(f"`evaluate --by month --out`, on {hardware()}", ["Pairs", "Seconds", "CPU seconds", "Peak MB"], rows)
    ratio = measured[100_000].cpu_seconds / measured[10_000].cpu_seconds
    print(f"\nTen times the pairs took {ratio:.1f} times the CPU time.")
    if ratio > MOST_TIME_FOR_TEN_TIMES_THE_PAIRS:
        sys.exit(f"The limit is {MOST_TIME_FOR_TEN_TIMES_THE_PAIRS} times.")


def _model() -> Any:
    """Build a BERT-base with a vocabulary so small that nearly every weight is trained."""
    import transformers

    return transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=128, num_labels=len(LABELS)))


def _examples() -> Any:
    """Return a few short pairs, so that the memory of activations does not hide that of snapshots."""
    from nlichain.trainables.models.tokens import Tokens
    from nlichain.trainables.training.batches import Examples

    draw = np.random.default_rng(0)
    lengths = np.full(8, SETTINGS.max_length)
    ids = draw.integers(0, 128, lengths.sum(), np.int32)
    return Examples(Tokens(ids, None, lengths, lengths.cumsum() - lengths, 0), np.arange(8) % len(LABELS))


def _store_encoder(store: str) -> int:
    from nlichain.trainables.models.encoders import model_files

    model = _model()
    Store(store).replace(encoder_entry("random", "weights"), model_files(model.config, model.state_dict(), ()))
    return sum(tensor.nbytes for tensor in model.parameters())


def _train_alone() -> None:
    """Train and validate as a stage does, but without a store and without copying any weights."""
    from nlichain.trainables.models.precision import choose_precision
    from nlichain.trainables.models.step import choose_step
    from nlichain.trainables.training import batches, devices, loop, stepper

    devices.prepare_process(1)
    model = _model()
    examples = _examples()
    accelerator = devices.new_accelerator(choose_precision("auto", False, model.config.hidden_size), False)
    classifier, _ = choose_step(model, SETTINGS.step, examples.tokens, examples.tokens)
    steps = stepper.Stepper(classifier, examples, accelerator, SETTINGS)
    for epoch in range(SETTINGS.max_epochs):
        classifier.begin_epoch(epoch)
        for rows in batches.epoch_batches(len(examples.gold), SETTINGS, epoch):
            steps.step(rows, SETTINGS.learning_rate)
        loop.predict_together(classifier, examples.tokens, accelerator, lambda _: None)


def _run_epochs(store: str, expected: list[int]) -> None:
    """Run or resume a stage as a worker does, and stop after the last of the epoch numbers in `expected`."""
    from nlichain.trainables.training import batches, devices, run_stage

    devices.prepare_process(1)
    job = Job(Stage("random", None, "", "", LABELS, LABELS, SETTINGS), store, store)
    epochs = run_stage.run_stage(job, batches.StageData(_examples(), _examples()))
    measured = [(len(outcome.epochs), outcome.best_index) for outcome in islice(epochs, len(expected))]
    epochs.close()
    assert measured == [(epoch, 0) for epoch in expected], measured


def _with_peak(work: Callable[..., Any], *arguments: object) -> tuple[Any, int]:
    from nlichain.trainables.training import run_stage  # noqa: F401 (Every process must load the same libraries.)

    result = work(*arguments)
    return result, 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def _in_new_process(work: Callable[..., Any], *arguments: object) -> tuple[Any, int]:
    """Call `work` in a new process, and return its result and the process's peak memory in bytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, work, *arguments).result()


@contextmanager
def _bucket() -> Iterator[str]:
    """Start an S3 server on loopback in another process, and yield the URL of a store on it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "testing"),
    }
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with variables(settings), subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            Store("s3://bucket").fs.mkdir("bucket")
            yield "s3://bucket/store"
        finally:
            server.terminate()


def snapshots(scratch: Path) -> None:
    """Measure how much memory saving and resuming snapshots add to a worker."""
    keep_private()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    _, alone = _in_new_process(_train_alone)
    peaks = {}
    with _bucket() as bucket:
        for where, store in (("a folder", str(scratch)), ("S3", bucket)):
            weights, _ = _in_new_process(_store_encoder, store)
            peaks[f"Three epochs, each saved to {where}"] = _in_new_process(_run_epochs, store, [1, 2, 3])[1]
            peaks[f"Resumed from {where}, to the end"] = _in_new_process(_run_epochs, store, [4, 5])[1]
    rows = [
        [name, f"{peak / 2**20:,.0f}", f"{(peak - alone) / weights:.1f}"]
        for name, peak in {"Training alone": alone, **peaks}.items()
    ]
    title = f"A stage with {weights / 2**20:,.0f} MB of weights, on {hardware()}"
    table(title, ["Worker", "Peak MB", "Above training, in weights"], rows)
    if max(peaks.values()) - alone > MOST_WEIGHTS_ABOVE_TRAINING * weights:
        sys.exit(f"Saving or resuming added over {MOST_WEIGHTS_ABOVE_TRAINING} times the weights' size to peak memory.")


def main() -> None:
    chosen = sys.argv[1:]
    if not chosen or set(chosen) - {"evaluate", "snapshots"}:
        require_data()
    rows = []
    for part in (select, labels, read, limits, search, predict, premises):
        if part.__name__ in (chosen or [part.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                rows += [
                    [name, f"{measured.seconds:.1f}", f"{measured.megabytes:,.0f}"]
                    for name, measured in part(Path(scratch))
                ]
    if rows:
        table(f"Scale, on {hardware()}", ["Command", "Seconds", "Peak MB"], rows)
    for checked_part in (evaluate, snapshots):
        if checked_part.__name__ in chosen or not chosen:
            with tempfile.TemporaryDirectory() as scratch:
                checked_part(Path(scratch))


if __name__ == "__main__":
    main()
