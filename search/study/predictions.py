"""A study's predictions folder: each finished trial's probabilities, and the true labels. It holds no text."""

import csv
import io
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nlichain.ensembling.evaluation.csv_files import csv_bytes, unmarked
from nlichain.ensembling.evaluation.seen_column import SEEN
from nlichain.search.study.data.corpus import Corpus
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.records import TRIAL_ID, Manifest
from nlichain.trainables.common.split_names import SCORED, TEST


class LabelRow(NamedTuple):
    """One row of labels.csv."""

    id: str
    label: str
    group: str  # a number


def predictions_file(split: str, name: str) -> str:
    return f"predictions/{split}/{name}.csv"


def models_with_files(directory: StudyDirectory, split: str) -> set[str]:
    """Return the names of the models that have a predictions file for this split, other tools' included."""
    names = directory.store.names(f"predictions/{split}")
    return {name[: -len(".csv")] for name in names if name.lower().endswith(".csv")} - {"labels"}


def predicted(directory: StudyDirectory, split: str) -> set[str]:
    """Return the ids of the trials that have a predictions file for this split."""
    return set(filter(TRIAL_ID.fullmatch, models_with_files(directory, split)))


def remove_predictions(directory: StudyDirectory, ids: Collection[str], splits: Sequence[str] = SCORED) -> None:
    for split in splits:
        for name in ids:
            directory.store.remove(predictions_file(split, name))


def whole_rows(data: bytes, header: Sequence[str], ids: Collection[str] = ()) -> list[tuple[str, ...]] | None:
    """Return the original rows of a CSV file that nlichain wrote, or None if it is garbled or ends within a row.

    `ids` are the ids that it should have, if they are known.
    """
    try:
        first, *rows = csv.reader(io.StringIO(data.decode(), newline=""))
    except (ValueError, csv.Error):
        return None
    if (
        unmarked(first, header) != list(header)
        or not data.endswith(b"\n")
        or any(len(row) != len(header) for row in rows)
    ):
        return None
    return list(zip(*(unmarked(column, ids) for column in zip(*rows, strict=True)), strict=True))


def label_rows(corpus: Corpus, split: str) -> list[LabelRow] | None:
    """Return the rows of a split's labels.csv, or None if there is no such split or it has no labels."""
    pairs = corpus.scored.get(split)
    if pairs is None or not pairs.labelled:
        return None
    grouped = zip(pairs.pairs, pairs.group_numbers(), strict=True)
    return [LabelRow(pair.id, corpus.train.names[pair.label or ""], str(group)) for pair, group in grouped]


def stored_label_rows(directory: StudyDirectory, manifest: Manifest, split: str) -> list[LabelRow] | None:
    """Return the rows of a split's stored labels.csv, or None if it is missing, is damaged or was written by the user.

    Users may supply that file for a test split that had no labels.
    """
    data = directory.store.read(predictions_file(split, "labels")) or b""
    cells = whole_rows(data, LabelRow._fields) or whole_rows(data, (*LabelRow._fields, SEEN)) or ()
    rows = [LabelRow(*row[:3]) for row in cells]
    return rows if rows and all(row.label in manifest.labels and row.group.isdigit() for row in rows) else None


def labels_csv(corpus: Corpus) -> dict[str, bytes]:
    """Return the content of labels.csv for each labelled split that candidates predict.

    If some test pair trained or selected a model, the file of test has a further column that marks such pairs.
    """
    files = {}
    for split in SCORED:
        rows = label_rows(corpus, split)
        if rows and split == TEST and corpus.seen_ids:
            marked = ((*row, "true" if row.id in corpus.seen_ids else "false") for row in rows)
            files[split] = csv_bytes((*LabelRow._fields, SEEN), marked)
        elif rows:
            files[split] = csv_bytes(LabelRow._fields, rows)
    return files
