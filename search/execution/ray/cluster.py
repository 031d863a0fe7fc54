"""The Ray that a study runs on: a private local one, or a cluster that is already up."""

import logging
import math
import os
import shutil
import socket
import sys
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
import yaml
from ray._private import parameter, ray_constants
from ray._private import utils as ray_utils
from ray._private.node import Node
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nlichain.search.config.schema import Study
from nlichain.search.execution.ray.janitor import janitor
from nlichain.search.execution.resources import MOST_SLOTS, Machines, allocate
from nlichain.search.execution.signals import signals_deferred
from nlichain.search.tuning.schedule import ResourceAllocation
from nlichain.trainables.common.environment import PRIVATE, QUIET, local_ray_home, variables
from nlichain.trainables.common.errors import InputError, RunError, first_line
from nlichain.trainables.common.store import Store

GPU_DRIVERS = ("/dev/nvidiactl", "/dev/nvmap", "/dev/dxg", "/dev/kfd")  # NVIDIA, Jetson, WSL, AMD
# No Ray of ours scales, shows a dashboard or relays logs, and each of those processes takes a second to start.
# The agent's port is the only one that would be fixed, and another Ray on the machine may want it.
LEAN = {"no_monitor": True, "include_log_monitor": False, "dashboard_agent_listen_port": 0}


def _gpus() -> tuple[int, str | None]:
    """How many torch can use, and why not more. It takes seconds to load, and finds none without a driver."""
    if not ("torch" in sys.modules or shutil.which("nvidia-smi") or any(map(os.path.exists, GPU_DRIVERS))):
        return 0, None
    import torch

    from nlichain.trainables.training.gpus import gpu_fault

    return (0, fault) if (fault := gpu_fault()) else (torch.cuda.device_count(), None)


def this_machine() -> list[Machines]:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else math.inf
    granted = int(os.environ.get("SLURM_CPUS_ON_NODE") or 0) or math.inf  # many sites do not pin a job to its share
    return [Machines(min(ray_utils.get_num_cpus(), allowed, granted), _gpus()[0])]


def _mention_unusable_gpu(asked: float | None, say: Callable[[str], None]) -> None:
    if asked != 0 and (fault := _gpus()[1]):
        if asked:
            raise InputError(f"`resources.gpus_per_trial` asks for a GPU. {fault}")
        say(f"Warning: training runs on the CPU. {fault}")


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


@contextmanager
def allocated(
    study: Study, address: str | None, stores: Sequence[Store], say: Callable[[str], None]
) -> Iterator[ResourceAllocation]:
    """What each stage gets, on the cluster to join or else on this machine. Refuses a store that a node cannot see."""
    with joined(address) as on_cluster:
        if not on_cluster:
            _mention_unusable_gpu(study.resources.gpus_per_trial, say)
        allocation = allocate(study, machines := cluster_machines() if on_cluster else this_machine())
        if not (on_cluster or allocation.gpus or "cpus_per_trial" in study.resources.model_fields_set):
            allocation = replace(allocation, shared_cores=int(machines[0].cpus))
        if on_cluster:
            say("Checking that the cluster's workers can see the store")
            require_shared(stores, allocation, study.resources.capacity_timeout)
        yield allocation


@contextmanager
def running(allocation: ResourceAllocation) -> Iterator[None]:
    """The Ray that is joined, or else a private one for the length of the block."""
    with nullcontext() if ray.is_initialized() else local_ray(this_machine()[0]):
        yield


@contextmanager
def local_ray(machine: Machines) -> Iterator[None]:
    """A Ray of our own, on loopback."""
    with local_ray_home() as private, janitor(private["HOME"]):
        # Ray read this variable when it was imported, which may have been before we could set it.
        on_cluster = private["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] != "0"
        options = {"num_cpus": int(machine.cpus), "num_gpus": int(machine.gpus), "include_dashboard": False}
        with (
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", on_cluster),
            patch.object(parameter, "RayParams", partial(parameter.RayParams, **LEAN)),
            patch.object(Node, "start_api_server", lambda *_, **__: None),
            _connected("local", private, _temp_dir=str(Path(private["HOME"], "ray")), **options),
        ):
            yield


def start_node(own_address: str, head: str | None, home: str) -> str:
    """Make this machine a node of a cluster, or its head, and return the head's address. It lasts until it is swept.

    `ray start` would take fixed ports, and leave its processes to `ray stop`, which ends all of a user's.
    """
    (machine,) = this_machine()
    if fault := _gpus()[1]:
        print(f"Warning: {socket.gethostname()} offers no GPU. {fault}", file=sys.stderr)
    settings = parameter.RayParams(
        gcs_address=head,
        node_ip_address=own_address,
        num_cpus=int(machine.cpus),
        num_gpus=int(machine.gpus),
        temp_dir=str(Path(home, "ray")),
        include_dashboard=False,
        **LEAN,
    )
    logging.getLogger("ray").setLevel(logging.ERROR)
    with patch.object(Node, "start_api_server", lambda *_, **__: None), warnings.catch_warnings(action="ignore"):
        return Node(settings, head=head is None, shutdown_at_exit=False).gcs_address


@contextmanager
def _connected(address: str, environment: dict[str, str], **options: Any) -> Iterator[None]:
    """Signals wait while Ray starts and stops, since either leaves processes behind if it is cut short.

    Ray would also take SIGTERM over, in Python and in C++, and end the driver without a word.
    """
    try:
        with (
            signals_deferred(),
            patch.object(ray_utils, "set_sigterm_handler", lambda _: None),
            patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
            variables(environment),
            warnings.catch_warnings(action="ignore"),
        ):
            ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False, **options)
        yield
    finally:
        with signals_deferred():
            ray.shutdown()


@contextmanager
def joined(address: str | None) -> Iterator[bool]:
    """Join the cluster at `address`, or use the one that this program has joined. False if there is neither."""
    if ray.is_initialized() or address is None:
        yield ray.is_initialized()
        return
    if address.startswith("ray://"):
        raise InputError("--address: Ray Client addresses are not supported. Run on the head with --address auto.")
    _require_listener(address)
    shared = {"env_vars": {name: os.environ[name] for name in PRIVATE | QUIET}}
    with ExitStack() as stack:
        try:
            stack.enter_context(_connected(address, {}, runtime_env=shared))
        except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise InputError(f"--address {address}: cannot join ({first_line(error)}). Check `ray status`.") from None
        yield True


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
