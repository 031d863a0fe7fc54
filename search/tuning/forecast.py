"""The state of a running study, and the time left: its remaining stages, at the pace that it has shown."""

from collections import Counter
from collections.abc import Mapping
from statistics import fmean

from nlichain.search.study.records import TrainingRecord
from nlichain.search.tuning.pace import Pace
from nlichain.search.tuning.plan import PlannedStage
from nlichain.search.tuning.progress import ProgressState
from nlichain.search.tuning.pruning import AFTER_TRIALS, FROM_EPOCH
from nlichain.search.tuning.schedule import Schedule
from nlichain.search.tuning.workload import CLOSING_SECONDS, LIKELY_BEST_EPOCH, Task, Workload


class Forecast:
    def __init__(self, schedule: Schedule, work: Workload) -> None:
        self._schedule, self._work = schedule, work
        self._pace = Pace(schedule, work, {key: item.outcome_of(key) for key, item in self._items().items()})

    def _items(self) -> dict[str, TrainingRecord]:
        records = (*self._schedule.graph.prefixes.values(), *self._schedule.trials.by_id.values())
        return {key: item for item in records for key in item.keys}

    def state(self, shares: Mapping[str, float]) -> ProgressState:
        """`shares` says, by stage key, how much of its epoch each running stage has done."""
        schedule, items = self._schedule, self._items()
        trials, unfinished = list(schedule.trials.by_id.values()), schedule.trials.open
        configs = dict.fromkeys(trial.config for trial in unfinished)
        needed = {node.stage.key: node for config in configs for node in schedule.graph.untrained(config)}
        nodes = needed | {node.stage.key: node for trial in unfinished for node in schedule.trials.pending(trial)}
        self._pace.observe(nodes, {key: item.outcome_of(key) for key, item in items.items()}, shares)
        seconds = self._seconds_left(nodes)
        if seconds is not None and schedule.budget is not None:
            seconds = min(seconds, max(schedule.budget.seconds_left, 0))
        trained = sum(prefix.status == "finished" for prefix in schedule.graph.prefixes.values())
        finished = [trial for trial in trials if trial.status == "finished"]
        searched = [trial.status != "running" for trial in trials if not trial.is_zero_shot]
        return ProgressState(
            stages=(trained, trained + len(needed)),
            trials=(sum(searched), len(searched) + schedule.trials.source.left),
            endings=Counter(trial.status for trial in trials if trial.status != "running"),
            best=max(finished, key=lambda trial: trial.outcome.best.score, default=None),
            running=[
                (items[key].title_of(key), self._pace.epochs(key) + 1, share)
                for key, share in shares.items()
                if key in items and key in schedule.in_flight
            ],
            seconds_left=None if seconds is None else seconds + CLOSING_SECONDS,
        )

    def _seconds_left(self, nodes: Mapping[str, PlannedStage]) -> float | None:
        schedule, work, pace = self._schedule, self._work, self._pace
        if not (speeds := pace.speeds()):
            return None
        overhead, trials = pace.overhead(speeds), schedule.trials.by_id.values()
        finished, (pruned, chance) = self._length("finished"), self._pruning()

        def task(node: PlannedStage) -> Task:
            settings, key = node.stage.settings, node.stage.key
            most, searched = max(settings.max_epochs, 1), not (work.is_prefix(node) or node.stage.is_zero_shot)
            planned = finished * most if finished and searched else min(settings.patience + LIKELY_BEST_EPOCH, most)
            cut = chance * searched
            planned += cut * ((pruned * most if pruned else min(FROM_EPOCH, planned)) - planned)
            epochs = max(planned - pace.epochs(key), key in schedule.in_flight)
            whole = overhead * work.seconds(node, speeds[node.config.encoder], epochs, 1 - cut)
            return work.task(node, whole - pace.since_result(key))

        unasked = schedule.trials.source.left
        upcoming = work.upcoming(unasked, (trial.config for trial in trials))
        tasks = [task(nodes[key]) for key in sorted(nodes, key=lambda key: key not in schedule.in_flight)]
        return work.makespan(tasks, [task(node) for own in upcoming for node in own], unasked / max(len(upcoming), 1))

    def _length(self, status: str) -> float | None:
        """The share of their epochs that the trials which ended so have run."""
        shares = [
            len(trial.outcome_of(node.stage.key).epochs) / node.stage.settings.max_epochs
            for trial in self._schedule.trials.by_id.values()
            if trial.status == status and not trial.is_zero_shot
            for node in self._work.plan.nodes(trial)
        ]
        return fmean(shares) if shares else None

    def _pruning(self) -> tuple[float | None, float]:
        """The length of a pruned trial, and the chance that one which has not ended will be."""
        plan, trials = self._work.plan, self._schedule.trials
        counts = Counter(trial.status for trial in trials.by_id.values() if not trial.is_zero_shot)
        ended, spared = counts["finished"] + counts["pruned"], max(AFTER_TRIALS, len(plan.configs))
        left = counts["running"] + trials.source.left
        exposed = max(min(ended + left - spared, left), 0) / max(left, 1)
        # The median rule is taken to drop every other trial, until it has shown otherwise.
        expected = plan.study.search.prune and not plan.corpus.folds and plan.space.most_epochs > FROM_EPOCH
        chance = (counts["pruned"] + expected) / (max(ended - spared, counts["pruned"]) + 2)
        return self._length("pruned"), exposed * chance
