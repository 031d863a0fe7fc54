"""Runs the schedule's stages as Ray Tune trials, and passes their results back to the schedule."""

import logging
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from nlichain.search.execution.memory import job_memory, memory_remedy
from nlichain.search.execution.ray.kills import KernelKills
from nlichain.search.execution.ray.shutdown import require_connection
from nlichain.search.tuning.allocation import ResourceAllocation
from nlichain.search.tuning.schedule import Schedule
from nlichain.trainables.common.drafts import scratch_folder
from nlichain.trainables.common.environment import variables
from nlichain.trainables.common.errors import RunError
from nlichain.trainables.common.threads import ignoring_warnings
from nlichain.trainables.ray import patches
from nlichain.trainables.ray.trainable import StageTrainable
from nlichain.trainables.ray.workers import last_heartbeat
from nlichain.trainables.stage import Failure, Outcome

TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # a study resumes from the store, so Tune need not save its state
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000000",
    "RAY_AIR_NEW_OUTPUT": "0",  # only Tune's older output prints nothing with `verbose=0`
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


@dataclass
class _ActiveStage:
    """A stage that was given to Tune and has not ended."""

    key: str
    trial: TuneTrial | None = None
    heartbeat: float | None = None  # the latest one, in seconds on the worker's clock
    heartbeat_seen_at: float = 0.0  # in seconds on the driver's monotonic clock
    stalled: bool = False


class TuneDriver:
    """The state that our Tune searcher, scheduler and stopper share.

    An exception in one of them is stored in `error`. Tune then stops cleanly, and `run_stages` raises it.
    """

    def __init__(
        self, schedule: Schedule, allocation: ResourceAllocation, tick: Callable[[dict[str, float]], None]
    ) -> None:
        self.schedule = schedule
        self.allocation = allocation
        self.error: Exception | None = None
        self.active: dict[str, _ActiveStage] = {}  # by Tune's trial id
        self._kernel_kills = KernelKills()
        self._tick = tick
        self._last_running = time.monotonic()
        self._next_check = time.monotonic()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Pickle as an empty object. Tune pickles its searcher to disk, and the pairs' text must not be written."""
        return object, ()

    @property
    def stopping(self) -> bool:
        return self.error is not None or self.schedule.out_of_time

    def guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call the function and return its result. If this call or an earlier one raised an exception, return None.

        The exception is stored in `error`.
        """
        try:
            return None if self.error else function(*arguments)
        except Exception as error:
            self.error = error
            return None

    def on_result(self, trial_id: str, result: Outcome | Failure) -> bool:
        """Pass an epoch's result to the schedule, and return whether the stage should continue."""
        # This includes a data-parallel worker that only noticed that another one had stopped responding.
        if isinstance(result, Failure) and result.kind == "lost" and self.guarded(self._kernel_kills.explain_a_death):
            result = Failure("lost", f"the kernel killed its process for lack of memory; {memory_remedy()}")
        continues = bool(self.guarded(self.schedule.on_result, self.active[trial_id].key, result))
        if not continues:
            del self.active[trial_id]
        return continues

    def check_progress(self) -> None:
        """Kill the stages that have stalled, and report the progress of all running stages.

        Raises:
            RunError: No stage has been running for `resources.capacity_timeout`, or the program shuts Ray down.
        """
        require_connection()
        now = time.monotonic()
        if now < self._next_check:
            return
        resources = self.schedule.plan.study.resources
        epoch_fractions = {}
        for stage in self.active.values():
            if stage.trial is None or stage.trial.status != TuneTrial.RUNNING:
                continue
            self._last_running = now
            self.schedule.started.add(stage.key)
            heartbeat, epoch_fractions[stage.key] = last_heartbeat(stage.key)
            if heartbeat != stage.heartbeat:
                stage.heartbeat = heartbeat
                stage.heartbeat_seen_at = now
            elif now - stage.heartbeat_seen_at > resources.stall_timeout and not stage.stalled:
                stage.stalled = True
                patches.kill_trial_process(stage.trial)
        if now - self._last_running > resources.capacity_timeout:
            raise RunError(
                f"No machine with {self.allocation.cpus:g} CPUs and {self.allocation.gpus:g} GPUs for each worker "
                f"became available within resources.capacity_timeout ({resources.capacity_timeout:g} s). "
                "Check the cluster with `ray status`, and run the same command again."
            )
        self._tick(epoch_fractions)
        # A check takes longer as the study grows. This keeps it below 5% of the driver's time.
        self._next_check = now + max(0.5, 20 * (time.monotonic() - now))


def _failure_of(trial: TuneTrial, stalled: bool) -> Failure:
    """Return the `Failure` that explains why Tune lost this trial's process."""
    if stalled:
        return Failure("lost", "it stalled for longer than resources.stall_timeout")
    # Trial.get_error() reads a copy that Tune makes only at a checkpoint, and our trials have no checkpoints.
    error_text = Path(trial.error_file).read_text() if trial.error_file else ""
    if "ray.exceptions.OutOfMemoryError" in error_text or "low on memory" in error_text:
        return Failure("lost", f"Ray killed it because its machine ran out of memory; {memory_remedy()}")
    if re.search(r"node (has died|was terminated)|preempted|actor \w+ is unavailable", error_text):
        return Failure("preempted", "its machine was lost")
    if "RayTaskError" in error_text and "Actor" not in error_text.split("RayTaskError")[1][:40]:
        return Failure("lost", f"its process failed with {error_text.strip().splitlines()[-1][:300]}")
    if job_memory():
        return Failure("lost", f"its process died; if the kernel killed it for lack of memory, {memory_remedy()}")
    return Failure("lost", "its process died")


class _StageSearcher(Searcher):
    """A Tune searcher that suggests the schedule's next stage."""

    def __init__(self, driver: TuneDriver) -> None:
        super().__init__()
        self.driver = driver

    def suggest(self, trial_id: str) -> Any:
        driver = self.driver
        job = None if driver.stopping else driver.guarded(driver.schedule.next_job, driver.allocation)
        if job is not None:
            driver.active[trial_id] = _ActiveStage(job.stage.key)
            return {"job": job}
        if driver.active and not driver.stopping:
            return None  # Tune asks again later. If no stage were active, it would keep asking for ever.
        return Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing, because `_StageScheduler` reports the results."""

    def save_to_dir(self, *arguments: Any, **options: Any) -> None:
        """Save nothing, because a study resumes from the store."""


class _StageScheduler(FIFOScheduler):
    """A Tune scheduler that reports every result and failure to the schedule, and stops the stages that it prunes.

    A Tune callback could report them too, but Tune imports all of MLflow if it is given any callback.
    """

    def __init__(self, driver: TuneDriver) -> None:
        super().__init__()
        self.driver = driver

    def on_trial_add(self, tune_controller: Any, trial: TuneTrial) -> None:
        self.driver.active[trial.trial_id].trial = trial

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        continues = self.driver.on_result(trial.trial_id, result["result"])
        return self.CONTINUE if continues or result["retired"] else self.STOP

    def on_trial_complete(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> None:
        # Tune does not call `on_trial_result` for a trial's last result.
        if trial.trial_id in self.driver.active and result.get("last"):
            self.driver.on_result(trial.trial_id, result["result"])

    def on_trial_error(self, tune_controller: Any, trial: TuneTrial) -> None:
        if stage := self.driver.active.get(trial.trial_id):
            self.driver.on_result(trial.trial_id, _failure_of(trial, stage.stalled))


class _RunStopper(tune.Stopper):
    """A Tune stopper that ends the run after an error or at the time limit. Tune calls it on every turn of its loop."""

    def __init__(self, driver: TuneDriver) -> None:
        self.driver = driver

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        self.driver.guarded(self.driver.check_progress)
        return self.driver.stopping


def run_stages(
    schedule: Schedule,
    allocation: ResourceAllocation,
    arrays: dict[tuple[object, ...], Any],
    tick: Callable[[dict[str, float]], None],
) -> None:
    """Run the schedule's stages on the connected Ray, until none is left or the time limit is reached.

    Args:
        schedule: Chooses each next stage, and receives every result.
        allocation: The resources of each worker, and how many workers can run at a time.
        arrays: The tokens and labels that the workers need, by `tokens_key` or `gold_key`.
        tick: Called up to twice a second with the fraction of the current epoch that is done, by running stage's key.
    """
    patches.require_key_value_store()
    object_refs = {key: ray.put(value) for key, value in arrays.items()}
    # By default Tune keeps one trial pending, and an autoscaling cluster then adds only one machine at a time.
    pending_limit = {"TUNE_MAX_PENDING_TRIALS_PG": str(allocation.slots)}
    with (
        scratch_folder() as scratch,
        variables(TUNE_SETTINGS | pending_limit),
        patches.surviving_memory_kills(),
        ignoring_warnings(),
        patches.without_tune_signal_handlers(),
        patches.keeping_random_state(),
    ):
        driver = TuneDriver(schedule, allocation, tick)
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        tune.Tuner(
            tune.with_parameters(StageTrainable, object_refs=object_refs),
            tune_config=tune.TuneConfig(
                search_alg=_StageSearcher(driver),
                scheduler=_StageScheduler(driver),
                num_samples=-1,
                reuse_actors=True,  # a new process spends seconds on imports
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="nlichain",
                storage_path=str(scratch),
                stop=_RunStopper(driver),
                verbose=0,
                progress_reporter=tune.CLIReporter(),  # in Jupyter, the default reporter erases the cell's output
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if driver.error is not None:
        raise driver.error
