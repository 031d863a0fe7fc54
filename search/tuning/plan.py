"""The tree of stages that a study file stands for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Literal, NamedTuple

from nlichain.search.config.schema import Study, chain_name
from nlichain.search.data.splits import Corpus
from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.data.labels import project
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.splits import nested_order, split_off
from nlichain.trainables.hyperparameters import Hyperparameters
from nlichain.trainables.stage import Encoder, Stage

OWN_STOP_SHARE, OWN_STOP_MOST = 0.1, 5000


class ChainConfig(NamedTuple):
    """What a trial starts from."""

    encoder: str
    chain: tuple[str, ...]
    strip_deid: bool = True
    prefix_seed: int = 0  # which of `intermediate.seeds`

    def __str__(self) -> str:
        return f"{self.encoder}, {chain_name(self.chain)}"


@dataclass(frozen=True)
class Node:
    """A stage, with the pairs that its hashes stand for."""

    config: ChainConfig
    stage: Stage
    train: PairSet
    validation: PairSet
    test: PairSet | None = None


def chain_configs(study: Study) -> list[ChainConfig]:
    """Every encoder and chain comes before any of them comes again with other marks or another prefix seed."""
    seeds = range(study.training.intermediate.seeds)
    return [
        ChainConfig(encoder.name, chain, strip, seed)
        for seed, strip, encoder, chain in product(seeds, study.target.strip_deid, study.encoders, study.all_chains)
        if chain or seed == 0
    ]


def curve_order(train: PairSet, study_seed: int) -> list[int]:
    """Train's rows in the order in which curves and few-shot prompts take them."""
    return nested_order([pair.label for pair in train.pairs], derive_seed(study_seed, "curve"))


class Plan:
    def __init__(self, study: Study, corpus: Corpus, encoders: dict[str, Encoder]) -> None:
        self.study, self.corpus, self.encoders = study, corpus, encoders
        self.configs = chain_configs(study)
        self.cleaned: Callable[[bool], Corpus] = cache(corpus.cleaned)
        self.prefixes: Callable[[ChainConfig], tuple[Node, ...]] = cache(self._prefixes)
        self._own_split = cache(self._split)
        self._first = cache(self._take_first)

    def max_length(self, encoder: str) -> int:
        return min(self.study.training.max_length, self.encoders[encoder].positions)

    def _step(self, encoder: str) -> Literal["tuned", "stock"]:
        return self.study.training.step if self.encoders[encoder].tunable else "stock"

    def _settings(self, config: ChainConfig, learning_rate: float, batch_size: int, seed: int) -> Hyperparameters:
        training, step = self.study.training, self._step(config.encoder)
        return Hyperparameters(
            learning_rate, batch_size, training.max_epochs, training.patience, self.max_length(config.encoder), seed,
            self.study.metric, training.precision, step,
        )  # fmt: skip

    def stops_on_target(self, name: str) -> bool:
        corresponds = project(self.corpus.intermediates[name].labels, self.corpus.labels) is not None
        return corresponds and self.study.training.intermediate.stop_on == "target"

    def _split(self, name: str, strip: bool) -> tuple[PairSet, PairSet]:
        pairs = self.cleaned(strip).intermediates[name]
        return split_off(pairs, min(OWN_STOP_MOST, max(1, round(OWN_STOP_SHARE * len(pairs)))), self.study.seed)

    def _prefixes(self, config: ChainConfig) -> tuple[Node, ...]:
        """The intermediate stages of a cell, in order."""
        if not config.chain:
            return ()
        before, name = self.prefixes(config._replace(chain=config.chain[:-1])), config.chain[-1]
        corpus, own = self.cleaned(config.strip_deid), self.study.training.intermediate
        labels = corpus.intermediates[name].labels
        if self.stops_on_target(name):
            train, validation, validation_labels = corpus.intermediates[name], corpus.dev, corpus.labels
        else:
            (train, validation), validation_labels = self._own_split(name, config.strip_deid), labels
        settings = self._settings(config, own.learning_rate, own.batch_size, self.study.seed + config.prefix_seed)
        settings = replace(
            settings, max_epochs=own.max_epochs or settings.max_epochs, patience=own.patience or settings.patience
        )
        parent = before[-1].stage.key if before else None
        stage = Stage(
            self.encoders[config.encoder].key,
            parent,
            train.digest,
            validation.digest,
            labels,
            validation_labels,
            settings,
        )
        return (*before, Node(config, stage, train, validation))

    def _take_first(self, size: int, strip: bool) -> PairSet:
        return self.cleaned(strip).train.take(curve_order(self.corpus.train, self.study.seed)[:size])

    def target(
        self, config: ChainConfig, learning_rate: float, batch_size: int, seed: int, size: int | None = None
    ) -> Node:
        """A trial's own stage. A curve's trial trains on the first `size` pairs."""
        corpus, before = self.cleaned(config.strip_deid), self.prefixes(config)
        train, settings = corpus.train, self._settings(config, learning_rate, batch_size, seed)
        if size is not None:
            train, settings = (
                self._first(size, config.strip_deid),
                replace(settings, min_steps=self.study.curve.min_steps),
            )
        parent, labels = before[-1].stage.key if before else None, corpus.labels
        stage = Stage(
            self.encoders[config.encoder].key, parent, train.digest, corpus.dev.digest, labels, labels, settings
        )
        return Node(config, stage, train, corpus.dev, corpus.test)

    def all_prefixes(self) -> dict[str, Node]:
        return {node.stage.key: node for config in self.configs for node in self.prefixes(config)}

    def describe_encoders(self) -> list[str]:
        return [
            f"{name}: {encoder.family}, {encoder.parameters:,} parameters, "
            f"{'lower-cased' if encoder.lowercase else 'cased'}, up to {self.max_length(name)} tokens, "
            f"{self._step(name)} step"
            for name, encoder in self.encoders.items()
        ]
