"""The stages that a study has yet to run, and how long they take together at a given speed."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle, islice, product
from typing import NamedTuple

from nlichain.search.config.space import Configuration
from nlichain.search.tuning.plan import Plan, PlannedStage
from nlichain.search.tuning.schedule import THREADS_PAY_FROM, ResourceAllocation
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.models.tokens import Tokens
from nlichain.trainables.stage import Speed
from nlichain.trainables.training.batches import computed_tokens

CLOSING_SECONDS = 4  # to stop Ray, select, and write the report
LIKELY_BEST_EPOCH = 4  # of a stage that stops early, before any has
MOST_LAID_OUT = 200  # trials that are not yet asked for; any more count by their average


class Task(NamedTuple):
    key: str
    parent: str | None
    seconds: float
    workers: int
    borrows: bool  # whether it takes spare cores


class Workload:
    def __init__(
        self,
        plan: Plan,
        allocation: ResourceAllocation,
        tokens: Callable[[str, PairSet], Tokens],
        sizes: Sequence[int | None] = (None,),
    ) -> None:
        self.plan, self.allocation, self._tokens, self._sizes = plan, allocation, tokens, sizes
        self._prefixes = plan.all_prefixes()
        self._counts: dict[tuple[str, str, int], int] = {}
        self._examples: dict[Configuration, list[tuple[PlannedStage, ...]]] = {}

    def count(self, node: PlannedStage, pairs: PairSet, batch_size: int = 1) -> int:
        """The tokens that one pass over these pairs computes."""
        name = node.config.encoder
        if (key := (name, pairs.text_digest, batch_size)) not in self._counts:
            step = self.plan.step(name, self.allocation.gpus > 0)
            self._counts[key] = computed_tokens(self._tokens(name, pairs).lengths, batch_size, step)
        return self._counts[key]

    def seconds(self, node: PlannedStage, speed: Speed, epochs: float, ending: float = 1) -> float:
        """`ending` is the chance that the stage gets to its end."""
        return epochs * self.epoch_seconds(node, speed) + ending * self._ending_seconds(node, speed)

    def epoch_seconds(self, node: PlannedStage, speed: Speed) -> float:
        settings, scoring = node.stage.settings, self._scoring_seconds(node, speed, node.validation)
        if node.stage.is_zero_shot:
            return scoring
        steps = math.ceil(len(node.train) / settings.batch_size)
        once = steps * speed.step + speed.training * self.count(node, node.train, settings.batch_size)
        return math.ceil(max(settings.min_steps, 1) / steps) * once + scoring + speed.epoch

    def _ending_seconds(self, node: PlannedStage, speed: Speed) -> float:
        """What a stage takes beside its epochs. The last of those writes no snapshot."""
        scoring = sum(self._scoring_seconds(node, speed, pairs) for pairs in node.predict.values())
        return speed.stage + scoring - speed.epoch * (not node.stage.is_zero_shot)

    def _scoring_seconds(self, node: PlannedStage, speed: Speed, pairs: PairSet) -> float:
        return ((node.stage.is_zero_shot and speed.untouched) or speed.scoring) * self.count(node, pairs)

    def is_prefix(self, node: PlannedStage) -> bool:
        return node.stage.key in self._prefixes

    def task(self, node: PlannedStage, seconds: float) -> Task:
        key, allocation = node.stage.key, self.allocation
        workers = allocation.prefix_workers if self.is_prefix(node) else allocation.trial_workers
        borrows = self.plan.encoders[node.config.encoder].parameters >= THREADS_PAY_FROM
        return Task(key, node.stage.parent, max(seconds, 0) / workers, workers, borrows)

    def examples(self, config: Configuration) -> list[tuple[PlannedStage, ...]]:
        """Trials that stand for those that the sampler may ask for: one for each batch size and number of epochs."""
        if config not in self._examples:
            space = self.plan.space
            options = {name: space.spread(name) for name in ("batch_size", "max_epochs") if name in space.dimensions}
            self._examples[config] = [
                self.plan.targets(config, space.typical | dict(zip(options, values, strict=True)), 0, size)
                for values, size in product(product(*options.values()), self._sizes)
            ]
        return self._examples[config]

    def upcoming(self, number: int, asked: Iterable[Configuration]) -> list[tuple[PlannedStage, ...]]:
        """The next trials, if they were spread evenly: the starts with the fewest so far come first."""
        taken = Counter(asked)
        configs = sorted(self.plan.configs, key=lambda config: taken[config])
        turns = {config: islice(cycle(self.examples(config)), at, None) for at, config in enumerate(configs)}
        return [next(turns[config]) for config in islice(cycle(configs), min(number, MOST_LAID_OUT))]

    def makespan(self, tasks: Sequence[Task], upcoming: Sequence[Task] = (), times: float = 1) -> float:
        """Stages start in order as workers come free, each after its parent. `upcoming` stands `times` over."""
        rest = max(times - 1, 0) * sum(task.seconds * task.workers for task in upcoming) / self.allocation.slots
        return rest + _makespan([*tasks, *upcoming], self.allocation)


def _makespan(tasks: Sequence[Task], allocation: ResourceAllocation) -> float:
    keys, children = {task.key for task in tasks}, defaultdict[str | None, list[Task]](list)
    for task in tasks:
        children[task.parent if task.parent in keys else None].append(task)
    ready, running, elapsed = deque(children.pop(None, ())), list[Task](), 0.0
    while ready or running:
        while ready and sum(task.workers for task in (*running, ready[0])) <= allocation.slots:
            running.append(ready.popleft())
        gain = 1
        rates = [gain if task.borrows else 1 for task in running]
        passed = min(task.seconds / rate for task, rate in zip(running, rates, strict=True))
        moved = [task._replace(seconds=task.seconds - passed * rate) for task, rate in zip(running, rates, strict=True)]
        running, elapsed = [task for task in moved if task.seconds > 1e-9], elapsed + passed
        for child in (child for task in moved if task.seconds <= 1e-9 for child in children.pop(task.key, ())):
            (ready.appendleft if child.key in children else ready.append)(child)  # a prefix goes before any trial
    return elapsed
