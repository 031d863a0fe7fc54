"""The Ray that a study runs on: a private local one, or a cluster that is already up."""

import logging
import math
import os
import signal
import socket
import subprocess
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml
from ray._private import ray_constants
from ray._private.utils import get_num_cpus
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nlichain.search.config.schema import Study
from nlichain.search.tuning.schedule import ResourceAllocation
from nlichain.trainables.common.environment import PRIVATE, QUIET, local_ray_home, variables
from nlichain.trainables.common.errors import InputError, RunError, first_line
from nlichain.trainables.common.store import Store

MOST_SLOTS = 1024  # where a node type has no limit


@dataclass(frozen=True)
class Machines:
    cpus: float
    gpus: float
    count: int = 1


def this_machine() -> list[Machines]:
    import torch

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else math.inf
    return [Machines(min(get_num_cpus(), allowed), torch.cuda.device_count())]


def cluster_machines() -> list[Machines]:
    """The node types that the cluster can start, or its nodes where it does not scale."""

    def launcher_config() -> str:  # `ray up` leaves it on the head, with each type's resources filled in
        path = Path.home() / "ray_bootstrap_config.yaml"
        return path.read_text() if path.exists() else ""

    on_head = ray.remote(launcher_config).options(num_cpus=0, resources={"node:__internal_head__": 0.001})
    config = yaml.safe_load(ray.get(on_head.remote())) or {}
    if kinds := config.get("available_node_types"):
        most = config.get("max_workers", MOST_SLOTS)
        return [
            Machines(
                kind.get("resources", {}).get("CPU", 0),
                kind.get("resources", {}).get("GPU", 0),
                1 if name == config.get("head_node_type") else min(most, kind.get("max_workers", most)),
            )
            for name, kind in kinds.items()
        ]
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Machines(node.get("CPU", 0), node.get("GPU", 0)) for node in nodes]


def allocate(study: Study, machines: Sequence[Machines]) -> ResourceAllocation:
    """What each stage gets. Refuses what these machines can never give, since Ray would wait for it for ever."""
    asked, machines = study.resources, [kind for kind in machines if kind.count]
    cpus, gpus = asked.cpus_per_trial, asked.gpus_per_trial
    if gpus is None:
        gpus = 1 if any(kind.gpus for kind in machines) else 0
    prefix_workers = asked.workers_per_intermediate or asked.workers_per_trial
    widest = max(asked.workers_per_trial, prefix_workers if any(study.all_chains) else 1)
    slots = sum(
        kind.count * int(min(kind.cpus / cpus, kind.gpus / gpus if gpus else math.inf) + 1e-9) for kind in machines
    )
    if slots < widest:
        have = ", ".join(f"{kind.count} × ({kind.cpus:g} CPUs, {kind.gpus:g} GPUs)" for kind in machines)
        raise InputError(
            f"`resources`: a stage asks for {widest} × ({cpus:g} CPUs, {gpus:g} GPUs), and the most that there can "
            f"ever be is {have}. Lower gpus_per_trial, cpus_per_trial or workers_per_trial, or use a larger cluster."
        )
    if gpus > 1:
        raise InputError(
            "`resources.gpus_per_trial` counts per worker, and one worker uses one GPU. "
            "Set it to 1, and raise `workers_per_trial`."
        )
    if 0 < gpus < 1 < widest:
        raise InputError("`resources`: the workers of one stage cannot share a GPU. Set `gpus_per_trial: 1`.")
    if study.training.precision == "fp16" and not gpus:
        raise InputError("`training.precision`: fp16 needs a GPU, and would silently run as fp32. Use auto or bf16.")
    return ResourceAllocation(cpus, gpus, asked.workers_per_trial, prefix_workers, min(slots, MOST_SLOTS))


def _init(address: str, **options: Any) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False, **options)
    if handler is signal.default_int_handler:  # the command's own, which Ray has replaced
        signal.signal(signal.SIGTERM, handler)


@contextmanager
def local_ray(machine: Machines) -> Iterator[None]:
    """A Ray of our own, on loopback."""
    with local_ray_home() as private, ExitStack() as stack:
        # Ray read this variable when it was imported, which may have been before we could set it.
        stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
        ray_constants.ENABLE_RAY_CLUSTER = private["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] != "0"
        stack.callback(ray.shutdown)
        with variables(private), warnings.catch_warnings(action="ignore"):
            _init(
                "local",
                num_cpus=int(machine.cpus),
                num_gpus=int(machine.gpus),
                include_dashboard=False,
                _temp_dir=str(Path(private["HOME"], "ray")),
            )
        with _janitor(private["HOME"]):
            yield


@contextmanager
def _janitor(folder: str) -> Iterator[None]:
    """If the driver is killed, Ray's folder would stay, and its agents would spend a minute reporting the death."""
    agents = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "agent" in " ".join(child.cmdline()[:3]).lower() and "raylet" in psutil.Process(child.ppid()).name():
                agents.append(str(child.pid))
    script = 'read line || { kill -9 "$@"; sleep 2; rm -rf "$0"; }'
    janitor = subprocess.Popen(
        ["sh", "-c", script, folder, *agents],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield
    finally:
        janitor.communicate(b"\n")


@contextmanager
def joined(address: str | None) -> Iterator[bool]:
    """Join the cluster at `address`, or use the one that this program has joined. False if there is neither."""
    if ray.is_initialized() or address is None:
        yield ray.is_initialized()
        return
    if address.startswith("ray://"):
        raise InputError("--address: Ray Client addresses are not supported. Run on the head with --address auto.")
    _require_listener(address)
    try:
        with warnings.catch_warnings(action="ignore"):
            _init(address, runtime_env={"env_vars": {name: os.environ[name] for name in PRIVATE | QUIET}})
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"--address {address}: cannot join ({first_line(error)}). Check `ray status`.") from None
    try:
        yield True
    finally:
        ray.shutdown()


def _require_listener(address: str) -> None:
    """Ray itself tries a dead address for many minutes."""
    host, _, port = address.rpartition(":")
    try:
        if address != "auto":
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError, OverflowError):
        raise InputError(f"--address {address}: no Ray answers there. Give the head's HOST:PORT, or auto.") from None


def _sees(url: str, name: str) -> str | None:
    try:
        return None if Store(url).read(name) is not None else "it is not there"
    except RunError as error:
        return str(error)


def require_shared(stores: Sequence[Store], allocation: ResourceAllocation, patience: float) -> None:
    """Refuse a store that some node cannot see. On a cluster at rest, this starts the first worker."""
    nodes = [
        node
        for node in ray.nodes()
        if node["Alive"]
        and node["Resources"].get("CPU", 0) >= allocation.cpus
        and node["Resources"].get("GPU", 0) >= allocation.gpus
    ]
    places = [
        {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(n["NodeID"], soft=True)} for n in nodes
    ]
    name = f"probe-{uuid.uuid4().hex}"
    for store in {store.url: store for store in stores}.values():
        store.write(name, b"")
        try:
            looks = [
                ray.remote(_sees).options(**place).remote(store.url, name)
                for place in places or [{"num_cpus": allocation.cpus, "num_gpus": allocation.gpus}]
            ]
            fault = next(filter(None, ray.get(looks, timeout=patience)), None)
        except ray.exceptions.GetTimeoutError:
            raise RunError(
                f"No worker came within resources.capacity_timeout ({patience:g} s). See `ray status`."
            ) from None
        except ray.exceptions.RayError as error:
            raise RunError(f"A node cannot run nlichain. Install it on every node. Ray said: {error}") from None
        finally:
            store.remove(name)
        if fault:
            raise InputError(
                f"{store.url}: not every node of the cluster can see this store ({fault}). "
                "Use an s3:// store that all nodes may access, or a folder that all of them mount."
            )
