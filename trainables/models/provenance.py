"""Find the public NLI datasets that a checkpoint was trained on, and whether a user's dataset is one of them.

Nothing here imports torch.
"""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import yaml

# A regular expression for the spellings of each dataset's name, in lower case and with spaces between words.
SPELLINGS = {
    "SNLI": "e?snli|all ?nli",
    "MultiNLI": "mnli|multi ?nli|all ?nli",
    "ANLI": "anli",
    "WANLI": "wanli",
    "LingNLI": "ling ?nli",
    "XNLI": "xnli",
    "DocNLI": "doc ?nli",
    "QNLI": "qnli",
    "RTE": "rte",
    "FEVER": "fever",
    "VitaminC": "vitaminc",
    "SICK": "sick",
    "SciTail": "sci ?tail",
    "SciFact": "sci ?fact",
    "MedNLI": "med ?nli|mli",
    "ContractNLI": "contract ?nli",
    "NLI4CT": "nli ?ct",
    "HealthVer": "health ?ver",
    "COVID-Fact": "covid ?fact",
}
# These words have other meanings too. They name a dataset only if every other word is a dataset's name or in `FILLER`.
AMBIGUOUS = {"sick", "fever", "vitaminc", "mli", "rte"}
# Words that are common in file names and do not identify a dataset.
FILLER = {
    *("train", "training", "dev", "val", "valid", "validation", "test", "trial", "annotated", "sample", "full"),
    *("data", "dataset", "raw", "pairs", "nli", "glue", "v", "r", "k"),
    *("csv", "tsv", "txt", "json", "jsonl", "parquet", "xlsx", "gz", "zip"),
}
# The training data of checkpoints whose model cards may not list it under `datasets:`.
KNOWN = {
    "cross-encoder/nli-*": ("SNLI", "MultiNLI"),
    "cross-encoder/qnli-*": ("QNLI",),
    "facebook/bart-large-mnli": ("MultiNLI",),
    "roberta-large-mnli": ("MultiNLI",),
    "facebookai/roberta-large-mnli": ("MultiNLI",),
    "microsoft/deberta-*-mnli": ("MultiNLI",),
    "moritzlaurer/deberta-v3-base-mnli-fever-anli": ("MultiNLI", "ANLI", "FEVER"),
    "moritzlaurer/deberta-v3-large-mnli-fever-anli-ling-wanli": ("MultiNLI", "ANLI", "WANLI", "LingNLI", "FEVER"),
    "pritamdeka/pubmedbert-mnli-mednli": ("MultiNLI", "MedNLI"),
    "tasksource/*": ("SNLI", "MultiNLI", "ANLI", "SICK", "SciTail", "ContractNLI", "NLI4CT"),
    "sileod/*-tasksource-*": ("SNLI", "MultiNLI", "ANLI", "SICK", "SciTail", "ContractNLI", "NLI4CT"),
    "ynie/*-snli_mnli_fever_anli_r1_r2_r3-nli": ("SNLI", "MultiNLI", "ANLI", "FEVER"),
}
# The terms of those datasets of `SPELLINGS` that are known to forbid commercial use.
NON_COMMERCIAL = {
    "ANLI": "CC BY-NC 4.0",
    "XNLI": "CC BY-NC 4.0",
    "SICK": "CC BY-NC-SA 3.0",
    "MedNLI": "PhysioNet's licence for research",
}


def describe_terms(licence: str | None, trained_on: Sequence[str]) -> str:
    """Return sentences that give a checkpoint's licence and training sets, and which of those forbid commercial use."""
    sentences = [f"Its card states the licence {licence}." if licence else "No licence is stated."]
    if trained_on:
        sentences.append(f"It was trained on {', '.join(trained_on)}.")
    for dataset in filter(NON_COMMERCIAL.__contains__, trained_on):
        sentences.append(f"The terms of {dataset} ({NON_COMMERCIAL[dataset]}) forbid commercial use of that set.")
    return " ".join(sentences)


def listed_sets(name: str) -> tuple[str, ...]:
    """Return the datasets that the built-in table `KNOWN` lists for a checkpoint's name. Nothing is downloaded."""
    matching = [datasets for pattern, datasets in KNOWN.items() if fnmatchcase(name.lower(), pattern)]
    return tuple(dataset for datasets in matching for dataset in datasets)


def training_sets(name: str, folder: Path) -> tuple[str, ...]:
    """Return the known NLI datasets that a checkpoint was trained on, according to its model card and to `KNOWN`."""
    seen = set(listed_sets(name))
    seen |= {dataset for entry in _card_datasets(folder) for dataset in _datasets_in_name(entry.split("/")[-1])}
    return tuple(dataset for dataset in SPELLINGS if dataset in seen)


def repeats(trained_on: Sequence[str], *names: str | Path) -> str | None:
    """Return the dataset in `trained_on` that a user's dataset appears to be, judging by names alone, or None.

    Args:
        trained_on: The datasets that a checkpoint was trained on, as `training_sets` returns them.
        names: The name of the user's dataset in the study, and the paths of its files.
    """
    named = {dataset for name in names for dataset in _datasets_in_path(Path(name))}
    return next((dataset for dataset in trained_on if dataset in named), None)


def _card_datasets(folder: Path) -> list[str]:
    from huggingface_hub import metadata_load

    try:
        listed = (metadata_load(folder / "README.md") or {}).get("datasets")
    except (OSError, ValueError, yaml.YAMLError):
        return []
    return [entry for entry in (listed if isinstance(listed, list) else [listed]) if isinstance(entry, str)]


def _datasets_in_path(path: Path) -> set[str]:
    """Return the datasets named by a file's name or, failing that, by its nearest folder whose name is not generic."""
    folder = next((part for part in reversed(path.parent.parts) if not FILLER.issuperset(_words(part))), "")
    return _datasets_in_name(path.name) or _datasets_in_name(folder)


def _datasets_in_name(name: str) -> set[str]:
    """Return the datasets of `SPELLINGS` that the name of a file, a folder or a Hub dataset mentions."""
    words = _words(name)
    other_words = re.sub(rf"\b({'|'.join(SPELLINGS.values())})\b", "", " ".join(words)).split()
    text = " ".join(word for word in words if word not in AMBIGUOUS or FILLER.issuperset(other_words))
    return {dataset for dataset, spelling in SPELLINGS.items() if re.search(rf"\b({spelling})\b", text)}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())
