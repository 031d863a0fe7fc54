"""Ray Tune runs what the schedule offers."""

import logging
import os
import re
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.air._internal import usage
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import OutOfMemoryError, RayActorError
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from nlichain.search.tuning.schedule import ResourceAllocation, Schedule
from nlichain.trainables.common.environment import variables
from nlichain.trainables.common.errors import RunError
from nlichain.trainables.ray.trainable import StageTrainable
from nlichain.trainables.ray.workers import last_heartbeat
from nlichain.trainables.stage import Failure

TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, fit() returns after Ctrl-C as if all were done
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the store is the record
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000000",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class TuneDriver:
    """What Tune's hooks share. An error in one of them ends the run in order, and is raised afterwards."""

    def __init__(
        self, schedule: Schedule, allocation: ResourceAllocation, tick: Callable[[dict[str, float]], None]
    ) -> None:
        self.schedule, self.allocation, self.tick = schedule, allocation, tick
        self.error: Exception | None = None
        self.keys: dict[str, str] = {}  # Tune's trial id -> stage key, while it is in flight
        self._heartbeats: dict[
            str, tuple[float, float]
        ] = {}  # Tune's trial id -> its last heartbeat, and when we saw it
        self._stalled: set[str] = set()
        self._last_running = self._next_look = time.monotonic()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Tune pickles its hooks into its own folder. They reach the pairs, which must stay off the disk."""
        return object, ()

    @property
    def stopping(self) -> bool:
        return self.error is not None or self.schedule.out_of_time

    def guarded(self, action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return None if self.error else action(*arguments)
        except Exception as error:
            self.error = error
            return None

    def on_result(self, trial_id: str, result: Any) -> bool:
        goes_on = bool(self.guarded(self.schedule.on_result, self.keys[trial_id], result))
        if not goes_on:
            del self.keys[trial_id]
            self._heartbeats.pop(trial_id, None)
        return goes_on

    def loss(self, trial: TuneTrial) -> Failure:
        """Why Tune lost a trial."""
        # Trial.get_error() looks in the folder that Tune syncs to at a checkpoint, and there is none.
        text = Path(trial.error_file).read_text() if trial.error_file else ""
        if trial.trial_id in self._stalled:
            return Failure("lost", "it stalled for longer than resources.stall_timeout")
        if "ray.exceptions.OutOfMemoryError" in text or "low on memory" in text:
            return Failure(
                "lost",
                "Ray killed it because its machine ran out of memory; "
                "raise resources.cpus_per_trial so that fewer trials share a machine",
            )
        if re.search(r"node (has died|was terminated)|preempted|actor \w+ is unavailable", text):
            return Failure("preempted", "its machine was lost")
        if "RayTaskError" in text and "Actor" not in text.split("RayTaskError")[1][:40]:
            return Failure("lost", f"its process failed with {text.strip().splitlines()[-1][:300]}")
        return Failure("lost", "its process died")

    def watch(self, trials: list[TuneTrial]) -> None:
        """Nothing waits for ever: neither a stalled stage nor capacity that never comes."""
        now, resources = time.monotonic(), self.schedule.plan.study.resources
        if now < self._next_look:
            return
        shares = {}
        for trial in trials:
            if trial.status != TuneTrial.RUNNING or trial.trial_id not in self.keys:
                continue
            key, self._last_running = self.keys[trial.trial_id], now
            self.schedule.started.add(key)
            heartbeat, shares[key] = last_heartbeat(key)
            seen, since = self._heartbeats.get(trial.trial_id, (-1.0, now))
            if heartbeat != seen:
                self._heartbeats[trial.trial_id] = heartbeat, now
            elif now - since > resources.stall_timeout and trial.trial_id not in self._stalled:
                self._stalled.add(trial.trial_id)
                ray.kill(trial.temporary_state.ray_actor)
        if now - self._last_running > resources.capacity_timeout:
            raise RunError(
                f"No machine with {self.allocation.cpus:g} CPUs and {self.allocation.gpus:g} GPUs for each worker "
                f"came within resources.capacity_timeout ({resources.capacity_timeout:g} s). "
                "See `ray status`, then run again."
            )
        self.tick(shares)
        self._next_look = now + max(0.5, 20 * (time.monotonic() - now))  # a look costs more as a study grows


class _Offers(Searcher):
    def __init__(self, driver: TuneDriver) -> None:
        super().__init__()
        self.driver = driver

    def suggest(self, trial_id: str) -> Any:
        driver = self.driver
        job = None if driver.stopping else driver.guarded(driver.schedule.next_job, driver.allocation)
        if job is None:  # None while nothing runs would make Tune spin for ever
            return None if driver.keys and not driver.stopping else Searcher.FINISHED
        driver.keys[trial_id] = job.stage.key
        return {"job": job}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save_to_dir(self, *arguments: Any, **options: Any) -> None:
        pass


class _Hooks(tune.Callback):
    def __init__(self, driver: TuneDriver) -> None:
        self.driver = driver

    def on_trial_complete(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        # Tune shows a scheduler every result but the last.
        if trial.trial_id in self.driver.keys and trial.last_result.get("last"):
            self.driver.on_result(trial.trial_id, trial.last_result["result"])

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        if trial.trial_id in self.driver.keys:
            self.driver.on_result(trial.trial_id, self.driver.loss(trial))

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        self.driver.guarded(self.driver.watch, trials)


class _Pruning(FIFOScheduler):
    def __init__(self, driver: TuneDriver) -> None:
        super().__init__()
        self.driver = driver

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        return (
            TrialScheduler.CONTINUE if self.driver.on_result(trial.trial_id, result["result"]) else TrialScheduler.STOP
        )


class _Stopper(tune.Stopper):
    def __init__(self, driver: TuneDriver) -> None:
        self.driver = driver

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.driver.stopping


@contextmanager
def surviving_memory_kills() -> Iterator[None]:
    """Tune does not know the error of a worker that Ray killed for memory in mid-epoch, and would end the whole run."""
    original = RayActorManager._actor_task_failed

    def failed(self: RayActorManager, tracked_actor_task: Any, exception: Exception) -> None:
        if isinstance(exception, OutOfMemoryError):
            exception = RayActorError(error_msg=str(exception))
        original(self, tracked_actor_task, exception)

    with patch.object(RayActorManager, "_actor_task_failed", failed):
        yield


def run_stages(
    schedule: Schedule,
    allocation: ResourceAllocation,
    arrays: dict[tuple[object, ...], Any],
    tick: Callable[[dict[str, float]], None],
) -> None:
    """Run until the schedule has nothing left, or time is up."""
    driver = TuneDriver(schedule, allocation, tick)
    object_refs = {key: ray.put(value) for key, value in arrays.items()}
    settings = TUNE_SETTINGS | {
        "TUNE_MAX_PENDING_TRIALS_PG": str(allocation.slots)
    }  # else machines scale up one by one
    with (
        tempfile.TemporaryDirectory(prefix="nlichain-tune-") as scratch,
        variables(settings),
        surviving_memory_kills(),
        patch.object(usage, "tag_callbacks", lambda _: None),  # for statistics that are off, it imports all of MLflow
        warnings.catch_warnings(action="ignore"),
        open(os.devnull, "w") as nowhere,  # noqa: PTH123
        redirect_stdout(nowhere),
    ):
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        tune.Tuner(
            tune.with_parameters(StageTrainable, object_refs=object_refs),
            tune_config=tune.TuneConfig(
                search_alg=_Offers(driver),
                scheduler=_Pruning(driver),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="nlichain",
                storage_path=scratch,
                stop=_Stopper(driver),
                callbacks=[_Hooks(driver)],
                verbose=0,
                progress_reporter=tune.CLIReporter(),  # in Jupyter, the default one wipes the cell's output
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if driver.error is not None:
        raise driver.error
