"""The speed that a running study has shown so far."""

import time
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from nlichain.search.tuning.budget import TRAINING_COST
from nlichain.search.tuning.plan import PlannedStage
from nlichain.search.tuning.schedule import Schedule
from nlichain.search.tuning.workload import Workload
from nlichain.trainables.stage import Outcome, Speed


class _Lap(NamedTuple):
    """A stage's time from one result to the next."""

    seconds: float = 0
    work: float = 0  # what that would have been on one worker, with no borrowed core


class Pace:
    """Epochs give the speed of training and of scoring. Loading, saving and waiting are the rest of the time spent."""

    def __init__(self, schedule: Schedule, work: Workload, outcomes: Mapping[str, Outcome]) -> None:
        self._schedule, self._work, self._clock = schedule, work, 0.0
        self._before = {key: len(outcome.epochs) for key, outcome in outcomes.items()}
        self._nodes: dict[str, PlannedStage] = {}
        self._outcomes: Mapping[str, Outcome] = {}
        self._shares: Mapping[str, float] = {}
        self._laps: dict[tuple[str, int], _Lap] = {}  # by stage key, and the epochs that it had then

    def observe(
        self, nodes: Mapping[str, PlannedStage], outcomes: Mapping[str, Outcome], shares: Mapping[str, float]
    ) -> None:
        """`nodes` are the stages that have not ended."""
        now = time.monotonic()
        passed = now - self._clock if self._clock else 0.0
        self._clock = now if self._clock or shares else 0.0  # from when the first worker is there
        self._nodes, self._outcomes, self._shares = self._nodes | dict(nodes), outcomes, shares
        for key in self._schedule.in_flight:
            gain = self._schedule.in_flight[key].workers
            lap = self._lap(key)
            self._laps[key, self.epochs(key)] = _Lap(lap.seconds + passed, lap.work + passed * gain)

    def epochs(self, key: str) -> int:
        return len(self._outcomes[key].epochs) if key in self._outcomes else 0

    def _lap(self, key: str) -> _Lap:
        return self._laps.get((key, self.epochs(key)), _Lap())

    def since_result(self, key: str) -> float:
        return self._lap(key).work if key in self._schedule.in_flight else 0.0

    def speeds(self) -> dict[str, Speed]:
        """For each encoder, once any has run. The others are taken to be as fast for their size."""
        seconds, tokens = defaultdict[tuple[str, str], float](float), defaultdict[tuple[str, str], float](float)
        for key, node in self._nodes.items():
            for kind, (took, computed) in self._timings(key, node).items():
                seconds[node.config.encoder, kind] += took
                tokens[node.config.encoder, kind] += computed
        rates = {key: seconds[key] / tokens[key] for key in seconds if seconds[key] and tokens[key]}
        encoders, training = self._work.plan.encoders, {}
        for (name, kind), rate in sorted(rates.items()):  # so that training's own rate comes last
            training[name] = rate if kind == "training" else rate * TRAINING_COST
        if not training:
            return {}
        usual = fmean(rate / encoders[name].parameters for name, rate in training.items())
        training = {name: training.get(name, usual * encoder.parameters) for name, encoder in encoders.items()}
        return {name: Speed(own, rates.get((name, "scoring"), own / TRAINING_COST)) for name, own in training.items()}

    def _timings(self, key: str, node: PlannedStage) -> dict[str, tuple[float, float]]:
        """A stage's seconds and tokens so far."""
        outcome, an_epoch = self._outcomes.get(key, Outcome()), self._work.epoch_seconds(node, Speed(training=1))
        if not outcome.epochs:
            share = self._shares.get(key, 0)
            return {"training": (self.since_result(key), share * an_epoch)} if 0 < share < 1 else {}
        laps = [self._laps.get((key, at), _Lap()) for at in range(len(outcome.epochs))]
        gains = [lap.work / lap.seconds if lap.seconds else outcome.workers for lap in laps]
        trained = sum(epoch.seconds * gain for epoch, gain in zip(outcome.epochs, gains, strict=True))
        scored = outcome.seconds_per_pair * len(node.validation), self._work.count(node, node.validation)
        return {"training": (trained, an_epoch * len(laps)), "scoring": scored}

    def overhead(self, speeds: Mapping[str, Speed]) -> float:
        """The time that stages have taken up to their last results, over what these speeds account for."""
        timed = 0.0
        for key in self._nodes.keys() & self._outcomes.keys():
            node, epochs = self._nodes[key], self.epochs(key) - self._before.get(key, 0)
            timed += self._work.seconds(node, speeds[node.config.encoder], epochs, self._outcomes[key].done)
        spent = sum(lap.work for lap in self._laps.values()) - sum(map(self.since_result, self._schedule.in_flight))
        return max(1, spent / timed) if timed else 1
