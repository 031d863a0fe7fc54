"""All that a driver asks of torch and Transformers, so that a process that has them loaded can do it instead."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nlichain.trainables.common.store import Store
from nlichain.trainables.models.tokens import Tokens, tokenize
from nlichain.trainables.stage import Encoder

Files = dict[str, bytes]


class Loader:
    def __init__(self) -> None:
        self.weights: Files = {}  # they are large, so only the last encoder's wait to be stored
        self._tokenizers: dict[str, Any] = {}

    def load(
        self, name: str, folder: Path, commit: str | None, lowercase: bool | None, with_head: bool, version: int | None
    ) -> tuple[Encoder, Files]:
        """The encoder, and its vocabulary."""
        from nlichain.trainables.models.encoders import import_encoder

        self.weights = {}
        encoder, self.weights, vocabulary = import_encoder(name, folder, commit, lowercase, with_head, version)
        return encoder, vocabulary

    def store_weights(self, store: str, entry: str) -> None:
        Store(store).replace(entry, self.weights)

    def tokenize(self, key: str, vocabulary: Files, texts: Sequence[tuple[str, str]], max_length: int) -> Tokens:
        from nlichain.trainables.models.encoders import load_tokenizer

        if key not in self._tokenizers:
            self._tokenizers[key] = load_tokenizer(vocabulary)
        return tokenize(self._tokenizers[key], texts, max_length)
