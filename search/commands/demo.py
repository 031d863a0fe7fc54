"""Generates the pairs, the encoder and the study file of `nlichain demo`. It downloads nothing."""

import json
import random
from pathlib import Path

from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.identity import require_free
from nlichain.trainables.common.drafts import atomically
from nlichain.trainables.common.errors import InputError

FINDINGS = ["fever", "cough", "rash", "nausea", "dizziness", "fatigue", "wheezing", "swelling", "headache", "bleeding"]
EVERYDAY_TOPICS = ["rain", "music", "traffic", "snow", "smoke", "wind", "noise", "fog"]
AFFIRMING_VERBS = ["reports", "has", "shows", "describes"]
DENYING_VERBS = ["denies", "lacks", "disputes", "excludes"]
UNRELATED_FACTS = ["lives alone", "takes insulin", "works nights", "was born abroad"]
LABELS = ["entailment", "neutral", "contradiction"]
STUDY = """\
# The pairs and the encoder beside this file are generated. The scores say nothing about real data.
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
    """Generate labelled pairs from simple sentence templates.

    Args:
        count: The number of pairs.
        seed: The random seed. It is also part of each pair's id.
        clinical: Whether the sentences describe a patient's symptoms, or a witness's everyday observations.
        noise: The probability that a pair's label is replaced by a random one.

    Returns:
        One dict for each pair, with the keys `id`, `premise`, `hypothesis` and `label`.
    """
    rng = random.Random(seed)
    person = "patient" if clinical else "witness"
    pairs = []
    for number in range(count):
        topic = rng.choice(FINDINGS if clinical else EVERYDAY_TOPICS)
        present = rng.random() < 0.7
        label = rng.choice(LABELS)
        verbs = AFFIRMING_VERBS if present else DENYING_VERBS
        premise = f"On day {rng.randrange(1, 60)} the {person} {rng.choice(verbs)} {topic}."
        if clinical and rng.random() < 0.3:
            premise = f"Seen by [**Name {number}**]. {premise}"
        hypothesis = f"There is {'some' if present == (label == 'entailment') else 'no'} {topic}."
        if label == "neutral":
            hypothesis = f"The {person} {rng.choice(UNRELATED_FACTS)}."
        if rng.random() < noise:
            label = rng.choice(LABELS)
        pairs.append({"id": f"generated-{seed}-{number}", "premise": premise, "hypothesis": hypothesis, "label": label})
    return pairs


def write_pairs(path: Path, pairs: list[dict[str, str]]) -> None:
    """Write pairs to a JSON Lines file."""
    path.write_text("".join(json.dumps(pair) + "\n" for pair in pairs))


def write_encoder(folder: Path) -> None:
    """Save a 2-layer BERT with random weights, whose vocabulary covers the words of the generated pairs."""
    import torch
    import transformers

    template_words = "on day the patient witness seen by there is some no ."
    words = " ".join([*FINDINGS, *EVERYDAY_TOPICS, *AFFIRMING_VERBS, *DENYING_VERBS, *UNRELATED_FACTS, template_words])
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(words.split())), *map(str, range(60))]
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(tokens), max_position_embeddings=64, initializer_range=0.1, **sizes)
    transformers.logging.disable_progress_bar()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.BertModel(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n")


def write_demo(out: Path) -> Path:
    """Write the demo's data, encoder and study file to `out/generated`, and return the study file's path.

    If an earlier demo has written them, they are reused.
    """
    folder = out / "generated"
    if (folder / "study.yaml").exists():
        return folder / "study.yaml"
    directory = StudyDirectory(out)
    if directory.is_study or directory.has_study_files:
        raise InputError(f"{out}: this folder holds a different study. Choose another --out.")
    require_free(directory)
    if folder.exists():
        raise InputError(f"{folder}: the demo would overwrite this existing folder. Choose another --out.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        with atomically(folder) as draft:
            draft.mkdir()
            for seed, (split, count) in enumerate({"train": 120, "dev": 200, "test": 400}.items()):
                write_pairs(draft / f"notes-{split}.jsonl", generated_pairs(count, seed))
            write_pairs(draft / "everyday.jsonl", generated_pairs(2000, 3, clinical=False, noise=0))
            write_encoder(draft / "generated-encoder")
            (draft / "study.yaml").write_text(STUDY)
    except OSError as error:
        raise InputError(f"{out}: this folder cannot be written ({error.strerror}). Choose another --out.") from None
    return folder / "study.yaml"
