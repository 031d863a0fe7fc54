"""Time and memory as the input grows.

Name parts to run only those: select, labels, read, limits, search, predict, premises.
"""

import gzip
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil
from harness import DATA, NLICHAIN, ROOT, Timed, hardware, require_data, table, timed, write_study

from nlichain.ensembling.pool import csv_bytes, probabilities_csv
from nlichain.search.commands.demo import generated_pairs, write_pairs

Rows = Iterator[tuple[str, Timed]]
FIXTURE = ROOT / "tests/fixtures/format-1"


def write_pool(root: Path, models: int, pairs: int, count: int) -> Path:
    """A predictions folder with `count` labels."""
    draw, ids = np.random.default_rng(0), [str(row) for row in range(pairs)]
    labels = [f"label{at}" for at in range(count)]
    for split in ("dev", "test"):
        (folder := root / split).mkdir(parents=True)
        gold, shared = draw.integers(0, count, pairs), draw.normal(size=(pairs, count))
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
    """The memory here is the driver's alone."""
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
        began, peak = time.perf_counter(), 0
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
    draw, pairs = np.random.default_rng(0), generated_pairs(2000, 0)
    words = " ".join(pair["premise"] for pair in pairs).split()
    write_pairs(scratch / "dev.jsonl", generated_pairs(100, 1))
    study = {"target": {"train": "long.jsonl", "dev": "dev.jsonl"}, "encoders": [FIXTURE / "encoder"]}
    predict = [*NLICHAIN, "predict", FIXTURE / "export", scratch / "long.jsonl", "--out", scratch / "long.csv"]
    with (scratch / "long.jsonl").open("w") as stream:  # a line at a time: a child's peak starts from its parent's
        for pair in pairs:
            premise = " ".join(words[at] for at in draw.integers(0, len(words), 5000).tolist())
            print(json.dumps(pair | {"premise": premise}), file=stream)
    yield "`predict` on 2,000 premises of 5,000 words", timed(predict)
    yield "`check` on the same", timed([*NLICHAIN, "check", write_study(scratch / "study.yaml", study)])


def main() -> None:
    require_data()
    rows = []
    for part in (select, labels, read, limits, search, predict, premises):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                rows += [
                    [name, f"{found.seconds:.1f}", f"{found.megabytes:,.0f}"] for name, found in part(Path(scratch))
                ]
    table(f"Scale, on {hardware()}", ["Command", "Seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main()
