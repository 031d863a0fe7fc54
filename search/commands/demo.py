"""A whole small study on generated notes and a generated encoder. Nothing is downloaded, and no patient is real."""

import json
import random
import tempfile
from pathlib import Path

from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.identity import require_free
from nlichain.trainables.common.errors import InputError

FINDINGS = ["fever", "cough", "rash", "nausea", "dizziness", "fatigue", "wheezing", "swelling", "headache", "bleeding"]
THINGS = ["rain", "music", "traffic", "snow", "smoke", "wind", "noise", "fog"]
PRESENT, ABSENT = ["reports", "has", "shows", "describes"], ["denies", "lacks", "disputes", "excludes"]
OTHER = ["lives alone", "takes insulin", "works nights", "was born abroad"]
STUDY = """\
# The pairs and the encoder beside this file are generated. They say nothing about real notes.
name: demo-on-generated-data
target: {train: notes-train.jsonl, dev: notes-dev.jsonl, test: notes-test.jsonl}
intermediates:
  everyday: {train: everyday.jsonl}
encoders: [./generated-encoder]
search: {trials: 8, learning_rate: {low: 5e-4, high: 5e-3}, batch_size: [8, 16]}
training:
  max_epochs: 4
  intermediate: {learning_rate: 3e-3, max_epochs: 5}
"""


def generated_pairs(count: int, seed: int, clinical: bool = True, noise: float = 0.1) -> list[dict[str, str]]:
    """A hypothesis agrees with its premise, disagrees, or is beside the point. `noise` of the labels are random."""
    draw, pairs = random.Random(seed), []
    for number in range(count):
        who, topic = ("patient", draw.choice(FINDINGS)) if clinical else ("witness", draw.choice(THINGS))
        present, label = draw.random() < 0.7, draw.choice(["entailment", "neutral", "contradiction"])
        premise = f"On day {draw.randrange(1, 60)} the {who} {draw.choice(PRESENT if present else ABSENT)} {topic}."
        if clinical and draw.random() < 0.3:
            premise = f"Seen by [**Name {number}**]. {premise}"
        hypothesis = f"There is {'some' if present == (label == 'entailment') else 'no'} {topic}."
        if label == "neutral":
            hypothesis = f"The {who} {draw.choice(OTHER)}."
        if draw.random() < noise:
            label = draw.choice(["entailment", "neutral", "contradiction"])
        pairs.append({"id": f"generated-{seed}-{number}", "premise": premise, "hypothesis": hypothesis, "label": label})
    return pairs


def write_pairs(path: Path, pairs: list[dict[str, str]]) -> None:
    path.write_text("".join(json.dumps(pair) + "\n" for pair in pairs))


def write_encoder(folder: Path) -> None:
    """A 2-layer BERT with random weights, which knows the generated words."""
    import torch
    import transformers

    words = " ".join(
        [*FINDINGS, *THINGS, *PRESENT, *ABSENT, *OTHER, "on day the patient witness seen by there is some no ."]
    )
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(words.split())), *map(str, range(60))]
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(pieces), max_position_embeddings=64, initializer_range=0.1, **sizes)
    transformers.logging.disable_progress_bar()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.BertModel(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")


def write_demo(out: Path) -> Path:
    """Returns the study file."""
    folder = out / "generated"
    if (folder / "study.yaml").exists():
        return folder / "study.yaml"
    directory = StudyDirectory(out)
    if directory.is_study or directory.has_study_files:
        raise InputError(f"{out}: holds a different study. Choose another --out.")
    require_free(directory)
    if folder.exists():
        raise InputError(f"{folder}: is not the demo's, and would be replaced. Choose another --out.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".demo-", dir=out) as scratch:  # it appears whole or not at all
            (draft := Path(scratch, "generated")).mkdir()
            for seed, (split, count) in enumerate({"train": 120, "dev": 200, "test": 400}.items()):
                write_pairs(draft / f"notes-{split}.jsonl", generated_pairs(count, seed))
            write_pairs(draft / "everyday.jsonl", generated_pairs(2000, 3, clinical=False, noise=0))
            write_encoder(draft / "generated-encoder")
            (draft / "study.yaml").write_text(STUDY)
            draft.rename(folder)
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror}). Choose another --out.") from None
    return folder / "study.yaml"
