"""Encoders and tokens: what the driver prepares, so that workers need neither the hub nor the user's disk."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from nlichain.search.config.loader import StudyFile
from nlichain.search.storage.directory import StudyDirectory
from nlichain.search.storage.identity import different_study
from nlichain.search.tuning.plan import Node, Plan
from nlichain.trainables.common.store import Store
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.models.hub import encoder_key, find_folder
from nlichain.trainables.models.tokens import Tokens, tokenize
from nlichain.trainables.stage import Encoder, encoder_entry
from nlichain.trainables.training.batches import gold_key, tokens_key


class ArtifactCache:
    """Without a record nothing is stored, as `check` needs."""

    def __init__(self, file: StudyFile, directory: StudyDirectory | None = None, cache: Store | None = None) -> None:
        self._file, self._directory, self._cache = file, directory, cache
        self._vocabularies: dict[str, dict[str, bytes]] = {}
        self._tokenizers: dict[str, Any] = {}
        self._tokens: dict[tuple[object, ...], Tokens] = {}

    def encoders(self, known: dict[str, Encoder]) -> dict[str, Encoder]:
        """Each encoder at the revision that the study first saw. Only new ones are loaded."""
        found = {}
        for choice in self._file.study.encoders:
            encoder, source = known.get(choice.name), self._file.locate(choice.name)
            if encoder is None:
                encoder = self._import(choice.name, None, choice.lowercase)
            elif self._directory is not None:
                edited = Path(source).is_dir() and encoder_key(Path(source), encoder.lowercase) != encoder.key
                if edited or choice.lowercase not in (None, encoder.lowercase):
                    raise different_study(self._directory, f"the encoder {choice.name}")
            found[choice.name] = encoder
        return found

    def _import(self, name: str, commit: str | None, lowercase: bool | None) -> Encoder:
        folder, commit = find_folder(self._file.locate(name), commit)
        from nlichain.trainables.models.encoders import import_encoder

        encoder, weights, vocabulary = import_encoder(name, folder, commit, lowercase)
        self._vocabularies[encoder.tokenizer] = vocabulary
        if self._directory is not None and self._cache is not None:
            for store, entry, files in (
                (self._cache, encoder_entry(encoder.key, "weights"), weights),
                (self._directory.store, encoder_entry(encoder.key, "tokenizer"), vocabulary),
            ):
                if not store.intact(entry):
                    store.replace(entry, files)
        return encoder

    def restore(self, encoder: Encoder) -> None:
        """Fetch an encoder again, after `clean` or damage."""
        choice = next(choice for choice in self._file.study.encoders if choice.name == encoder.name)
        if self._import(encoder.name, encoder.commit, choice.lowercase).key != encoder.key and self._directory:
            raise different_study(self._directory, f"the encoder {encoder.name}")

    def ensure(self, encoder: Encoder) -> None:
        assert self._directory is not None and self._cache is not None
        tokenizer = encoder_entry(encoder.key, "tokenizer")
        if not self._cache.has(encoder_entry(encoder.key, "weights")) or not self._directory.store.intact(tokenizer):
            self.restore(encoder)
        self._vocabularies.setdefault(encoder.tokenizer, self._directory.store.load(tokenizer))

    def tokens(self, plan: Plan, name: str, pairs: PairSet) -> Tokens:
        """Each text is tokenised once for each tokenizer."""
        from nlichain.trainables.models.encoders import load_tokenizer

        tokenizer, length = plan.encoders[name].tokenizer, plan.max_length(name)
        key = tokens_key(tokenizer, length, pairs.text_digest)
        if key not in self._tokens:
            if tokenizer not in self._tokenizers:
                self._tokenizers[tokenizer] = load_tokenizer(self._vocabularies[tokenizer])
            texts = [(pair.premise, pair.hypothesis) for pair in pairs.pairs]
            self._tokens[key] = tokenize(self._tokenizers[tokenizer], texts, length)
        return self._tokens[key]

    def object_refs(self, plan: Plan, nodes: Iterable[Node]) -> dict[tuple[object, ...], Any]:
        """What the workers of these stages will ask for. Test labels are not among it."""
        object_refs: dict[tuple[object, ...], Any] = {}
        for node in nodes:
            stage, name = node.stage, node.config.encoder
            tokenizer, length = plan.encoders[name].tokenizer, stage.settings.max_length
            for pairs, labels in ((node.train, stage.labels), (node.validation, stage.validation_labels)):
                object_refs[tokens_key(tokenizer, length, pairs.digest)] = self.tokens(plan, name, pairs)
                if (key := gold_key(pairs.digest, labels)) not in object_refs:
                    object_refs[key] = np.array([labels.index(pair.label or "") for pair in pairs.pairs])
            if node.test:
                object_refs[tokens_key(tokenizer, length, node.test.text_digest)] = self.tokens(plan, name, node.test)
        return object_refs

    def cuts(self, plan: Plan) -> dict[str, dict[str, int]]:
        """Encoder -> set -> pairs that lose tokens to `max_length`."""
        corpus = plan.cleaned(all(plan.study.target.strip_deid))
        sets = corpus.splits | {f"{name} (intermediate)": pairs for name, pairs in corpus.intermediates.items()}
        return {
            name: {part: self.tokens(plan, name, pairs).cut for part, pairs in sets.items()} for name in plan.encoders
        }
