"""The cost model: a rate in seconds per token for each encoder, and one formula for the duration of a stage.

The choice between folds and a hold-out, the time limit, the estimate of `check` and the progress display all use it.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

from nlichain.search.study.records import Trial
from nlichain.search.tuning.allocation import ResourceAllocation
from nlichain.search.tuning.plan import Plan, PlannedStage
from nlichain.trainables.data.pairs import PairSet

TRAINING_COST = 3.5  # training on a token takes about this many times as long as scoring it
STAGE_OVERHEAD_SECONDS = 0.3  # to start a stage on a worker, and to pass its results through Tune
STORED_PARAMETERS_PER_SECOND = 1e8  # to copy, hash and write fp32 weights


class Rate(NamedTuple):
    """An encoder's seconds per token, on one worker with one thread."""

    training: float
    scoring: float

    @classmethod
    def from_scoring(cls, seconds_per_token: float) -> Self:
        return cls(TRAINING_COST * seconds_per_token, seconds_per_token)


class StageSize(NamedTuple):
    """The amount of work in a stage."""

    train_tokens: float  # in each epoch
    validation_tokens: float  # scored after each epoch
    test_tokens: float  # scored once, after the last epoch
    parameters: int = 0


def stage_seconds(size: StageSize, rate: Rate, epochs: float, speed_up: float = 1) -> float:
    """Return how long a stage takes to load its weights, train `epochs` epochs, predict the test set and save.

    `speed_up` is how many times faster the stage's workers compute than the one for which `rate` holds.
    """
    epoch = rate.training * size.train_tokens + rate.scoring * size.validation_tokens
    computing = epochs * epoch + rate.scoring * size.test_tokens
    # The weights are read once and written once. Each epoch's checkpoint holds them and the optimizer's two moments.
    storing = (2 + 3 * epochs) * size.parameters / STORED_PARAMETERS_PER_SECOND
    return STAGE_OVERHEAD_SECONDS + computing / speed_up + storing


class CostModel:
    """Applies `stage_seconds` to the stages of one study, with each encoder's most recent rate.

    Args:
        plan: The study's plan.
        allocation: The resources of each stage.
        n_trials: The number of fine-tuning trials in the study, which determines the threads of a stage.
        count_tokens: Returns the number of tokens in a set of pairs, for the encoder with the given name.
    """

    def __init__(
        self, plan: Plan, allocation: ResourceAllocation, n_trials: int, count_tokens: Callable[[str, PairSet], int]
    ) -> None:
        self.plan = plan
        self.allocation = allocation
        self.probed_rates: dict[str, Rate] = {}  # by encoder, measured before any training
        self.n_trials = n_trials
        self._count_tokens = count_tokens

    def threads(self, planned: PlannedStage) -> int:
        return self.allocation.threads(self.plan, planned, self.n_trials)

    def speed_up(self, planned: PlannedStage, workers: int | None = None) -> float:
        """Return how many times faster a stage computes than one thread. `workers` overrides its worker count."""
        # Two threads were measured to be 1.39 times as fast as one (docs/performance.md), which is close to √2.
        return (workers or self.allocation.workers(planned)) * math.sqrt(self.threads(planned))

    def size(self, planned: PlannedStage) -> StageSize:
        encoder = planned.config.encoder
        settings = planned.stage.settings
        # An epoch repeats a small training set until it has `min_steps` batches.
        batches = math.ceil(len(planned.train) / settings.batch_size)
        passes = 0 if planned.stage.is_zero_shot else math.ceil(max(settings.min_steps, 1) / batches)
        return StageSize(
            passes * self._count_tokens(encoder, planned.train),
            self._count_tokens(encoder, planned.validation),
            sum(self._count_tokens(encoder, pairs) for pairs in planned.predict.values()),
            self.plan.encoders[encoder].parameters,
        )

    def seconds(self, planned: PlannedStage, rate: Rate, epochs: float) -> float:
        return stage_seconds(self.size(planned), rate, epochs, self.speed_up(planned))

    def rates(self, trials: Iterable[Trial]) -> dict[str, Rate]:
        """Return each encoder's seconds per token: from the last of `trials` that trained an epoch, or `probed_rates`.

        An encoder that has neither is left out.
        """
        trained = [trial for trial in trials if not trial.is_zero_shot and trial.stages[0].outcome.epochs]
        latest = {trial.encoder: trial for trial in trained}
        return self.probed_rates | {encoder: self._rate_in(trial) for encoder, trial in latest.items()}

    def _rate_in(self, trial: Trial) -> Rate:
        planned = self.plan.stages_of(trial)[0]
        outcome = trial.stages[0].outcome
        size = self.size(planned)
        training_seconds = outcome.epochs[-1].seconds * self.speed_up(planned, outcome.workers)
        # `seconds_per_pair` is already the time that a single worker would take.
        scoring_seconds = outcome.seconds_per_pair * len(planned.validation) * self.speed_up(planned, workers=1)
        return Rate(training_seconds / size.train_tokens, scoring_seconds / size.validation_tokens)
