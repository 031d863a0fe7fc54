"""The tree of stages that a study file stands for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any

from nlichain.search.config.schema import Study
from nlichain.search.config.space import ChainConfig, Params, SearchSpace
from nlichain.search.data.splits import Corpus
from nlichain.search.storage.records import StageRecord, Trial
from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.data.labels import project
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.splits import nested_order, split_off
from nlichain.trainables.hyperparameters import Hyperparameters, Step
from nlichain.trainables.stage import Encoder, Stage

OWN_VALIDATION_SHARE, OWN_VALIDATION_MOST = 0.1, 5000
_HYPERPARAMETERS = {each.name for each in fields(Hyperparameters)}


@dataclass(frozen=True)
class Node:
    """A stage, with the pairs that its hashes stand for."""

    config: ChainConfig
    stage: Stage
    train: PairSet
    validation: PairSet
    predict: Mapping[str, PairSet] = field(default_factory=dict)  # by name; their labels never reach the stage


def curve_order(train: PairSet, study_seed: int) -> list[int]:
    """Train's rows in the order in which curves and few-shot prompts take them."""
    return nested_order([pair.label for pair in train.pairs], derive_seed(study_seed, "curve"))


class Plan:
    def __init__(self, study: Study, corpus: Corpus, encoders: dict[str, Encoder]) -> None:
        self.study, self.corpus, self.encoders = study, corpus, encoders
        self.space = SearchSpace.of(study)
        self.configs = self.space.configs
        self.cleaned: Callable[[bool], Corpus] = cache(corpus.cleaned)
        self.prefixes: Callable[[ChainConfig], tuple[Node, ...]] = cache(self._prefixes)
        self._own_split = cache(self._split)
        self._first = cache(self._take_first)
        self._targets = cache(lambda config, params, seed, size: self.targets(config, dict(params), seed, size))

    def max_length(self, encoder: str) -> int:
        return min(self.study.training.max_length, self.encoders[encoder].positions)

    def _step(self, encoder: str) -> Step:
        return self.study.training.step if self.encoders[encoder].tunable else "stock"

    def _settings(self, encoder: str, seed: int, own: Mapping[str, Any]) -> Hyperparameters:
        """The study's `training:`, under what the encoder allows and what this stage has of its own."""
        shared = self.study.training.model_dump(include=_HYPERPARAMETERS)
        shared |= {"metric": self.study.metric, "max_length": self.max_length(encoder), "step": self._step(encoder)}
        return Hyperparameters(**shared | dict(own), seed=seed)

    def stops_on_target(self, name: str) -> bool:
        corresponds = project(self.corpus.intermediates[name].labels, self.corpus.labels) is not None
        return corresponds and self.study.training.intermediate.stop_on == "target"

    def _split(self, name: str, strip: bool) -> tuple[PairSet, PairSet]:
        pairs = self.cleaned(strip).intermediates[name]
        size = min(OWN_VALIDATION_MOST, max(1, round(OWN_VALIDATION_SHARE * len(pairs))))
        return split_off(pairs, size, self.study.seed)

    def _prefixes(self, config: ChainConfig) -> tuple[Node, ...]:
        """The intermediate stages of a chain, in order."""
        if not config.chain:
            return ()
        before, name = self.prefixes(config._replace(chain=config.chain[:-1])), config.chain[-1]
        corpus = self.cleaned(config.strip_deid)
        labels = corpus.intermediates[name].labels
        if self.stops_on_target(name):
            train, validation, validation_labels = corpus.intermediates[name], corpus.dev, corpus.labels
        else:
            (train, validation), validation_labels = self._own_split(name, config.strip_deid), labels
        own = self.study.training.intermediate.model_dump(include=_HYPERPARAMETERS, exclude_none=True)
        settings = self._settings(config.encoder, self.study.seed + config.prefix_seed, own)
        encoder, parent = self.encoders[config.encoder].key, before[-1].stage.key if before else None
        stage = Stage(encoder, parent, train.digest, validation.digest, labels, validation_labels, settings)
        return (*before, Node(config, stage, train, validation))

    def _take_first(self, size: int, strip: bool) -> PairSet:
        return self.cleaned(strip).train.take(curve_order(self.corpus.train, self.study.seed)[:size])

    def targets(self, config: ChainConfig, params: Params, seed: int, size: int | None = None) -> tuple[Node, ...]:
        """A trial's own stages, which all start from its prefix. A curve's trial trains on the first `size` pairs."""
        corpus, before = self.cleaned(config.strip_deid), self.prefixes(config)
        train = corpus.train if size is None else self._first(size, config.strip_deid)
        own = params if size is None else params | {"min_steps": self.study.curve.min_steps}
        encoder, parent = self.encoders[config.encoder].key, before[-1].stage.key if before else None
        settings = self._settings(config.encoder, seed, own)
        stage = Stage(encoder, parent, train.digest, corpus.dev.digest, corpus.labels, corpus.labels, settings)
        return (Node(config, stage, train, corpus.dev, {"test": corpus.test} if corpus.test else {}),)

    def nodes(self, trial: Trial) -> tuple[Node, ...]:
        return self._targets(trial.config, tuple(trial.params.items()), trial.seed, trial.size)

    def matches(self, trial: Trial) -> bool:
        """Whether the stages that a trial has on record are those that its settings stand for today."""
        return trial.keys == tuple(node.stage.key for node in self.nodes(trial))

    def with_stages(self, trial: Trial) -> Trial:
        """The trial at the start of its stages."""
        nodes = self.nodes(trial)
        stages = tuple(StageRecord(key=node.stage.key) for node in nodes)
        return trial.replace(stages=stages, parent=nodes[0].stage.parent)

    def changes_under(self, trials: Sequence[Trial]) -> list[str]:
        """What gives other stages than these trials have, although every setting and every set's hash is as it was."""
        binding = [trial for trial in trials if not trial.in_vain]
        unmatched = {trial.config for trial in binding} - {trial.config for trial in binding if self.matches(trial)}
        causes = [
            f"intermediates.{name}.columns.group (it decides which pairs stop that stage)"
            for config in sorted(unmatched)
            for name in config.chain
            if not self.stops_on_target(name)
        ]
        if unmatched and (not causes or any(not config.chain for config in unmatched)):
            return ["its data, encoders or settings"]
        return list(dict.fromkeys(causes))

    def all_prefixes(self) -> dict[str, Node]:
        return {node.stage.key: node for config in self.configs for node in self.prefixes(config)}

    def describe_encoders(self) -> list[str]:
        return [
            f"{name}: {encoder.family}, {encoder.parameters:,} parameters, "
            f"{'lower-cased' if encoder.lowercase else 'cased'}, up to {self.max_length(name)} tokens, "
            f"{self._step(name)} step"
            for name, encoder in self.encoders.items()
        ]
