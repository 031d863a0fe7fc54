"""Runs an exported ensemble. Needs neither Ray nor the hub."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nlichain.ensembling.evaluation.predictions import as_text
from nlichain.ensembling.selection.operators import Ensemble, log_probabilities
from nlichain.ensembling.serving.export import Bundle, Member, read_export
from nlichain.trainables.common.errors import InputError, RunError
from nlichain.trainables.common.metrics import METRIC_NAMES, from_counts, label_counts, majority_score
from nlichain.trainables.data.formats.sources import DataSource, shards
from nlichain.trainables.data.formats.text_files import replacing
from nlichain.trainables.data.labels import (
    CONTRADICTION,
    NEUTRAL,
    NOT_ENTAILMENT,
    match_head,
)
from nlichain.trainables.data.preprocessing import clean_text, strip_marks
from nlichain.trainables.data.reading.columns import Layout
from nlichain.trainables.data.reading.pair_stream import PairStream
from nlichain.trainables.data.reading.reader import EveryPair, UniqueIds
from nlichain.trainables.models.encoders import build_model, load_tokenizer, stored_labels
from nlichain.trainables.models.heads import Match, merge
from nlichain.trainables.models.memory import is_out_of_memory
from nlichain.trainables.models.prediction import predict
from nlichain.trainables.models.step import choose_step
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import Tokens, tokenize

CHUNK = 4096  # pairs in memory at a time


def member_tokens(tokenizer: Any, member: Member, texts: Sequence[tuple[str, str]]) -> Tokens:
    cleaned = [(clean_text(a), clean_text(b)) for a, b in texts]
    cleaned = [(strip_marks(a), strip_marks(b)) for a, b in cleaned] if member.strip_deid else cleaned
    return tokenize(tokenizer, cleaned, member.max_length)


class Predictor:
    def __init__(self, bundle: Bundle) -> None:
        self.config = config = bundle.config
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self._tokenizers: dict[str, Any] = {}
        self._classifiers: dict[str, Classifier] = {}  # by checkpoint
        self._matches: dict[str, Match] = {}  # an untouched member has its checkpoint's own labels
        for name, member in ((name, own) for key, own in config.members.items() for name in config.checkpoints(key)):
            files = bundle.files(name)
            if (match := match_head(stored_labels(files), config.meanings)) is None:
                raise InputError(f"The labels of the member {name} do not fit the ensemble's. Copy the export again.")
            self._matches[name] = match
            model = build_model(files).to(device).eval()
            if member.tokenizer not in self._tokenizers:
                del files["model.safetensors"]
                self._tokenizers[member.tokenizer] = load_tokenizer(files)
            sample = self._tokens(member, [("A first sentence.", "A second."), ("Another, and longer one.", "Short.")])
            self._classifiers[name] = choose_step(model, "tuned", sample, None)[0]

    def _tokens(self, member: Member, texts: Sequence[tuple[str, str]]) -> Tokens:
        return member_tokens(self._tokenizers[member.tokenizer], member, texts)

    def _of(self, checkpoint: str, tokens: Tokens) -> np.ndarray:
        return merge(predict(self._classifiers[checkpoint], tokens).cpu().double().numpy(), self._matches[checkpoint])

    def probabilities(self, texts: Sequence[tuple[str, str]]) -> np.ndarray:
        """[pairs, labels], combined and calibrated."""
        chunks = [self._probabilities(texts[at : at + CHUNK]) for at in range(0, len(texts), CHUNK)]
        return np.concatenate([np.empty((0, len(self.config.labels))), *chunks])

    def _probabilities(self, texts: Sequence[tuple[str, str]]) -> np.ndarray:
        config, found = self.config, {}
        tokens = {member: self._tokens(member, texts) for member in set(config.members.values())}
        try:
            for name, member in config.members.items():
                found[name] = np.mean([self._of(each, tokens[member]) for each in config.checkpoints(name)], axis=0)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise RunError(
                "Ran out of memory, even one pair at a time. Free some, or export one model with --single, or "
                "fewer members after `nlichain select DIR --max-members N`."
            ) from None
        scores = Ensemble(config.operator, tuple(config.picks)).scores(found)
        return np.exp(log_probabilities(config.operator, scores, config.temperature))

    def predict(self, frame: Any) -> Any:
        """MLflow's entry: a data frame with `premise` and `hypothesis` gives one with `label` and the probabilities."""
        texts = list(zip(frame["premise"], frame["hypothesis"], strict=True))
        labels = self.config.labels
        found = self.probabilities(texts)
        return type(frame)({"label": [labels[at] for at in found.argmax(1)], **dict(zip(labels, found.T, strict=True))})


def _load_pyfunc(path: str) -> Predictor:
    """MLflow calls this by its name."""
    return Predictor(read_export(Path(path)))


@dataclass(frozen=True)
class Predicted:
    pairs: int
    scored: int  # pairs whose label the ensemble knows
    accuracy: float | None
    macro_f1: float | None
    majority: float | None  # the accuracy of always saying the file's commonest label
    notes: list[str]


def predict_file(bundle: Bundle, path: DataSource, out: Path, given: Layout, mediqa: bool = False) -> Predicted:
    """Streams `path` into `out`, in input order."""
    config = bundle.config
    if out.exists() and any(isinstance(file, Path) and file.exists() and out.samefile(file) for file in shards(path)):
        raise InputError(f"{out}: is the input file, and would be replaced. Choose another --out.")
    layout = config.layout(given)
    every = EveryPair(path, layout)  # before the models load, so that a wrong file is refused at once
    unique = UniqueIds(lambda: PairStream(path, layout))
    pairs, total = map(unique.renamed, every), 0
    index = {meaning: at for at, meaning in enumerate(config.meanings)}
    table, unknown = np.zeros((len(index), len(index)), int), Counter[str]()
    if NOT_ENTAILMENT in index:
        index = dict.fromkeys((NEUTRAL, CONTRADICTION), index[NOT_ENTAILMENT]) | index
    with replacing(out) as file:
        predictor, writer = Predictor(bundle), csv.writer(file, lineterminator="\n")
        writer.writerow(["pair_id", "label"] if mediqa else ["id", "label", *map(as_text, config.labels)])
        while chunk := list(islice(pairs, CHUNK)):
            found = predictor.probabilities([(pair.premise, pair.hypothesis) for pair in chunk])
            for pair, prediction, row in zip(chunk, found.argmax(1).tolist(), found.tolist(), strict=True):
                cells = [as_text(pair.id), as_text(config.labels[prediction])]
                writer.writerow(cells if mediqa else [*cells, *(f"{value:.6f}" for value in row)])
                if pair.label in index:
                    table[index[pair.label], prediction] += 1
                elif pair.label is not None:
                    unknown[pair.label] += 1
            total += len(chunk)
    notes = [*every.notes, *unique.notes]
    notes += [
        f"{count} pairs not scored: the model has no label '{name}' (see --label)" for name, count in unknown.items()
    ]
    if not table.any():
        return Predicted(total, 0, None, None, None, notes)
    accuracy, macro_f1 = (float(from_counts(metric, *label_counts(table))) for metric in METRIC_NAMES)
    return Predicted(total, int(table.sum()), accuracy, macro_f1, majority_score("accuracy", table.sum(1)), notes)
