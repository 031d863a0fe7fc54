"""A study's predictions folder, and the facts about each scored pair that the report needs. None of it is text."""

from nlichain.ensembling.pool import csv_bytes, probabilities_csv
from nlichain.search.data.splits import Corpus
from nlichain.search.storage.directory import StudyDirectory, Trial
from nlichain.search.tuning.plan import Node
from nlichain.trainables.data.features import features
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.stage import load_probabilities

SLICES = "slices.json"


def overlaps(pairs: PairSet) -> list[float] | None:
    """Each pair's ROUGE-1, where `convert-qa` wrote it."""
    try:
        return [float(pair.extra[0]) for pair in pairs.pairs]
    except (ValueError, IndexError):
        return None


def write_labels(directory: StudyDirectory, corpus: Corpus) -> None:
    slices = {}
    for split, pairs in corpus.scored.items():
        slices[split] = {"features": features(pairs), "rouge1": overlaps(pairs)}
        if pairs.labelled:
            names = (corpus.train.names[pair.label or ""] for pair in pairs.pairs)
            rows = zip((pair.id for pair in pairs.pairs), names, pairs.group_numbers(), strict=True)
            directory.store.write(f"predictions/{split}/labels.csv", csv_bytes(["id", "label", "group"], rows))
        else:
            directory.store.remove(f"predictions/{split}/labels.csv")
    directory.store.write_json(SLICES, slices)


def write_predictions(directory: StudyDirectory, corpus: Corpus, trial: Trial, node: Node) -> None:
    """Copy a finished trial's probabilities from its stage. Raises Damaged where the stage lacks them."""
    parts = {"test": f"test-{node.test.text_digest}"} if node.test else {}
    for split, part in (parts | {"dev": "result"}).items():
        probabilities = load_probabilities(directory.store, trial.stage, part)
        ids = [pair.id for pair in corpus.splits[split].pairs]
        directory.store.write(
            f"predictions/{split}/{trial.id}.csv", probabilities_csv(ids, corpus.label_names, probabilities)
        )
