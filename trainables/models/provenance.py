"""Which labelled pair sets a checkpoint has seen, and whether a user's set is one of them. Imports no torch."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import yaml

# How each set is spelt, in lower case and with spaces between words.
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
    "HealthVer": "health ?ver",
    "COVID-Fact": "covid ?fact",
}
# These have other meanings, so they count only in a name that says nothing else.
AMBIGUOUS = {"sick", "fever", "vitaminc", "mli", "rte"}
FILLER = {
    *("train", "training", "dev", "val", "valid", "validation", "test", "trial", "annotated", "sample", "full"),
    *("data", "dataset", "raw", "pairs", "nli", "glue", "v", "r", "k"),
    *("csv", "tsv", "txt", "json", "jsonl", "parquet", "xlsx", "gz", "zip"),
}
# Checkpoints whose cards may not say, or not in their `datasets:`.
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
    "ynie/*-snli_mnli_fever_anli_r1_r2_r3-nli": ("SNLI", "MultiNLI", "ANLI", "FEVER"),
}


def listed_sets(name: str) -> tuple[str, ...]:
    """From our own list alone, for a checkpoint that is not downloaded yet."""
    return tuple(each for pattern, sets in KNOWN.items() if fnmatchcase(name.lower(), pattern) for each in sets)


def training_sets(name: str, folder: Path) -> tuple[str, ...]:
    """Those of `SPELLINGS` that the checkpoint's card or our own list names."""
    seen = set(listed_sets(name))
    seen |= {each for dataset in _card_datasets(folder) for each in _named_by(dataset.split("/")[-1])}
    return tuple(each for each in SPELLINGS if each in seen)


def repeats(trained_on: Sequence[str], *names: str | Path) -> str | None:
    """Which of `trained_on` a set seems to be, by its name in the study and the paths of its files."""
    named = {each for name in names for each in _named_by_path(Path(name))}
    return next((each for each in trained_on if each in named), None)


def _card_datasets(folder: Path) -> list[str]:
    from huggingface_hub import metadata_load

    try:
        listed = (metadata_load(folder / "README.md") or {}).get("datasets")
    except (OSError, ValueError, yaml.YAMLError):
        return []
    return [each for each in (listed if isinstance(listed, list) else [listed]) if isinstance(each, str)]


def _named_by_path(path: Path) -> set[str]:
    """The file's own name decides, or else the nearest folder whose name says anything."""
    folder = next((part for part in reversed(path.parent.parts) if not FILLER.issuperset(_words(part))), "")
    return _named_by(path.name) or _named_by(folder)


def _named_by(name: str) -> set[str]:
    words = _words(name)
    others = re.sub(rf"\b({'|'.join(SPELLINGS.values())})\b", "", " ".join(words)).split()
    text = " ".join(word for word in words if word not in AMBIGUOUS or FILLER.issuperset(others))
    return {each for each, spelling in SPELLINGS.items() if re.search(rf"\b({spelling})\b", text)}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())
