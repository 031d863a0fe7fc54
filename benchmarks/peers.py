"""The scoreboard's peers. Each trains on FOLDER/train.jsonl, and prints its labels for FOLDER/test.jsonl as JSON.

This file imports nothing of nlichain, because AutoGluon runs in an environment of its own.
"""

import argparse
import json
from pathlib import Path
from typing import Any

Rows = list[dict[str, str]]
MAX_LENGTH = 256


def tfidf(train: Rows, test: Rows) -> list[str]:
    """Fit logistic regression on the TF-IDF of each side's words and bigrams."""
    import pandas as pd
    from sklearn.compose import make_column_transformer
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    sides = [(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), side) for side in ("premise", "hypothesis")]
    model = make_pipeline(make_column_transformer(*sides), LogisticRegression(C=10, max_iter=1000))
    return model.fit(pd.DataFrame(train), [row["label"] for row in train]).predict(pd.DataFrame(test)).tolist()


def with_head_for(checkpoint: str, labels: set[str]) -> Any:
    """Load an NLI checkpoint with its own head. For two labels, its neutral and contradiction rows are averaged."""
    import torch
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(checkpoint, dtype=torch.float32)
    if "not_entailment" in labels:
        layer = getattr(model.classifier, "out_proj", model.classifier)
        entails = torch.arange(3) == model.config.label2id["entailment"]
        for tensor in (layer.weight, layer.bias):
            tensor.data = torch.stack([tensor.data[entails][0], tensor.data[~entails].mean(0)])
        model.num_labels = 2
        model.config.id2label = {0: "entailment", 1: "not_entailment"}
        model.config.label2id = {"entailment": 0, "not_entailment": 1}
    return model


def trainer(train: Rows, test: Rows, checkpoint: str, learning_rate: float, seed: int, folder: Path) -> list[str]:
    """Fine-tune with Transformers' Trainer on all labels, for its default of three epochs at batch size 8.

    As in an expert's script, batches are grouped by length, bf16 is used if the CPU has it, the checkpoint's head is
    kept, nothing is saved, and the test pairs are predicted in order of length.
    """
    import torch
    import transformers as hf

    hf.set_seed(seed)
    tokenizer = hf.AutoTokenizer.from_pretrained(checkpoint)
    model = with_head_for(checkpoint, {row["label"] for row in train})

    def encoded(row: dict[str, str]) -> dict[str, Any]:
        return dict(tokenizer(row["premise"], row["hypothesis"], truncation=True, max_length=MAX_LENGTH))

    arguments = hf.TrainingArguments(
        str(folder / "trainer"), learning_rate=learning_rate, seed=seed, train_sampling_strategy="group_by_length",
        bf16=bool(torch.cpu.get_capabilities().get("avx512_bf16")), use_cpu=True, save_strategy="no", report_to=[],
        disable_tqdm=True,
    )  # fmt: skip
    examples = [encoded(row) | {"label": model.config.label2id[row["label"]]} for row in train]
    fitted = hf.Trainer(model, arguments, train_dataset=examples, processing_class=tokenizer)
    fitted.train()
    arguments.train_sampling_strategy = "sequential"  # Otherwise `predict` also shuffles its pairs into groups.
    inputs = list(map(encoded, test))
    order = sorted(range(len(test)), key=lambda row: len(inputs[row]["input_ids"]))
    outputs = fitted.predict([inputs[row] for row in order]).predictions.argmax(1)
    return [model.config.id2label[int(output)] for _, output in sorted(zip(order, outputs, strict=True))]


def autogluon(train: Rows, test: Rows, checkpoint: str, seconds: float, seed: int, folder: Path) -> list[str]:
    """Fit AutoGluon MultiModal from a checkpoint. Its limit covers only the fit, so predicting takes further time."""
    import nltk
    import pandas as pd
    from autogluon.multimodal import MultiModalPredictor

    nltk.download = lambda *_, **__: False  # AutoGluon would fetch word lists from GitHub, and uses none by default.
    texts = ["premise", "hypothesis"]
    predictor = MultiModalPredictor(label="label", path=str(folder / "autogluon"), verbosity=0)
    predictor.fit(
        pd.DataFrame(train)[[*texts, "label"]],
        column_types=dict.fromkeys(texts, "text"),  # It would take repeated premises for categories.
        hyperparameters={"model.hf_text.checkpoint_name": checkpoint, "model.hf_text.max_text_len": MAX_LENGTH},
        time_limit=round(seconds),
        seed=seed,
    )
    return predictor.predict(pd.DataFrame(test)[texts]).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["tfidf", "trainer", "autogluon"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checkpoint")
    parser.add_argument("--learning-rate", type=float)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    train, test = (list(map(json.loads, (given.folder / f"{name}.jsonl").open())) for name in ("train", "test"))
    if given.peer == "tfidf":
        labels = tfidf(train, test)
    elif given.peer == "trainer":
        labels = trainer(train, test, given.checkpoint, given.learning_rate, given.seed, given.folder)
    else:
        labels = autogluon(train, test, given.checkpoint, given.seconds, given.seed, given.folder)
    print("\n" + json.dumps(labels))


if __name__ == "__main__":
    main()
