"""Encoders and tokens: what the driver prepares, so that workers need neither the hub nor the user's disk."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from nlichain.search.config.loader import StudyFile
from nlichain.search.study.data.check import DataCheck
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.identity import different_study
from nlichain.search.tuning.plan import Plan, PlannedStage
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.store import Damaged, Store
from nlichain.trainables.data.audit import named_sets
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.models.hub import find_folder
from nlichain.trainables.models.loader import Files, Loader
from nlichain.trainables.models.tokens import Tokens
from nlichain.trainables.stage import Encoder, encoder_entry
from nlichain.trainables.training.batches import gold_key, tokens_key


def none_available(left_out: Mapping[str, str]) -> InputError:
    return InputError(
        f"No encoder can be had. {next(iter(left_out.values()))} For an encoder of your own, write a study file with "
        "`preset: fast`, `encoders: [FOLDER]` and `target: {train: FILE, dev: 0.15, test: 0.2}`."
    )


def left_out_warnings(left_out: Mapping[str, str]) -> list[str]:
    return [f"{name} is left out: {why}" for name, why in left_out.items()]


class ArtifactCache:
    """Only the two `store_` methods write, so a study can be checked, or refused, and leave nothing behind."""

    def __init__(self, file: StudyFile) -> None:
        self.on_found: Callable[[], object] = lambda: None  # an encoder's files are here, and are about to be loaded
        self._file, self._choices = file, {choice.name: choice for choice in file.study.encoders}
        self._vocabularies: dict[str, Files] = {}  # by the tokenizer's hash
        self._tokens: dict[tuple[object, ...], Tokens] = {}
        self._loader = Loader()
        self._last: Encoder | None = None  # whose weights the loader holds
        self.left_out: dict[str, str] = {}  # encoder -> why

    def encoders(self, known: dict[str, Encoder], ends: float = math.inf) -> dict[str, Encoder]:
        """Each encoder at the revision that the study first saw. New ones are loaded, which proves them.

        An optional one goes to `left_out` if it cannot be had, or once a third of the time until `ends` is gone.
        """
        found, enough = dict[str, Encoder](), time.monotonic() + (ends - time.monotonic()) / 3
        for name, choice in self._choices.items():
            if choice.optional and found and name not in known and time.monotonic() > enough:
                self.left_out[name] = "the time limit leaves no room to load it"
                continue
            try:
                found[name] = known.get(name) or self._import(name)
            except InputError as error:
                if not choice.optional:
                    raise
                self.left_out[name] = str(error)
        return found

    def _import(self, name: str, commit: str | None = None, version: int | None = None) -> Encoder:
        folder, commit = find_folder(self._file.locate(name), commit, downloads=self._file.downloads)
        self.on_found()
        self._last, lowercase, with_head = None, self._choices[name].lowercase, self._file.study.wants_head(name)
        encoder, vocabulary = self._loader.load(name, folder, commit, lowercase, with_head, version)
        self._vocabularies[encoder.tokenizer], self._last = vocabulary, encoder
        return encoder

    def _import_again(self, encoder: Encoder, directory: StudyDirectory) -> Files:
        """Returns its vocabulary. The loader then holds its weights."""
        found = encoder if self._last == encoder else self._import(encoder.name, encoder.commit, encoder.version)
        if found.key != encoder.key:
            raise different_study(directory, f"the encoder {encoder.name}")
        return self._vocabularies[found.tokenizer]

    def load_vocabularies(self, encoders: Iterable[Encoder], directory: StudyDirectory) -> None:
        for encoder in encoders:
            if encoder.tokenizer not in self._vocabularies:
                try:
                    vocabulary = directory.store.load(encoder_entry(encoder.key, "tokenizer"))
                except Damaged:
                    vocabulary = self._import_again(encoder, directory)
                self._vocabularies[encoder.tokenizer] = vocabulary

    def store_tokenizers(self, encoders: Iterable[Encoder], directory: StudyDirectory) -> None:
        for encoder in encoders:
            entry = encoder_entry(encoder.key, "tokenizer")
            try:
                self._vocabularies[encoder.tokenizer] = directory.store.load(entry)
            except Damaged:
                self.load_vocabularies([encoder], directory)
                directory.store.replace(entry, self._vocabularies[encoder.tokenizer])

    def store_weights(self, encoder: Encoder, directory: StudyDirectory, cache: Store) -> None:
        """For a new encoder, and after `clean` or damage."""
        self._import_again(encoder, directory)
        self._loader.store_weights(cache.url, encoder_entry(encoder.key, "weights"))

    def weights(self, encoder: Encoder, cache: Store | None) -> Files:
        """For a timing."""
        if self._last != encoder:
            with suppress(Damaged):
                if cache is not None:
                    return cache.load(encoder_entry(encoder.key, "weights"))
            self._import(encoder.name, encoder.commit, encoder.version)
        return self._loader.weights

    def new_loader(self, loader: Loader | None = None) -> None:
        """What the one before held is freed."""
        self._loader, self._last = loader or Loader(), None

    def tokens(self, plan: Plan, name: str, pairs: PairSet) -> Tokens:
        """Each text is tokenised once for each tokenizer."""
        tokenizer, length = plan.encoders[name].tokenizer, plan.max_length(name)
        key = tokens_key(tokenizer, length, pairs.text_digest)
        if key not in self._tokens:
            texts = [(pair.premise, pair.hypothesis) for pair in pairs.pairs]
            self._tokens[key] = self._loader.tokenize(tokenizer, self._vocabularies[tokenizer], texts, length)
        return self._tokens[key]

    def arrays(self, plan: Plan, nodes: Iterable[PlannedStage]) -> dict[tuple[object, ...], Any]:
        """What the workers of these stages will ask for. The labels of the sets that they predict are not among it."""
        arrays: dict[tuple[object, ...], Any] = {}
        for node in nodes:
            stage, name = node.stage, node.config.encoder
            tokenizer, length = plan.encoders[name].tokenizer, stage.settings.max_length
            for pairs, labels in ((node.train, stage.labels), (node.validation, stage.validation_labels)):
                arrays[tokens_key(tokenizer, length, pairs.digest)] = self.tokens(plan, name, pairs)
                if (key := gold_key(pairs.digest, labels)) not in arrays:
                    arrays[key] = np.array([labels.index(pair.label or "") for pair in pairs.pairs])
            for pairs in node.predict.values():
                arrays[tokens_key(tokenizer, length, pairs.text_digest)] = self.tokens(plan, name, pairs)
        return arrays

    def with_cuts(self, check: DataCheck, plan: Plan, directory: StudyDirectory | None) -> DataCheck:
        """The check, with the pairs of each set that lose tokens to `max_length` under each encoder."""
        corpus = plan.cleaned(all(plan.study.target.strip_deid))
        sets = named_sets(corpus.distinct_splits, corpus.intermediates)
        limits = {name: (encoder.tokenizer, plan.max_length(name)) for name, encoder in plan.encoders.items()}
        if (key := digest([limits, {name: pairs.text_digest for name, pairs in sets.items()}])) == check.cuts_key:
            return check
        if directory is not None:
            self.load_vocabularies(plan.encoders.values(), directory)
        cuts = {name: {part: self.tokens(plan, name, pairs).cut for part, pairs in sets.items()} for name in limits}
        return check.model_copy(update={"cuts": cuts, "cuts_key": key})
