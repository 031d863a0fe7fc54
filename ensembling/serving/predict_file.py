"""Predicts the pairs of a file into a CSV file, and scores them if they are labelled."""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from nlichain.ensembling.evaluation.csv_files import write_rows
from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.ensembling.evaluation.scores import Scored
from nlichain.ensembling.serving.export import Bundle
from nlichain.ensembling.serving.predictor import CHUNK, Predictor
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.output_files import replacing
from nlichain.trainables.data.formats.sources import DataSource, keep_downloads, shards
from nlichain.trainables.data.labels import CONTRADICTION, NEUTRAL, NOT_ENTAILMENT
from nlichain.trainables.data.reading.columns import Layout
from nlichain.trainables.data.reading.pair_stream import PairStream
from nlichain.trainables.data.reading.reader import EveryPair, UniqueIds


@dataclass(frozen=True)
class Predicted:
    """The counts, scores and notes from predicting a file. The three scores are None if no pair could be scored."""

    pairs: int
    scored: int  # the number of pairs that have a label which the ensemble knows
    accuracy: float | None
    macro_f1: float | None
    majority: float | None  # the accuracy of always predicting the file's most common label
    notes: list[str]


def predict_file(
    bundle: Bundle, source: DataSource, out: Path, given: Layout, mediqa: bool, device: str, warn: Callable[[str], None]
) -> Predicted:
    """Write a prediction for each pair of `source` to `out`, in input order, without holding the file in memory.

    Args:
        bundle: The ensemble.
        source: The file of pairs.
        out: The CSV file to write.
        given: The column names and the mapping of label names that the user gave.
        mediqa: Whether to write only `pair_id,label`, as the MEDIQA shared task requires.
        device: A value that `checked_device` returned.
        warn: Receives, at once, the warning that the CPU is used instead of a GPU.
    """
    config = bundle.config
    if out.exists() and any(isinstance(file, Path) and file.exists() and out.samefile(file) for file in shards(source)):
        raise InputError(f"{out} is the input file, and would be replaced. Choose another --out.")
    layout = config.layout(given)
    reader = EveryPair(source, layout)  # before the models load, so that a wrong file is refused at once
    unique_ids = UniqueIds(lambda: PairStream(source, layout))
    pairs = map(unique_ids.renamed, reader)
    index_of = {meaning: index for index, meaning in enumerate(config.meanings)}
    if NOT_ENTAILMENT in index_of:
        index_of = dict.fromkeys((NEUTRAL, CONTRADICTION), index_of[NOT_ENTAILMENT]) | index_of
    n_pairs = 0
    gold: list[int] = []
    predicted: list[int] = []
    unknown_labels: Counter[str] = Counter()
    with replacing(out) as file, warnings.catch_warnings(record=True) as caught:
        predictor = Predictor(bundle, device, warn)
        write_rows(file, [["pair_id", "label"] if mediqa else ["id", "label", *config.label_names]])
        while chunk := list(islice(pairs, CHUNK)):
            probabilities = predictor.probabilities([(pair.premise, pair.hypothesis) for pair in chunk])
            rows = []
            for pair, label, row in zip(chunk, probabilities.argmax(1).tolist(), probabilities.tolist(), strict=True):
                cells = [pair.id, config.labels[label]]
                rows.append(cells if mediqa else [*cells, *(f"{value:.6f}" for value in row)])
                if pair.label in index_of:
                    gold.append(index_of[pair.label])
                    predicted.append(label)
                elif pair.label is not None:
                    unknown_labels[pair.label] += 1
            write_rows(file, rows)
            n_pairs += len(chunk)
    keep_downloads(source)
    notes = [*reader.notes, *unique_ids.notes, *(str(warning.message) for warning in caught)]
    notes += [
        f"{count} pairs are not scored, because the model has no label '{name}'. Map it with --label"
        for name, count in unknown_labels.items()
    ]
    if not gold:
        return Predicted(n_pairs, 0, None, None, None, notes)
    truth = Pool([], tuple(config.label_names), np.array(gold), np.zeros(len(gold), int), {})
    scored = Scored(truth, np.array(predicted))
    accuracy, macro_f1 = scored.score("accuracy"), scored.score("macro_f1")
    return Predicted(n_pairs, len(gold), accuracy, macro_f1, scored.majority("accuracy"), notes)
