"""Compares the `fast` preset with its checkpoint zero-shot, and with that checkpoint after one Trainer run.

The arguments name the data sets in sets.py to use. Without arguments, all of them are used.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from harness import NLICHAIN, hardware, require_data, table, timed
from sets import FILES, drawn, test_split, write_pairs

from nlichain.trainables.common.environment import keep_private

CHECKPOINT = "cross-encoder/nli-MiniLM2-L6-H768"
PAIRS = 600


def trainer_fit(folder: Path, tuned: bool) -> dict[str, float]:
    """Fine-tune with Transformers' Trainer on all labelled pairs. Return the test accuracy and the training seconds.

    The checkpoint's head is kept if it has the same labels.
    `tuned` adds length grouping, and the precision that nlichain uses on this CPU.
    """
    import transformers as hf

    from nlichain.trainables.training.devices import cpu_has_bf16

    train, test = (list(map(json.loads, (folder / f"{name}.jsonl").open())) for name in ("train", "test"))
    tokenizer = hf.AutoTokenizer.from_pretrained(CHECKPOINT)
    labels = sorted({row["label"] for row in train})
    label2id = hf.AutoConfig.from_pretrained(CHECKPOINT).label2id
    if label2id.keys() != set(labels):
        label2id = {label: index for index, label in enumerate(labels)}

    def encoded(rows: list[dict[str, str]]) -> list[dict[str, object]]:
        options = {"truncation": True, "max_length": 256}
        return [dict(tokenizer(r["premise"], r["hypothesis"], **options), label=label2id[r["label"]]) for r in rows]

    hf.set_seed(0)
    names = {"id2label": {index: label for label, index in label2id.items()}, "label2id": label2id}
    model = hf.AutoModelForSequenceClassification.from_pretrained(CHECKPOINT, **names, ignore_mismatched_sizes=True)
    faster = {"train_sampling_strategy": "group_by_length", "bf16": cpu_has_bf16(), "use_cpu": True} if tuned else {}
    arguments = hf.TrainingArguments(str(folder / "trainer"), report_to=[], disable_tqdm=True, **faster)
    trainer = hf.Trainer(model, arguments, train_dataset=encoded(train), processing_class=tokenizer)
    start = time.perf_counter()
    trainer.train()
    training_seconds = time.perf_counter() - start
    output = trainer.predict(encoded(test))
    return {"accuracy": float((output.predictions.argmax(1) == output.label_ids).mean()), "training": training_seconds}


def compare_on(name: str, folder: Path) -> list[object]:
    """Run nlichain and both Trainer variants on the named data set, and return its row of the table."""
    splits = {"train": drawn(name, [PAIRS], 0)[0], "test": test_split(name, PAIRS)}
    for split, pairs in splits.items():
        write_pairs(folder / f"{split}.jsonl", {split: pairs})
    flags = ["--test", folder / "test.jsonl", "--preset", "fast", "--folds", 0, "--out", folder / "out"]
    preset_run = timed([*NLICHAIN, "run", folder / "train.jsonl", *flags])
    summary = json.loads((folder / "out/summary.json").read_text())
    print(name, preset_run.seconds, preset_run.output, file=sys.stderr, flush=True)
    default_run, tuned_run = (
        timed([sys.executable, __file__, "--trainer", kind, folder]) for kind in ("default", "tuned")
    )
    fit, tuned_fit = (json.loads(run.output.splitlines()[-1]) for run in (default_run, tuned_run))
    ensemble = summary["ensemble"]
    row = [
        f"{name}, {len(splits['test'])} test pairs",
        f"{max(splits['test'].label_counts.values()) / len(splits['test']):.3f}",
        f"{summary['zero_shot'][0]['test_accuracy']:.3f} in {default_run.seconds - fit['training']:.0f} s",
        f"{fit['accuracy']:.3f} in {default_run.seconds:.0f} s",
        f"{tuned_fit['accuracy']:.3f} in {tuned_run.seconds:.0f} s",
        f"{ensemble['test_accuracy']:.3f} in {preset_run.seconds:.0f} s",
        "{:.3f} to {:.3f}".format(*ensemble["test_accuracy_interval"]),
    ]
    print(row, file=sys.stderr, flush=True)
    return row


if __name__ == "__main__":
    keep_private()
    require_data()
    if sys.argv[1:2] == ["--trainer"]:
        print("\n" + json.dumps(trainer_fit(Path(sys.argv[3]), sys.argv[2] == "tuned")))
        sys.exit()
    lines = []
    for data_set in sys.argv[1:] or FILES:
        with tempfile.TemporaryDirectory() as scratch:
            lines.append(compare_on(data_set, Path(scratch)))
    header = ["Set", "Majority label", "Zero-shot", "Default Trainer", "Tuned Trainer", "`fast`", "Its 95% interval"]
    table(f"Test accuracy from {PAIRS} labelled pairs, on {hardware()}", header, lines)
