"""A limit on the whole command: which start is tried first, which trials still fit, and when to stop.

Time is reckoned by the token. An encoder's rate is that of its latest trial, and before that a guess.
"""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from statistics import fmean

from nlichain.search.config.space import Configuration, Params
from nlichain.search.study.records import Trial
from nlichain.search.tuning.plan import Plan, PlannedStage
from nlichain.trainables.data.pairs import PairSet

CLOSING_SECONDS = 20  # kept in reserve to stop Ray, select, and write the report
STARTING_SECONDS = 8  # of a stage
BYTES_PER_SECOND = 4e8  # to copy, hash and store weights
TRAINING_COST = 3.5  # of a token, in tokens that are only scored
LEAST_TRAINING_COST = 3
MARGIN = 1.1


def _lengths(trials: Collection[Trial]) -> list[int]:
    return [len(trial.outcome.epochs) for trial in trials if trial.status == "finished" and not trial.is_zero_shot]


class TimeBudget:
    def __init__(
        self,
        plan: Plan,
        ends: float,
        tokens: Callable[[str, PairSet], int],
        guesses: Mapping[str, float],
        slots: int = 1,
        borrows: bool = False,
    ) -> None:
        """`ends` is on the monotonic clock. `guesses` are seconds to score a token; without one, a first trial fits."""
        self._slots, self._borrows = slots, borrows
        self._plan, self._deadline, self._tokens, self._guesses = plan, ends - CLOSING_SECONDS, tokens, guesses

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def is_up(self, trials: Collection[Trial]) -> bool:
        """Never before there is a model."""
        return self.seconds_left < 0 and any(trial.status == "finished" for trial in trials)

    def allows(
        self, trials: Collection[Trial], untrained: Callable[[Configuration], Sequence[PlannedStage]]
    ) -> list[Configuration]:
        """The starts that a new trial has time for, the most promising first.

        Until one has trained, a single epoch will do. Where no model is in sight, the quickest start runs anyway.
        """
        plan = self._plan
        planned, lengths = plan.space.epochs(plan.space.first), _lengths(trials)
        if (patience := plan.patience) is not None:  # early stopping ends a trial long before that
            planned = min(planned, max(lengths, default=patience + 3))
        needed = planned if lengths else 1
        room = {each: self._epochs(each, plan.space.first, untrained(each), trials) for each in plan.configs}
        scores = {t.encoder: t.outcome.best.score for t in trials if t.is_zero_shot and t.status == "finished"}

        def promise(config: Configuration) -> tuple[object, ...]:
            whole, knows = room[config] >= planned, plan.head_fits(config.encoder)
            return not knows, not whole, len(config.chain), -scores.get(config.encoder, 0)

        if fitting := [config for config in plan.configs if room[config] >= needed]:
            return sorted(fitting, key=promise)
        if any(trial.status in ("running", "finished") for trial in trials):
            return []
        return sorted(plan.configs, key=lambda config: (len(config.chain), -room[config]))

    def fitted(self, trial: Trial, untrained: Sequence[PlannedStage], trials: Collection[Trial]) -> Trial:
        """With a shorter schedule if its own could end too late, unless it stops early and another has a result."""
        if self._plan.patience is not None and _lengths(trials):
            return trial
        planned = self._plan.space.epochs(trial.params)
        epochs = max(1, math.floor(self._epochs(trial.config, trial.params, untrained, trials)))
        return trial.replace(cut_to=epochs) if epochs < planned else trial

    def _epochs(
        self, config: Configuration, params: Params, untrained: Sequence[PlannedStage], trials: Collection[Trial]
    ) -> float:
        """How many a trial has time for, once its prefixes are trained."""
        rates, left = self._rates(config.encoder, trials), self.seconds_left
        for prefix in untrained:
            once, each = self._seconds(prefix, *rates)
            left -= once + each * prefix.stage.settings.max_epochs
        costs = [self._seconds(node, *rates) for node in self._plan.targets(config, params, 0)]
        # Folds run side by side, behind whatever already holds the other slots.
        busy = min(self._slots - 1, sum(len(t.stages) - t.folds_done for t in trials if t.status == "running"))
        rounds = math.ceil((len(costs) + busy) / self._slots)
        return (left / rounds - fmean(once for once, _ in costs)) / fmean(each for _, each in costs)

    def _seconds(self, node: PlannedStage, training: float, scoring: float) -> tuple[float, float]:
        """What a stage takes once, and for each epoch."""
        name, settings = node.config.encoder, node.stage.settings
        storing = 4 * self._plan.encoders[name].parameters / BYTES_PER_SECOND
        passes = math.ceil(max(settings.min_steps, 1) / math.ceil(len(node.train) / settings.batch_size))
        once = (
            STARTING_SECONDS + 2 * storing + scoring * sum(self._tokens(name, each) for each in node.predict.values())
        )
        each = training * passes * self._tokens(name, node.train) + scoring * self._tokens(name, node.validation)
        return MARGIN * once, MARGIN * (each + 3 * storing)  # a snapshot holds the optimizer's two moments too

    def _rates(self, encoder: str, trials: Collection[Trial]) -> tuple[float, float]:
        """Seconds to train on a token, and to score one."""
        scoring = self._guesses.get(encoder, 0.0)
        training = TRAINING_COST * scoring
        for trial in trials:
            if trial.encoder == encoder and (outcome := trial.stages[0].outcome).epochs:
                node, epoch = self._plan.nodes(trial)[0], outcome.epochs[-1]
                scoring = outcome.seconds_per_pair * len(node.validation) / self._tokens(encoder, node.validation)
                if epoch.pairs:
                    training = epoch.seconds / epoch.pairs * len(node.train) / self._tokens(encoder, node.train)
                    if self._borrows:  # that epoch may have had spare cores, and the scoring rate is without them
                        training = max(training, LEAST_TRAINING_COST * scoring)
        return training, scoring
