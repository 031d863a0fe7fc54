"""Training pairs a second: nlichain against the Hugging Face Trainer, on one core. --gpu runs gpu.py instead."""

import argparse
import json
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import gpu
from harness import DATA, NLICHAIN, hardware, require_data, table, timed, write_study

from nlichain.trainables.common.environment import keep_private

BATCH, MAX_LENGTH, RATE = 32, 256, 2e-5
LABELS = ("contradiction", "entailment", "neutral")
CPU_BATCHES = {"sentence-transformers/all-MiniLM-L6-v2": 16, "bert-base-cased": 2}
Rows = list[list[str]]


def samples(model: str, batches: int) -> tuple[dict[str, Rows], int]:
    """Two samples with about the same number of tokens, and that number.

    `grouped` is evenly spaced batches of the order that the Trainer's length grouping gives the whole file: grouping a
    small sample by itself would pad more than a real epoch does, and so slow that baseline. `random` is for the others.
    """
    import torch
    from transformers import AutoTokenizer
    from transformers.trainer_pt_utils import get_length_grouped_indices

    rows = [line.split("\t")[:3] for line in (DATA / "multinli/dev.tsv").read_text("utf-8").splitlines()[1:]]
    encoded = AutoTokenizer.from_pretrained(model)(
        [r[0] for r in rows], [r[1] for r in rows], truncation=True, max_length=MAX_LENGTH
    )
    lengths = [len(ids) for ids in encoded["input_ids"]]
    order = get_length_grouped_indices(lengths, BATCH, generator=torch.Generator().manual_seed(0))
    every = sorted(
        (order[at : at + BATCH] for at in range(0, len(order) - BATCH + 1, BATCH)),
        key=lambda b: max(lengths[r] for r in b),
    )
    chosen = [row for at in range(batches) for row in every[int((at + 0.5) * len(every) / batches)]]
    tokens = sum(lengths[row] for row in chosen)
    draws = (random.Random(seed).sample(range(len(rows)), len(chosen)) for seed in range(300))
    drawn = min(draws, key=lambda draw: abs(sum(lengths[row] for row in draw) - tokens))
    return {"grouped": [rows[row] for row in chosen], "random": [rows[row] for row in drawn]}, tokens


def trainer_seconds(model: str, rows: Rows, grouped: bool, bf16: bool) -> float:
    """The training loop alone: loading and tokenising are not counted."""
    import torch
    import transformers as hf

    tokenizer, clock = hf.AutoTokenizer.from_pretrained(model), []
    data = [dict(tokenizer(a, b, truncation=True, max_length=MAX_LENGTH), label=LABELS.index(c)) for a, b, c in rows]
    network = hf.AutoModelForSequenceClassification.from_pretrained(model, num_labels=3, dtype=torch.float32)
    gpu.run_trainer(
        network, data, hf.DataCollatorWithPadding(tokenizer), lambda: clock.append(time.perf_counter()),
        per_device_train_batch_size=BATCH, num_train_epochs=1, bf16=bf16, use_cpu=True,
        train_sampling_strategy="sequential" if grouped else "random",  # the rows come in grouped batches
    )  # fmt: skip
    return clock[-1] - clock[-2]


def matmul_rate(width: int, bf16: bool) -> float:
    """The best FLOP/s of torch.mm on the feed-forward layer's shapes."""
    import torch

    dtype = torch.bfloat16 if bf16 else torch.float32
    left, right, best = torch.randn(1280, width, dtype=dtype), torch.randn(width, 4 * width, dtype=dtype), float("inf")
    for _ in range(8):
        began = time.perf_counter()
        for _ in range(2):
            torch.mm(left, right)
        best = min(best, (time.perf_counter() - began) / 2)
    return 2 * 1280 * width * 4 * width / best


def baselines(model: str, sample: Path, bf16: bool) -> dict[str, float]:
    import transformers

    rows, width = json.loads(sample.read_text()), transformers.AutoConfig.from_pretrained(model).hidden_size
    return {
        "default": trainer_seconds(model, rows["random"], False, False),
        "grouped": trainer_seconds(model, rows["grouped"], True, bf16),
        "matmul": matmul_rate(width, bf16),
    }


def through_run(model: str, rows: Rows, scratch: Path) -> float:
    """The epoch's seconds as `nlichain run` records them, with all of Ray on the same one core."""
    for name, part in (("train", rows), ("dev", rows[:8])):
        records = (dict(zip(("premise", "hypothesis", "label"), row, strict=True)) for row in part)
        (scratch / f"{name}.json").write_text(json.dumps(list(records)))
    study = {
        "target": {"train": "train.json", "dev": "dev.json"},
        "encoders": [model],
        "search": {"trials": 1, "learning_rate": [RATE], "batch_size": [BATCH]},
        "training": {"max_epochs": 1},
        "resources": {"gpus_per_trial": 0},
    }
    with tempfile.TemporaryDirectory() as out:
        timed([*NLICHAIN, "run", write_study(scratch / "study.yaml", study), "--out", out], cores=1)
        return json.loads(Path(out, "trials/t000.json").read_text())["outcome"]["epochs"][0]["seconds"]


def main() -> None:
    if "--gpu" in sys.argv:
        gpu.main([argument for argument in sys.argv[1:] if argument != "--gpu"])
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(CPU_BATCHES))
    parser.add_argument("--batches", type=int, help="of 32 pairs; 156 is the whole file")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--baselines", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    keep_private()
    require_data()
    import transformers

    from nlichain.trainables.training.devices import cpu_has_bf16

    bf16 = cpu_has_bf16()
    if arguments.baselines:
        print("\n" + json.dumps(baselines(arguments.models[0], arguments.baselines, bf16)))
        return
    lines = []
    for model in arguments.models:
        both, tokens = samples(model, arguments.batches or CPU_BATCHES.get(model, 8))
        rows, rounds = both["random"], []
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "rows.json").write_text(json.dumps(both))
            peer = [sys.executable, __file__, "--models", model, "--baselines", Path(scratch, "rows.json")]
            for _ in range(arguments.rounds):
                found = json.loads(timed(peer, cores=1).output.splitlines()[-1])
                rounds.append(found | {"ours": through_run(model, rows, Path(scratch))})
                print(model, rounds[-1], file=sys.stderr)
        middle = {key: median(each[key] for each in rounds) for key in rounds[0]}
        # The multiplications that no step can avoid: real tokens, through every layer but the last.
        config = transformers.AutoConfig.from_pretrained(model)
        needed = 6 * 12 * config.hidden_size**2 * (config.num_hidden_layers - 1) * tokens
        names = {
            "default": "Trainer, default",
            "grouped": f"Trainer, {'bf16 and ' * bf16}length grouping",
            "ours": "nlichain",
        }
        for key, name in names.items():
            share = f"{needed / middle[key] / middle['matmul']:.0%} of {middle['matmul'] / 1e9:.0f} GFLOP/s"
            speed, ratio = f"{len(rows) / middle[key]:.1f}", f"{middle[key] / middle['ours']:.2f}"
            lines.append([f"{model.split('/')[-1]}, {len(rows)} pairs", name, speed, ratio, share])
    device = f"one core of {hardware()}, {'with' if bf16 else 'without'} bf16"
    header = ["Encoder", "Loop", "Pairs/s", "nlichain is faster by", "Share of matmul rate"]
    table(f"Training step on {device}, median of {arguments.rounds}", header, lines)


if __name__ == "__main__":
    main()
