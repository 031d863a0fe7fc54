"""The workers that train a stage: one in the Tune trial's process, or a group of Ray actors."""

import gc
import os
import socket
import tempfile
import time
import uuid
from collections.abc import Generator
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from nlichain.trainables.common.allocator import return_freed_blocks
from nlichain.trainables.common.environment import keep_private
from nlichain.trainables.models.tokens import Tokens
from nlichain.trainables.ray import patches
from nlichain.trainables.stage import Failure, Job, Outcome
from nlichain.trainables.training.batches import Examples, StageData, gold_key, tokens_key

# oneDNN keeps a small block for each shape of batch. Those fragment the freed memory, which would grow by gigabytes.
SECONDS_TO_KEEP_FREED_BLOCKS = 10
ObjectRefs = dict[tuple[object, ...], Any]  # references into Ray's object store, by `tokens_key` or `gold_key`


def _heartbeat_key(stage_key: str) -> str:
    return f"{ray.get_runtime_context().get_job_id()}/{stage_key}"


def last_heartbeat(stage_key: str) -> tuple[float, float]:
    """Return the time of a stage's latest heartbeat, and the fraction of the current epoch that was done by then.

    The time is in seconds on the worker's clock. Both values are 0 before the first heartbeat.
    """
    sent_at, epoch_fraction = (patches.get_value(_heartbeat_key(stage_key)) or "0 0").split()
    return float(sent_at), float(epoch_fraction)


class Worker:
    """A worker trains stages in the current process, one after another and one epoch at a time.

    torch is imported inside the methods, because the driver and a group's coordinator import this module too.
    """

    def __init__(self, cpus: float) -> None:
        keep_private()
        gc.set_threshold(100_000, 20, 100)  # the imports create a million objects, none of which is garbage
        from nlichain.trainables.training import devices, run_stage

        self._run_stage = run_stage.run_stage  # imported here, because `prepare_process` freezes what is loaded
        self._epochs: Generator[Outcome, None, None] | None = None
        self._stage_key = ""
        self._last_heartbeat = 0.0
        self._last_returned = time.monotonic()
        self._gpus = 0.0
        self._cache = run_stage.WorkerCache()
        devices.prepare_process(cpus)

    def location(self) -> tuple[str, list[str], int]:
        """Return the IP address of this worker's node, the ids of its GPUs, and a free port on that node."""
        host = ray.util.get_node_ip_address()
        with socket.socket() as probe:
            probe.bind((host, 0))
            return host, [str(gpu) for gpu in ray.get_gpu_ids()], probe.getsockname()[1]

    def join_process_group(self, variables: dict[str, str], init_method: str, gpus: float) -> Failure | None:
        """Set these environment variables, and join the `torch.distributed` process group that they describe.

        `gpus` is this worker's share of a GPU. An exception is returned as a `Failure`.
        """
        import torch.distributed

        from nlichain.trainables.ray.failures import failure_of
        from nlichain.trainables.training.devices import require_gpu

        os.environ.update(variables)
        if init_method.startswith("file:"):  # all workers are on this machine, so Gloo can stay on loopback
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if os.uname().sysname == "Linux" else "lo0")
        try:
            if gpus:
                require_gpu()
            torch.distributed.init_process_group(
                "nccl" if gpus else "gloo",
                init_method,
                rank=int(variables["RANK"]),
                world_size=int(variables["WORLD_SIZE"]),
            )
        except Exception as error:
            return failure_of(error, gpus)
        return None

    def _fetch(self, object_refs: ObjectRefs, key: tuple[object, ...]) -> Any:
        return ray.get(object_refs[key])

    def _heartbeat(self, epoch_fraction: float) -> None:
        """Report to the driver, at most once a second, that the stage is alive and how much of its epoch is done."""
        if time.time() > self._last_heartbeat + 1:
            self._last_heartbeat = time.time()
            patches.put_value(_heartbeat_key(self._stage_key), f"{self._last_heartbeat} {epoch_fraction}")
        if time.monotonic() > self._last_returned + SECONDS_TO_KEEP_FREED_BLOCKS:
            return_freed_blocks()
            self._last_returned = time.monotonic()

    def begin(self, job: Job, object_refs: ObjectRefs) -> None:
        """Fetch the job's tokens and labels, and set up its stage so that `step` can train it."""
        import torch

        stage = job.stage

        def tokens(pairs: str) -> Tokens:
            return self._fetch(object_refs, tokens_key(job.tokenizer, stage.settings.max_length, pairs))

        def examples(pairs: str, labels: tuple[str, ...]) -> Examples:
            return Examples(tokens(pairs), self._fetch(object_refs, gold_key(pairs, labels)))

        self._stage_key = stage.key
        self._gpus = job.gpus
        self._last_heartbeat = 0.0
        self._heartbeat(0)
        torch.set_num_threads(job.threads)
        data = StageData(
            examples(stage.train, stage.labels),
            examples(stage.validation, stage.validation_labels),
            {name: tokens(text) for name, text in job.predict.items()},
        )
        self._epochs = self._run_stage(job, data, self._heartbeat, self._cache)

    def step(self) -> Outcome | Failure:
        """Train one epoch, and return the stage's outcome so far. An exception is returned as a `Failure`."""
        from nlichain.trainables.ray.failures import failure_of

        assert self._epochs is not None
        try:
            return next(self._epochs)
        except Exception as error:
            return failure_of(error, self._gpus)

    def end(self) -> None:
        """End the current stage: wait until its last snapshot is in the store, and free the device's memory."""
        if self._epochs is not None:
            from nlichain.trainables.models.memory import free_memory

            self._epochs.close()
            self._epochs = None
            free_memory()


class WorkerGroup:
    """A group of data-parallel workers that train one stage together, with the same methods as a single `Worker`.

    Each is a Ray actor in the trial's placement group. They are reused for the next stage unless a stage fails.
    """

    def __init__(self, job: Job) -> None:
        placement_group = ray.util.get_current_placement_group()
        self._actors = []
        for rank in range(job.workers):
            bundle = PlacementGroupSchedulingStrategy(placement_group, rank)
            actor_class = ray.remote(Worker).options(num_cpus=job.cpus, num_gpus=job.gpus, scheduling_strategy=bundle)
            self._actors.append(actor_class.remote(job.cpus))
        hosts, gpus, ports = zip(*ray.get([actor.location.remote() for actor in self._actors]), strict=True)
        if len(set(hosts)) == 1:  # on one machine, the workers find each other through a file and open no port for it
            init_method = f"file://{tempfile.gettempdir()}/nlichain-{uuid.uuid4().hex}"
        else:
            init_method = f"tcp://{hosts[0]}:{ports[0]}"
        joins = []
        for rank, actor in enumerate(self._actors):
            local_ranks = [other for other, host in enumerate(hosts) if host == hosts[rank]]
            variables = {
                "RANK": str(rank),
                "WORLD_SIZE": str(job.workers),
                "LOCAL_RANK": str(local_ranks.index(rank)),
                "LOCAL_WORLD_SIZE": str(len(local_ranks)),
                "MASTER_ADDR": hosts[0],
                "MASTER_PORT": str(ports[0]),
            }
            if job.gpus:  # NCCL transfers directly to a worker on the same node only if that worker's GPU is visible
                visible = ",".join(gpus[other][0] for other in local_ranks)
                variables |= {"CUDA_VISIBLE_DEVICES": visible, "HIP_VISIBLE_DEVICES": visible}
            joins.append(actor.join_process_group.remote(variables, init_method, job.gpus))
        self._failure_to_join = self._first_failure(joins)

    def begin(self, job: Job, object_refs: ObjectRefs) -> None:
        """Set up the job's stage on every worker."""
        ray.get([actor.begin.remote(job, object_refs) for actor in self._actors])

    def step(self) -> Outcome | Failure:
        """Train one epoch and return the outcome. If a worker fails, kill all workers and return its `Failure`."""
        steps = [actor.step.remote() for actor in self._actors]
        return self._failure_to_join or self._first_failure(steps) or ray.get(steps[0])

    def _first_failure(self, pending: list[Any]) -> Failure | None:
        """Wait for one call on each worker. If one returns a `Failure`, kill all workers and return it."""
        while pending:  # results are read as they arrive, because after one failure the other workers never return
            (ready,), pending = ray.wait(pending)
            result = ray.get(ready)
            if isinstance(result, Failure):
                for actor in self._actors:
                    ray.kill(actor)
                self._actors = []
                return result
        return None

    def end(self) -> None:
        """End the current stage on every worker."""
        ray.get([actor.end.remote() for actor in self._actors])
