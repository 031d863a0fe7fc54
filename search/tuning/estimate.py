"""How long a study will take, before it runs: from a timing of each encoder, and from what its folder lacks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from nlichain.search.study.records import PrefixRecord, Trial
from nlichain.search.tuning.plan import PlannedStage
from nlichain.search.tuning.pruning import AFTER_TRIALS, FROM_EPOCH, FROM_FOLD
from nlichain.search.tuning.workload import CLOSING_SECONDS, LIKELY_BEST_EPOCH, Task, Workload
from nlichain.trainables.stage import Speed

STARTING_SECONDS = 5  # of Ray and MLflow, beyond the reading and loading that `check` itself does
HANDOVER_SECONDS = 0.05  # for each result to pass through Tune
CROWDING = 1.05  # stages share their cores with the driver, Ray and MLflow, and a timing has one to itself
MARGINS = {"least": 0.7, "likely": 1.0, "most": 1.4}  # a timing of a few steps is no closer than this
Outlook = Literal["least", "likely", "most"]


class Estimate(NamedTuple):
    seconds: float
    interval: tuple[float, float]


class Remaining(NamedTuple):
    """What a run would find to do."""

    trials: Sequence[Trial]  # all that are on record; the open ones run
    unasked: int
    prefixes: Sequence[PrefixRecord]
    is_trained: Callable[[str], bool]  # of a prefix

    @property
    def open(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.status == "running"]


def estimate(work: Workload, left: Remaining, speeds: Mapping[str, Speed], preparing: float) -> Estimate:
    """`preparing` is the seconds that it takes to read the data and load the encoders."""
    study = work.plan.study
    starting = preparing + STARTING_SECONDS + max((speed.warm_up for speed in speeds.values()), default=0)

    def seconds(outlook: Outlook) -> float:
        if not (left.open or left.unasked):
            return MARGINS[outlook] * (preparing + CLOSING_SECONDS)
        training = MARGINS[outlook] * CROWDING * _training_seconds(work, left, speeds, outlook)
        around = MARGINS[outlook] * (starting + CLOSING_SECONDS)
        total = around + training
        if not study.time_limit:
            return total
        # A trial starts only if it can end in time, so as much as half of a limit may go unused.
        return min(total, study.time_limit * {"least": 0.5, "likely": 0.9, "most": 1.1}[outlook])

    return Estimate(seconds("likely"), (seconds("least"), seconds("most")))


def _training_seconds(work: Workload, left: Remaining, speeds: Mapping[str, Speed], outlook: Outlook) -> float:
    plan = work.plan
    begun = {stage.key: stage.outcome for item in (*left.prefixes, *left.open) for stage in item.stages}

    def task(node: PlannedStage, pruned: bool = False) -> Task:
        speed, outcome, epochs = speeds[node.config.encoder], begun.get(node.stage.key), _epochs(node, outlook)
        ends = not pruned or node.fold is not None or epochs <= FROM_EPOCH
        epochs = epochs if ends else FROM_EPOCH
        if outcome and outcome.epochs and not (outcome.done and work.is_prefix(node)):
            epochs = 0 if outcome.done else max(epochs - len(outcome.epochs), 1)
        return work.task(node, work.seconds(node, speed, epochs, ends) + (epochs + 2) * HANDOVER_SECONDS)

    searched = [trial for trial in left.trials if not trial.is_zero_shot]
    upcoming = work.upcoming(left.unasked, (trial.config for trial in searched))
    covered = max(len(plan.configs) - len(searched), 0)
    # The sampler may come to favour the quickest start, or the slowest.
    if upcoming[covered:] and outlook != "likely" and plan.space.grid is None:
        every = [nodes for config in plan.configs for nodes in work.examples(config)]
        extreme = (min if outlook == "least" else max)(every, key=lambda own: sum(task(n).seconds for n in own))
        upcoming[covered:] = [extreme] * len(upcoming[covered:])
    later = []
    for at, nodes in enumerate(upcoming):
        exposed = plan.study.search.prune and at >= covered and len(searched) + at >= AFTER_TRIALS
        # The median rule drops every other trial. In folds a trial must be clearly worse, which few are.
        pruned = exposed and (outlook == "least" or (outlook == "likely" and at % 2 == 1 and len(nodes) == 1))
        later += [task(node, pruned) for node in (nodes[:FROM_FOLD] if pruned else nodes)]
    now = [node for trial in left.open for node in plan.nodes(trial)]
    prefixes: dict[str, PlannedStage] = {}
    for config in dict.fromkeys(node.config for nodes in (now, *upcoming) for node in nodes):
        needed = plan.untrained(config, lambda node: left.is_trained(node.stage.key))
        prefixes |= {node.stage.key: node for node in needed}
    tasks = [task(node) for node in (*prefixes.values(), *now)]
    return work.makespan(tasks, later, left.unasked / max(len(upcoming), 1))


def _epochs(node: PlannedStage, outlook: Outlook) -> int:
    settings = node.stage.settings
    before_patience = {"least": 1, "likely": LIKELY_BEST_EPOCH, "most": settings.max_epochs}[outlook]
    return max(1, min(settings.max_epochs, before_patience + settings.patience))
