"""A study's predictions folder: each finished trial's probabilities, and the labels that score them. No text."""

import csv
import io
from collections.abc import Collection, Sequence

from nlichain.ensembling.evaluation.predictions import csv_bytes
from nlichain.search.study.data.corpus import Corpus
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.records import TRIAL_ID, Manifest

SPLITS = ("dev", "test")
LABELS_HEADER = ["id", "label", "group"]


def predictions_file(split: str, name: str) -> str:
    return f"predictions/{split}/{name}.csv"


def predicted(directory: StudyDirectory, split: str) -> set[str]:
    """The trials that have a file. Any other is another tool's: it joins the selection, and is never touched."""
    stems = (
        name.removesuffix(".csv") for name in directory.store.names(f"predictions/{split}") if name.endswith(".csv")
    )
    return set(filter(TRIAL_ID.fullmatch, stems))


def remove_predictions(directory: StudyDirectory, ids: Collection[str], splits: Sequence[str] = SPLITS) -> None:
    for split in splits:
        for name in ids:
            directory.store.remove(predictions_file(split, name))


def whole_rows(data: bytes, header: Sequence[str]) -> list[list[str]] | None:
    """The rows of a file that we wrote. None if it is garbled, or cut within a row."""
    try:
        first, *rows = csv.reader(io.StringIO(data.decode(), newline=""))
    except (ValueError, csv.Error):
        return None
    whole = first == list(header) and data.endswith(b"\n") and all(len(row) == len(header) for row in rows)
    return rows if whole else None


def label_rows(corpus: Corpus, split: str) -> list[list[str]] | None:
    """None where there is no such split, or it has no labels."""
    if (pairs := corpus.scored.get(split)) is None or not pairs.labelled:
        return None
    grouped = zip(pairs.pairs, pairs.group_numbers(), strict=True)
    return [[pair.id, corpus.train.names[pair.label or ""], str(group)] for pair, group in grouped]


def our_label_rows(directory: StudyDirectory, manifest: Manifest, split: str) -> list[list[str]] | None:
    """None where the file is missing, damaged or the user's own, as it may be for a test split without labels."""
    rows = whole_rows(directory.store.read(predictions_file(split, "labels")) or b"", LABELS_HEADER)
    return rows if rows and all(label in manifest.labels and group.isdigit() for _, label, group in rows) else None


def write_labels(directory: StudyDirectory, corpus: Corpus) -> None:
    for split in SPLITS:
        if rows := label_rows(corpus, split):
            directory.store.write(predictions_file(split, "labels"), csv_bytes(LABELS_HEADER, rows))
