"""Predicts the pairs of a file into a CSV file, and scores them if they are labelled."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from nlichain.ensembling.evaluation.csv_files import write_rows
from nlichain.ensembling.evaluation.scores import Scored
from nlichain.ensembling.serving.export import Bundle
from nlichain.ensembling.serving.predictor import CHUNK, Predictor
from nlichain.ensembling.serving.scoring import Truth, Unscorable, truth_of
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.output_files import replacing
from nlichain.trainables.data.formats.sources import DataSource, keep_downloads, shards
from nlichain.trainables.data.reading.columns import Layout
from nlichain.trainables.data.reading.pair_stream import PairStream
from nlichain.trainables.data.reading.reader import EveryPair, UniqueIds


@dataclass(frozen=True)
class Predicted:
    """The result of predicting a file."""

    pairs: int
    warnings: list[str]
    scored: Scored | None = None  # None if no pair could be scored
    truth: Truth | None = None  # its rows count only the labelled pairs


def predict_file(
    bundle: Bundle, source: DataSource, out: Path, given: Layout, mediqa: bool, device: str, warn: Callable[[str], None]
) -> Predicted:
    """Write a prediction for each pair of `source` to `out`, in input order, without holding their text in memory.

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
    header = ["pair_id", "label"] if mediqa else ["id", "label", *config.label_names, config.seen_column]
    n_pairs = 0
    labels: list[str | None] = []  # These three hold only the labelled pairs.
    outputs: list[np.ndarray] = []
    seen: list[np.ndarray] = []
    with replacing(out) as file, warnings.catch_warnings(record=True) as caught:
        predictor = Predictor(bundle, device, warn)
        write_rows(file, [header])
        while chunk := list(islice(pairs, CHUNK)):
            texts = [(pair.premise, pair.hypothesis) for pair in chunk]
            probabilities = predictor.probabilities(texts)
            columns: list[Sequence[object]] = [[pair.id for pair in chunk], config.most_probable(probabilities)]
            columns += [[f"{value:.6f}" for value in column] for column in probabilities.T.tolist()]
            labelled = [row for row, pair in enumerate(chunk) if pair.label is not None]
            labels += [chunk[row].label for row in labelled]
            outputs.append(probabilities[labelled])
            if bundle.seen is None:
                columns.append([""] * len(chunk))
            else:
                is_seen = bundle.seen.contains(texts)
                columns.append(np.where(is_seen, "true", "false").tolist())
                seen.append(is_seen[labelled])
            write_rows(file, zip(*columns[: len(header)], strict=True))
            n_pairs += len(chunk)
    keep_downloads(source)
    messages = [*reader.notes, *unique_ids.notes, *(str(warning.message) for warning in caught)]
    if not labels:
        return Predicted(n_pairs, messages)
    try:
        truth = truth_of(config, labels, reader.names, np.concatenate(seen) if seen else None, given)
    except Unscorable as error:
        return Predicted(n_pairs, [*messages, str(error)])
    scored = truth.scored(np.concatenate(outputs)[truth.rows], np.zeros(len(truth.rows), int))
    return Predicted(n_pairs, [*messages, *truth.warnings, *truth.private_warnings], scored, truth)
