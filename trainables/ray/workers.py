"""The processes that train a stage: one inside the Tune trial, or a group of actors beside it."""

import gc
import os
import socket
import tempfile
import time
import uuid
from collections.abc import Generator
from typing import Any

import ray
from ray.experimental import internal_kv
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from nlichain.trainables.common.environment import keep_private
from nlichain.trainables.common.errors import StoreError, first_line
from nlichain.trainables.common.store import Damaged
from nlichain.trainables.models.tokens import Tokens
from nlichain.trainables.stage import Failure, Job, Outcome
from nlichain.trainables.training.batches import Examples, StageData, gold_key, tokens_key

HEARTBEATS = b"nlichain-heartbeats"
ObjectRefs = dict[tuple[object, ...], Any]  # tokens and labels in Ray's object store, by what they are


def _heartbeat_key(stage: str) -> bytes:
    return f"{ray.get_runtime_context().get_job_id()}/{stage}".encode()


def last_heartbeat(stage: str) -> tuple[float, float]:
    """When a stage last showed life, by its worker's clock, and how much of its epoch was done."""
    when, share = (internal_kv._internal_kv_get(_heartbeat_key(stage), namespace=HEARTBEATS) or b"0 0").split()
    return float(when), float(share)


class Worker:
    def __init__(self, cpus: float) -> None:
        keep_private()
        gc.set_threshold(100_000, 20, 100)  # the imports make a million objects, none of them garbage
        from nlichain.trainables.training import checkpoints, devices, run_stage  # a group's coordinator needs no torch

        self._run_stage = run_stage.run_stage
        self._epochs: Generator[Outcome, None, None] | None = None
        self._key, self._last_heartbeat, self._shares_gpu = "", 0.0, False
        self._starts = checkpoints.KeptWeights()
        devices.prepare_process(cpus)

    def place(self) -> tuple[str, list[str], str]:
        """This worker's node, its GPUs, and an address at which it could host the group."""
        with socket.socket() as probe:
            probe.bind((ray.util.get_node_ip_address(), 0))
            address = "tcp://{}:{}".format(*probe.getsockname())
        return ray.util.get_node_ip_address(), [str(gpu) for gpu in ray.get_gpu_ids()], address

    def join(self, variables: dict[str, str], meeting: str, gpu: bool) -> None:
        import torch.distributed

        os.environ.update(variables)
        if meeting.startswith("file:"):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if os.uname().sysname == "Linux" else "lo0")
        rank, size = int(variables["RANK"]), int(variables["WORLD_SIZE"])
        torch.distributed.init_process_group("nccl" if gpu else "gloo", meeting, rank=rank, world_size=size)

    def _fetch(self, object_refs: ObjectRefs, key: tuple[object, ...]) -> Any:
        return ray.get(object_refs[key])

    def _heartbeat(self, share: float) -> None:
        if time.time() > self._last_heartbeat + 1:
            self._last_heartbeat = time.time()
            internal_kv._internal_kv_put(
                _heartbeat_key(self._key), f"{self._last_heartbeat} {share}".encode(), namespace=HEARTBEATS
            )

    def begin(self, job: Job, object_refs: ObjectRefs) -> None:
        import torch

        def tokens(pairs: str) -> Tokens:
            return self._fetch(object_refs, tokens_key(job.tokenizer, stage.settings.max_length, pairs))

        def examples(pairs: str, labels: tuple[str, ...]) -> Examples:
            return Examples(tokens(pairs), self._fetch(object_refs, gold_key(pairs, labels)))

        stage, self._key, self._last_heartbeat = job.stage, job.stage.key, 0.0
        torch.set_num_threads(job.threads)
        self._shares_gpu = 0 < job.gpus < 1
        self._heartbeat(0)
        data = StageData(
            examples(stage.train, stage.labels),
            examples(stage.validation, stage.validation_labels),
            {name: tokens(text) for name, text in job.predict.items()},
        )
        self._epochs = self._run_stage(job, data, self._heartbeat, self._starts)

    def step(self) -> Outcome | Failure:
        from torch.distributed import DistError

        from nlichain.trainables.models.memory import is_out_of_memory
        from nlichain.trainables.training.loop import Diverged

        assert self._epochs is not None
        try:
            return next(self._epochs)
        except Diverged as error:
            return Failure("diverged", str(error))
        except Damaged as error:
            return Failure("damaged", str(error), error.entry)
        except StoreError as error:
            return Failure("store", str(error))
        except Exception as error:
            if is_out_of_memory(error):
                if self._shares_gpu:  # a neighbour may have held it
                    return Failure("lost", "ran out of memory on a shared GPU; raise resources.gpus_per_trial")
                return Failure("memory", "ran out of memory, even one pair at a time; lower training.max_length")
            if isinstance(error, DistError) or "gloo" in str(error):
                return Failure("lost", "a worker of its group was lost")
            return Failure("error", f"{type(error).__name__}: {first_line(error)}")

    def end(self) -> None:
        """Let the last snapshot reach the store, and give the device's memory back."""
        if self._epochs is not None:
            from nlichain.trainables.models.memory import free_memory

            self._epochs.close()
            self._epochs = None
            free_memory()


class WorkerGroup:
    """Data-parallel workers in the trial's placement group. They step together, and outlive a stage that ends well."""

    def __init__(self, job: Job) -> None:
        bundles = ray.util.get_current_placement_group()
        self._actors = [
            ray.remote(Worker)
            .options(
                num_cpus=job.cpus,
                num_gpus=job.gpus,
                scheduling_strategy=PlacementGroupSchedulingStrategy(bundles, placement_group_bundle_index=rank),
            )
            .remote(job.cpus)
            for rank in range(job.workers)
        ]
        nodes, gpus, addresses = zip(*ray.get([actor.place.remote() for actor in self._actors]), strict=True)
        # On one machine the workers meet in a file, and so open no port for it.
        meeting = (
            f"file://{tempfile.gettempdir()}/nlichain-{uuid.uuid4().hex}" if len(set(nodes)) == 1 else addresses[0]
        )
        joins = []
        for rank, actor in enumerate(self._actors):
            neighbours = [other for other, node in enumerate(nodes) if node == nodes[rank]]
            variables = {
                "RANK": str(rank),
                "WORLD_SIZE": str(job.workers),
                "LOCAL_RANK": str(neighbours.index(rank)),
                "LOCAL_WORLD_SIZE": str(len(neighbours)),
                "MASTER_ADDR": nodes[0],
                "MASTER_PORT": addresses[0].rsplit(":", 1)[1],
            }
            if job.gpus:  # NCCL reaches a neighbour directly only if it can see its GPU
                variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[other][0] for other in neighbours)
            joins.append(actor.join.remote(variables, meeting, job.gpus > 0))
        ray.get(joins)

    def begin(self, job: Job, object_refs: ObjectRefs) -> None:
        ray.get([actor.begin.remote(job, object_refs) for actor in self._actors])

    def step(self) -> Outcome | Failure:
        steps = [actor.step.remote() for actor in self._actors]
        waiting = steps
        while waiting:  # in order of arrival: after one failure the others would wait for ever
            (ready,), waiting = ray.wait(waiting)
            if isinstance(result := ray.get(ready), Failure):
                self.stop()
                return result
        return ray.get(steps[0])

    def end(self) -> None:
        ray.get([actor.end.remote() for actor in self._actors])

    def stop(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
        self._actors = []
