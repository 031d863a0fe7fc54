"""The workers and CPU threads that each stage gets."""

from dataclasses import dataclass, replace
from typing import Self

from nlichain.search.tuning.plan import Plan, PlannedStage

MIN_PARAMETERS_FOR_THREADS = 10_000_000  # a smaller encoder gains less than 10% from a second thread
MAX_THREADS_FOR_TOP_LAYERS = 16  # a judgement: more than two threads have not been measured


@dataclass(frozen=True)
class ResourceAllocation:
    """How a study divides the machines among its stages.

    Attributes:
        cpus: The CPUs that Ray reserves for one worker.
        gpus: The GPUs that Ray reserves for one worker.
        trial_workers: The data-parallel workers of a trial's stage.
        prefix_workers: The data-parallel workers of an intermediate stage.
        slots: How many workers the machines can run at the same time.
        shared_cores: The cores of this machine, if stages may use more than Ray reserves for them. Otherwise 0.
        on_cluster: Whether the machines belong to a Ray that was already running.
        padded_cpus: The part of `cpus` that is reserved only so that Ray starts no further workers.
    """

    cpus: float
    gpus: float
    trial_workers: int
    prefix_workers: int
    slots: int
    shared_cores: int = 0
    on_cluster: bool = False
    padded_cpus: float = 0

    @property
    def concurrent_trial_stages(self) -> int:
        return self.slots // self.trial_workers

    def with_at_most(self, slots: int) -> Self:
        """Return the allocation with at most this many workers, but enough for any stage."""
        slots = max(slots, self.trial_workers, self.prefix_workers)
        if slots >= self.slots:
            return self
        # Ray starts a process wherever CPUs are unreserved, and each process keeps its memory.
        cpus = max(self.cpus, self.slots * self.cpus // slots)
        return replace(self, slots=slots, cpus=cpus, padded_cpus=self.padded_cpus + cpus - self.cpus)

    def sharing_frozen_output(self) -> Self:
        """Return the allocation with few workers and many threads, so that stages find the cached frozen output."""
        return self.with_at_most(self.shared_cores // MAX_THREADS_FOR_TOP_LAYERS) if self.shared_cores else self

    def workers(self, planned: PlannedStage) -> int:
        return self.prefix_workers if planned.is_prefix else self.trial_workers

    def threads(self, plan: Plan, planned: PlannedStage, n_trials: int) -> int:
        """Return the number of CPU threads for each worker of a stage, in a study of `n_trials` fine-tuning trials.

        The shared cores are divided by the most workers that the study can ever run at the same time. The number of
        threads changes floating-point rounding, so it must not depend on what happens to be running.
        """
        reserved = max(1, int(self.cpus - self.padded_cpus))
        if plan.encoders[planned.config.encoder].parameters < MIN_PARAMETERS_FOR_THREADS:
            return reserved
        if planned.is_prefix and plan.is_needed_by_every_trial(planned):
            workers = self.prefix_workers
        else:
            workers_per_trial = self.trial_workers * plan.stages_per_trial
            if any(plan.study.all_chains):
                workers_per_trial = max(workers_per_trial, self.prefix_workers)
            workers = max(n_trials, 1) * workers_per_trial
        workers += self.trial_workers * len(plan.zero_shot_encoders)
        return max(reserved, self.shared_cores // min(workers, self.slots))

    def describe(self) -> str:
        resources = f"{self.cpus:g} CPU and {self.gpus:g} GPU"
        if self.trial_workers > 1:
            resources = f"{self.trial_workers} workers with {resources}"
        return f"up to {self.concurrent_trial_stages} at a time, each on {resources}"
