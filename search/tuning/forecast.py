"""Time left, from the pairs trained so far and the epochs that ended stages took."""

import time
from collections import Counter
from statistics import mean

from nlichain.search.storage.records import TrainingRecord
from nlichain.search.tuning.progress import ProgressState
from nlichain.search.tuning.schedule import Schedule


class Forecast:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._start = schedule, (0.0, 0.0)

    def state(self, shares: dict[str, float]) -> ProgressState:
        """`shares` says, by stage key, how much of its epoch each running stage has done."""
        schedule, plan = self._schedule, self._schedule.plan
        trials, prefixes = list(schedule.trials.by_id.values()), list(schedule.graph.prefixes.values())
        unfinished, unasked = schedule.trials.open, schedule.trials.source.left
        configs = {trial.config for trial in unfinished}
        needed = {node.stage.key: node for config in configs for node in schedule.graph.untrained(config)}
        nodes = needed | {node.stage.key: node for trial in unfinished for node in schedule.trials.pending(trial)}
        items: dict[str, TrainingRecord] = {key: item for item in (*prefixes, *trials) for key in item.keys}
        epochs = {stage.key: stage.outcome.epochs for item in items.values() for stage in item.stages}
        ended = [trial for trial in trials if trial.status != "running"]
        planned = plan.space.epochs(plan.space.first)
        lengths = [len(trial.outcome.epochs) for trial in ended if not trial.untouched]
        usual = mean(lengths or [(plan.patience or planned) + 3])
        done = float(sum(epoch.pairs for own in epochs.values() for epoch in own))
        left = unasked * plan.pairs_an_epoch * min(usual, planned)
        for key, node in nodes.items():
            if not node.stage.settings.max_epochs:
                continue
            settings, begun, share = node.stage.settings, len(epochs.get(key, ())), shares.get(key, 0) % 1
            pairs = max(len(node.train), settings.min_steps * min(settings.batch_size, len(node.train)))
            done += share * pairs
            left += (min(settings.max_epochs, max(usual, begun + 1)) - begun - share) * pairs
        if not self._start[0] and any(shares.values()):
            self._start = time.monotonic(), done
        began, before = self._start
        seconds = max(0, left) * (time.monotonic() - began) / (done - before) if began and done > before else None
        if seconds is not None and schedule.budget is not None:
            seconds = min(seconds, schedule.budget.seconds_left)
        trained = sum(prefix.status == "finished" for prefix in prefixes)
        finished = [trial for trial in trials if trial.status == "finished"]
        return ProgressState(
            stages=(trained, trained + len(needed)),
            trials=(len(lengths), sum(not trial.untouched for trial in trials) + unasked),
            endings=Counter(trial.status for trial in ended),
            best=max(finished, key=lambda trial: trial.outcome.best.score, default=None),
            running=[
                (items[key].title_of(key), len(epochs[key]) + 1, share)
                for key, share in shares.items()
                if key in items and key in schedule.in_flight
            ],
            seconds_left=seconds,
        )
