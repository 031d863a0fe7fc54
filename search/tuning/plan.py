"""The tree of stages that a study file stands for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from itertools import count
from typing import Any

from nlichain.search.config.schema import Study
from nlichain.search.config.space import Configuration, Params, SearchSpace
from nlichain.search.study.data.corpus import Corpus
from nlichain.search.study.records import StageRecord, Trial
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.data.labels import match_head, project
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.splitting import nested_order, split_off
from nlichain.trainables.hyperparameters import Hyperparameters, Step
from nlichain.trainables.stage import Encoder, Stage

OWN_VALIDATION_SHARE, OWN_VALIDATION_MOST = 0.1, 5000
AUTO_KEEPS_HEAD_FROM = 64  # training pairs: a few steps do not move a confident head (docs/performance.md)
_HYPERPARAMETERS = {each.name for each in fields(Hyperparameters)}


@dataclass(frozen=True)
class PlannedStage:
    """A stage, with the pairs that its hashes stand for."""

    config: Configuration
    stage: Stage
    train: PairSet
    validation: PairSet
    predict: Mapping[str, PairSet] = field(default_factory=dict)  # by name; their labels never reach the stage
    fold: int | None = None  # the one that it holds out


def curve_order(train: PairSet, study_seed: int) -> list[int]:
    """Train's rows in the order in which curves and few-shot prompts take them."""
    return nested_order([pair.label for pair in train.pairs], derive_seed(study_seed, "curve"))


def _for_scoring(settings: Hyperparameters) -> Hyperparameters:
    """Without what only training reads, so that no change to the search has an untouched model scored again."""
    return Hyperparameters(0, 1, 0, 0, settings.max_length, 0, settings.metric, settings.precision, settings.step)


class Plan:
    def __init__(self, study: Study, corpus: Corpus, encoders: dict[str, Encoder]) -> None:
        self.study, self.corpus, self.encoders = study, corpus, encoders
        self.space = SearchSpace.of(study)
        self.configs = self.space.configs
        self.cleaned: Callable[[bool], Corpus] = cache(
            lambda strip_deid: corpus.preprocessed(replace(study.preprocessing, strip_deid=strip_deid))
        )
        self.prefixes: Callable[[Configuration], tuple[PlannedStage, ...]] = cache(self._prefixes)
        self._own_split = cache(self._split)
        self._first = cache(self._take_first)
        self._targets = cache(lambda config, params, seed, size: self.targets(config, dict(params), seed, size))
        self._untouched = cache(self._as_it_comes)
        for name, keeps in study.keep_heads.items():
            if keeps is True and not self.head_fits(name):
                raise self._unfit_head(name)

    def for_seed(self, configuration: Configuration) -> Configuration:
        """Return the configuration that a trial's seed is derived from: it names the encoder by its `seed_name`.

        Two paths to the same folder then give the same seeds.
        """
        encoder = self.encoders[configuration.encoder]
        return configuration._replace(encoder=encoder.seed_name or encoder.name)

    def head_fits(self, encoder: str) -> bool:
        return match_head(self.encoders[encoder].head or (), self.corpus.labels) is not None

    def keeps_head(self, encoder: str) -> bool:
        wish = self.study.keep_heads[encoder]
        wanted = len(self.corpus.train) >= AUTO_KEEPS_HEAD_FROM if wish == "auto" else bool(wish)
        return wanted and self.head_fits(encoder)

    def _unfit_head(self, encoder: str) -> InputError:
        head = self.encoders[encoder].head
        fault = (
            f"its labels ({', '.join(head)}) do not match the target's ({', '.join(self.corpus.label_names)}) by name. "
            "Say what yours mean with `target.labels:`"
            if head
            else "it has no head whose labels have names, and the order of LABEL_0 and its like cannot be guessed. "
            "Name them under `id2label` in a copy's config.json"
        )
        return InputError(f"`encoders`: {encoder} has `keep_head: true`, but {fault}, or remove `keep_head`.")

    @property
    def patience(self) -> int | None:
        """Of a trial. A fold has none: to stop by its held-out pairs would flatter their score."""
        return None if self.corpus.folds else self.study.training.patience

    @property
    def pairs_an_epoch(self) -> int:
        """That a trial trains on, over all of its stages."""
        return sum(len(part.train) for part in self.corpus.by_fold or [self.corpus])

    def max_length(self, encoder: str) -> int:
        return self.study.preprocessing.for_encoder(self.encoders[encoder].positions).max_length

    def step(self, name: str, on_gpu: bool) -> Step:
        """The one that runs."""
        packed_on_cpu = self.encoders[name].packed_on_cpu and not on_gpu
        return self.study.training.step if packed_on_cpu else self._keyed_step(name)

    def _keyed_step(self, encoder: str) -> Step:
        return self.study.training.step if self.encoders[encoder].tunable else "stock"

    def _settings(self, encoder: str, seed: int, own: Mapping[str, Any]) -> Hyperparameters:
        """The study's `training:`, under what the encoder allows and what this stage has of its own."""
        shared = self.study.training.model_dump(include=_HYPERPARAMETERS)
        shared |= {"metric": self.study.metric, "max_length": self.max_length(encoder)}
        chosen = shared | {"step": self._keyed_step(encoder)} | dict(own)
        return Hyperparameters(**chosen | {"patience": chosen["patience"] or chosen["max_epochs"]}, seed=seed)

    def stops_on_target(self, name: str) -> bool:
        corresponds = project(self.corpus.intermediates[name].labels, self.corpus.labels) is not None
        return corresponds and not self.corpus.folds and self.study.training.intermediate.stop_on == "target"

    def _split(self, name: str, strip: bool) -> tuple[PairSet, PairSet]:
        pairs = self.cleaned(strip).intermediates[name]
        size = min(OWN_VALIDATION_MOST, max(1, round(OWN_VALIDATION_SHARE * len(pairs))))
        return split_off(pairs, size, self.study.seed)

    def _prefixes(self, config: Configuration) -> tuple[PlannedStage, ...]:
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
        keeps = self.keeps_head(config.encoder)
        stage = Stage(encoder, parent, train.digest, validation.digest, labels, validation_labels, settings, keeps)
        return (*before, PlannedStage(config, stage, train, validation))

    def untrained(self, config: Configuration, is_ready: Callable[[PlannedStage], bool]) -> tuple[PlannedStage, ...]:
        """A chain's prefixes after the last one that is ready."""
        nodes = self.prefixes(config)
        ready = [at for at, node in enumerate(nodes) if is_ready(node)]
        return nodes[ready[-1] + 1 :] if ready else nodes

    def _take_first(self, size: int, strip: bool) -> PairSet:
        return self.cleaned(strip).hold_out.train.take(curve_order(self.corpus.hold_out.train, self.study.seed)[:size])

    def targets(
        self, config: Configuration, params: Params, seed: int, size: int | None = None
    ) -> tuple[PlannedStage, ...]:
        """A trial's own stages, which all start from its prefix. A curve's trial trains on the first `size` pairs."""
        corpus = self.cleaned(config.strip_deid)
        if size is not None:
            own, train = params | {"min_steps": self.study.curve.min_steps}, self._first(size, config.strip_deid)
            return (self._target(config, own, seed, replace(corpus.hold_out, train=train)),)
        if not corpus.folds:
            return (self._target(config, params, seed, corpus),)
        # The folds share the seed, and with it a fresh head's start: that is what lets their weights be averaged.
        own = params | {"patience": self.patience}
        return tuple(self._target(config, own, seed, part, fold) for fold, part in enumerate(corpus.by_fold))

    def _target(
        self, config: Configuration, own: Params, seed: int, corpus: Corpus, fold: int | None = None
    ) -> PlannedStage:
        before, train, dev, labels = self.prefixes(config), corpus.train, corpus.dev, self.corpus.labels
        encoder, parent = self.encoders[config.encoder].key, before[-1].stage.key if before else None
        settings, keeps = self._settings(config.encoder, seed, own), self.keeps_head(config.encoder)
        stage = Stage(encoder, parent, train.digest, dev.digest, labels, labels, settings, keeps, fold is not None)
        return PlannedStage(config, stage, train, dev, {"test": corpus.test} if corpus.test else {}, fold)

    def _as_it_comes(self, config: Configuration) -> tuple[PlannedStage, ...]:
        """One stage even with folds: a model that trains on nothing can be scored on every pair."""
        node = self._target(config, self.space.lowest, 0, self.cleaned(config.strip_deid))
        return (replace(node, stage=replace(node.stage, settings=_for_scoring(node.stage.settings), keep_head=True)),)

    def nodes(self, trial: Trial) -> tuple[PlannedStage, ...]:
        if trial.is_zero_shot:
            return self._untouched(trial.config)
        params = trial.params | ({"max_epochs": trial.cut_to} if trial.cut_to else {})
        return self._targets(trial.config, tuple(params.items()), trial.seed, trial.size)

    @property
    def zero_shot_encoders(self) -> list[str]:
        """The encoders that are also scored as they come."""
        return [name for name in self.encoders if self.study.wants_head(name) and self.head_fits(name)]

    def new_zero_shot_trials(self, trials: Sequence[Trial]) -> list[Trial]:
        """For each of those that has none among `trials`."""
        known = {trial.encoder: trial.id for trial in trials if trial.is_zero_shot}
        free = (name for number in count() if (name := f"z{number:03d}") not in known.values())
        fixed: dict[str, Any] = {"chain": (), "strip_deid": self.study.target.strip_deid[0], "params": {}, "seed": 0}
        lacking = [name for name in self.zero_shot_encoders if name not in known]
        return [self.with_stages(Trial(id=next(free), kind="zero_shot", encoder=name, **fixed)) for name in lacking]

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
        binding = [trial for trial in trials if trial.fixes_settings]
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

    def all_prefixes(self) -> dict[str, PlannedStage]:
        return {node.stage.key: node for config in self.configs for node in self.prefixes(config)}

    def describe_encoders(self, on_gpu: bool) -> list[str]:
        return [
            f"{name}: {encoder.family}, {encoder.parameters:,} parameters, "
            f"{'lower-cased' if encoder.lowercase else 'cased'}, up to {self.max_length(name)} tokens, "
            f"{self.step(name, on_gpu)} step{', keeps its head' * self.keeps_head(name)}"
            for name, encoder in self.encoders.items()
        ]
