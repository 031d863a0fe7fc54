"""What a job tells whoever waits for it. The library is silent; the command line shows it."""

import time
from collections import Counter
from dataclasses import dataclass
from statistics import mean

from nlichain.search.config.schema import chain_name
from nlichain.search.storage.directory import Prefix, StageRecord, Trial
from nlichain.search.tuning.plan import Node
from nlichain.search.tuning.schedule import Schedule


@dataclass(frozen=True)
class ProgressState:
    stages: tuple[int, int]  # intermediate: trained, of
    trials: tuple[int, int]  # ended, of
    endings: Counter[str]
    best: Trial | None
    running: list[tuple[StageRecord, float]]  # with the share of its epoch that is done
    seconds_left: float | None


class Progress:
    def say(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        self.say(f"Warning: {text}")

    def changed(self, item: Trial | Prefix) -> None:
        pass

    def show(self, state: ProgressState | None) -> None:
        """None when training is over."""


def title(item: StageRecord) -> str:
    name = item.id if isinstance(item, Trial) else "stage"
    size = f", {item.size} pairs" if isinstance(item, Trial) and item.size else ""
    return f"{name} {item.encoder.rstrip('/').rsplit('/')[-1]}, {chain_name(item.chain)}{size}"


def flags(item: StageRecord) -> list[str]:
    """What is wrong with a finished stage."""
    collapsed = ["predicts one label for every pair"] if item.outcome.one_label and item.status == "finished" else []
    return [*collapsed, *item.outcome.warnings]


class Forecast:
    """Time left, from the pairs trained so far and the epochs that ended stages took."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._start = schedule, (0.0, 0.0)

    def state(self, shares: dict[str, float]) -> ProgressState:
        schedule, plan = self._schedule, self._schedule.plan
        trials, needed = list(schedule.trials.values()), dict[str, Node]()
        for config in {trial.config for trial in schedule.open_trials}:
            needed |= {node.stage.key: node for node in schedule.untrained(config)}
        items: dict[str, StageRecord] = {**schedule.prefixes, **schedule.trials}
        nodes = needed | {trial.stage: schedule.node(trial) for trial in schedule.open_trials}
        ended = [trial for trial in trials if trial.status != "running"]
        usual = mean([len(trial.outcome.epochs) for trial in ended] or [plan.study.training.patience + 3])
        done = float(sum(epoch.pairs for item in items.values() for epoch in item.outcome.epochs))
        left = schedule.source.left * len(plan.corpus.train) * min(usual, plan.study.training.max_epochs)
        for key, node in nodes.items():
            settings, epochs = node.stage.settings, len(items[key].outcome.epochs) if key in items else 0
            pairs = max(len(node.train), settings.min_steps * min(settings.batch_size, len(node.train)))
            done += shares.get(key, 0) % 1 * pairs
            left += (min(settings.max_epochs, max(usual, epochs + 1)) - epochs - shares.get(key, 0) % 1) * pairs
        if not self._start[0] and any(shares.values()):
            self._start = time.monotonic(), done
        began, before = self._start
        seconds = max(0, left) * (time.monotonic() - began) / (done - before) if began and done > before else None
        trained = sum(prefix.status == "finished" for prefix in schedule.prefixes.values())
        finished = [trial for trial in trials if trial.status == "finished"]
        return ProgressState(
            stages=(trained, trained + len(needed)),
            trials=(len(ended), len(trials) + schedule.source.left),
            endings=Counter(trial.status for trial in ended),
            best=max(finished, key=lambda trial: trial.outcome.best.score, default=None),
            running=[(items[key], share) for key, share in shares.items() if key in schedule.in_flight],
            seconds_left=seconds,
        )
