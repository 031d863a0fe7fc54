"""The Ray Tune trainable. One Tune trial trains one stage, and one Tune step is one epoch."""

from typing import Any

from ray import tune

from nlichain.trainables.ray.workers import ObjectRefs, Worker, WorkerGroup
from nlichain.trainables.stage import Failure, Job


class StageTrainable(tune.Trainable):
    """A Tune trainable that trains the stage in `config["job"]`, and whose process is reused for later stages.

    It writes no Tune checkpoint, because a stage resumes from the store on whichever machine runs it next.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        """Request one bundle for each worker. With several workers, the trainable only coordinates, and needs none."""
        job: Job = config["job"]
        bundles = [{"CPU": job.cpus, "GPU": job.gpus} for _ in range(job.workers)]
        return tune.PlacementGroupFactory(bundles if job.workers == 1 else [{}, *bundles])

    def setup(self, config: dict[str, Any], object_refs: ObjectRefs) -> None:
        self._object_refs = object_refs
        self._worker: Worker | WorkerGroup | None = None
        self._stage_begun = False
        self._retired = False

    def step(self) -> dict[str, Any]:
        """Train one epoch. Return its `Outcome` or `Failure` as "result", and whether the stage ended as "last".

        "retired" means that this process must run no further stage. The driver then lets Tune call this method again,
        and it raises an error, because Tune reuses every process except those that have raised one.
        """
        if self._retired:
            raise RuntimeError("This process was retired after its stage failed.")
        job: Job = self.config["job"]
        if self._worker is None:
            self._worker = Worker(job.cpus) if job.workers == 1 else WorkerGroup(job)
        if not self._stage_begun:
            self._worker.begin(job, self._object_refs)
            self._stage_begun = True
        result = self._worker.step()
        if isinstance(result, Failure):
            if job.workers > 1:
                self._worker = None  # the group has killed its workers
            # A CUDA error can make every later CUDA call of the process fail. A full GPU would fail the next stage
            # too, which a new process may run on another GPU.
            self._retired = result.kind == "busy" or (job.gpus > 0 and result.kind == "error")
        last = isinstance(result, Failure) or result.done
        # "done" makes Tune end the trial. The driver reads "last", since Tune also sets "done" when it stops a trial.
        return {"result": result, "last": last, "retired": self._retired, "done": last and not self._retired}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Prepare this process for another stage."""
        self.cleanup()
        return True

    def cleanup(self) -> None:
        if self._worker is not None:
            self._worker.end()
        self._stage_begun = False
