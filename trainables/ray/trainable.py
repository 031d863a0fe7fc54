"""The Ray Tune trainable: a trial is one stage, and a step is one epoch."""

import os
from typing import Any

from ray import tune

from nlichain.trainables.ray.workers import ObjectRefs, Worker, WorkerGroup
from nlichain.trainables.stage import Failure, Job


class StageTrainable(tune.Trainable):
    """Keeps no Tune checkpoint: a stage resumes from the store, wherever and whenever it next runs."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        job: Job = config["job"]
        bundle = {"CPU": job.cpus, "GPU": job.gpus}
        return tune.PlacementGroupFactory([bundle] if job.workers == 1 else [{}, *[bundle] * job.workers])

    def setup(self, config: dict[str, Any], object_refs: ObjectRefs) -> None:
        self._object_refs, self._begun, self._suspect = object_refs, False, False
        self._worker: Worker | WorkerGroup | None = None

    def step(self) -> dict[str, Any]:
        job: Job = self.config["job"]
        if self._worker is None:
            self._worker = Worker(job.cpus) if job.workers == 1 else WorkerGroup(job)
        if not self._begun:
            self._worker.begin(job, self._object_refs)
            self._begun = True
        result = self._worker.step()
        self._suspect = isinstance(result, Failure) and result.kind == "error" and job.gpus > 0 and job.workers == 1
        if isinstance(result, Failure) and job.workers > 1:
            self._worker = None
        last = isinstance(result, Failure) or result.done
        return {"result": result, "last": last, "done": last}  # Tune also sets `done` when it stops a trial itself

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self._suspect:  # a CUDA error can poison the process; the next stage is then retried on a fresh one
            os._exit(1)
        self.cleanup()
        return True

    def cleanup(self) -> None:
        if self._worker is not None:
            self._worker.end()
        self._begun = False
