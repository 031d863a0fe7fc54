"""Provides the Ray that a study runs on, by starting a private local Ray or joining a running cluster."""

import logging
import os
import re
import resource
import shutil
import socket
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import ray
import yaml
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nlichain.search.config.schema import Study
from nlichain.search.execution.memory import job_memory
from nlichain.search.execution.ray.janitor import janitor
from nlichain.search.execution.ray.shutdown import SHUT_DOWN, using_ray
from nlichain.search.execution.resources import MAX_SLOTS, Machines, allocate
from nlichain.search.execution.signals import signals_deferred
from nlichain.search.tuning.allocation import ResourceAllocation
from nlichain.trainables.common.environment import PRIVATE, QUIET, local_ray_home, restoring_variables, variables
from nlichain.trainables.common.errors import InputError, RunError, first_line
from nlichain.trainables.common.store import Store
from nlichain.trainables.common.threads import ignoring_warnings
from nlichain.trainables.ray import patches

GPU_DRIVERS = ("/dev/nvidiactl", "/dev/nvmap", "/dev/dxg", "/dev/kfd")  # NVIDIA, Jetson, WSL, AMD
OBJECT_STORE_SHARE = 0.3  # Ray's own default
MIN_OBJECT_STORE_BYTES = 80 * 2**20  # Ray refuses less
MAX_OBJECT_STORE_BYTES = 8 * 2**30  # Ray refuses more, unless /dev/shm can hold it


def _usable_gpus() -> tuple[int, str | None]:
    """Return the number of GPUs that torch can use and, if there is a GPU that it cannot use, the reason."""
    # Importing torch takes seconds, and it would find no GPU without a driver.
    if not ("torch" in sys.modules or shutil.which("nvidia-smi") or any(map(os.path.exists, GPU_DRIVERS))):
        return 0, None
    import torch

    from nlichain.trainables.models.gpus import gpu_fault

    if fault := gpu_fault():
        return 0, fault
    return torch.cuda.device_count(), None


def this_machine() -> list[Machines]:
    """Return a list of one entry, with the CPUs and GPUs that this process may use on this machine.

    The number of CPUs respects the CPU affinity, a container's quota, and a Slurm job's share of the node.
    """
    cpus = joblib.cpu_count()
    if slurm_cpus := int(os.environ.get("SLURM_CPUS_ON_NODE") or 0):  # many sites do not pin a job to its CPUs
        cpus = min(cpus, slurm_cpus)
    gpus, _ = _usable_gpus()
    return [Machines(cpus, gpus)]


def _memory_for_ray() -> tuple[int, int] | tuple[None, None]:
    """Return the bytes for Ray's workers and for its object store in a Slurm job, whose limit Ray cannot see."""
    limit = job_memory()
    if limit is None:
        return None, None
    object_store = min(max(int(OBJECT_STORE_SHARE * limit), MIN_OBJECT_STORE_BYTES), MAX_OBJECT_STORE_BYTES)
    return max(limit - object_store, 0), object_store


def _report_unusable_gpu(requested_gpus: float | None, say: Callable[[str], None]) -> None:
    """If torch cannot use this machine's GPU, raise `InputError`, or only warn if `requested_gpus` is None."""
    if requested_gpus == 0:
        return
    _, fault = _usable_gpus()
    if fault and requested_gpus:
        raise InputError(f"`resources.gpus_per_trial` asks for a GPU. {fault}")
    if fault:
        say(f"Warning: training runs on the CPU. {fault}")


@using_ray()
def cluster_machines() -> list[Machines]:
    """Return the node types that the connected cluster can start or, if it does not autoscale, its live nodes."""

    def read_launcher_config() -> str:  # `ray up` leaves this file on the head, with each node type's resources
        path = Path.home() / "ray_bootstrap_config.yaml"
        return path.read_text() if path.exists() else ""

    task = ray.remote(read_launcher_config).options(num_cpus=0, resources=patches.head_node_resources())
    config = yaml.safe_load(ray.get(task.remote())) or {}
    max_workers = config.get("max_workers", MAX_SLOTS)
    machines = []
    for name, node_type in (config.get("available_node_types") or {}).items():
        is_head = name == config.get("head_node_type")
        count = 1 if is_head else min(max_workers, node_type.get("max_workers", max_workers))
        machines.append(_machines(node_type.get("resources", {}), count))
    return machines or [_machines(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def _machines(ray_resources: dict[str, float], count: int = 1) -> Machines:
    return Machines(ray_resources.get("CPU", 0), ray_resources.get("GPU", 0), count)


@contextmanager
def allocated(
    study: Study, address: str | None, stores: Sequence[Store], say: Callable[[str], None]
) -> Iterator[ResourceAllocation]:
    """Yield the resources that each stage gets, and stay connected to the cluster, if there is one, during the block.

    Args:
        study: The study, whose `resources` section is the request.
        address: The cluster to join, as in `joined`. Without a cluster, this machine's resources are divided.
        stores: The stores that every node of a cluster must be able to read.
        say: Prints a progress line or a warning.

    Raises:
        InputError: The machines cannot satisfy the request, or a node cannot read one of the stores.
    """
    with joined(address) as on_cluster:
        if on_cluster:
            allocation = replace(allocate(study, cluster_machines()), on_cluster=True)
            say("Checking that the cluster's workers can read the store")
            _require_shared_stores(stores, allocation, study.resources.capacity_timeout)
        else:
            _report_unusable_gpu(study.resources.gpus_per_trial, say)
            (machine,) = this_machine()
            allocation = allocate(study, [machine])
            if not allocation.gpus and study.resources.leaves_cpus_open:
                allocation = replace(allocation, shared_cores=int(machine.cpus))
        if allocation.cpus < study.resources.cpus_per_trial:
            say(
                "Warning: there are too few CPUs to give one to each GPU's workers, so they share them and train more "
                "slowly. In a Slurm job, raise --cpus-per-task."
            )
        yield allocation


@contextmanager
def running(allocation: ResourceAllocation) -> Iterator[None]:
    """Make sure that Ray runs during the block: use the connected cluster, or else start a private local Ray."""
    if allocation.on_cluster and not ray.is_initialized():
        raise RunError(SHUT_DOWN)
    with nullcontext() if ray.is_initialized() else local_ray(this_machine()[0]), using_ray():
        yield


@contextmanager
def local_ray(machine: Machines) -> Iterator[None]:
    """Run a private Ray with this machine's CPUs and GPUs during the block. It listens on loopback only."""
    patches.require_supported_ray()
    memory, object_store = _memory_for_ray()
    with (
        local_ray_home() as environment,
        janitor(environment["HOME"]),
        patches.listening_on_loopback(environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"),
        patches.requiring_token(),
        patches.without_unused_processes(),
        patches.with_unique_job_id(),
        # The driver keeps its HOME. Other threads read it, and the janitor would kill the processes that they start.
        patches.giving_processes(environment),
        _connected(
            "local",
            {name: value for name, value in environment.items() if name != "HOME"}
            | {"RAY_TMPDIR": environment["HOME"]},
            num_cpus=int(machine.cpus),
            num_gpus=int(machine.gpus),
            object_store_memory=object_store,
            include_dashboard=False,
            _memory=memory,
        ),
    ):
        yield


def start_node(node_address: str, head_address: str | None, home: str) -> str:
    """Start a Ray node on this machine, and return the head's HOST:PORT. The node runs until `janitor` kills it.

    Args:
        node_address: The IP address on which this node listens.
        head_address: The HOST:PORT of the cluster's head, or None to make this node the head.
        home: The private HOME from `local_ray_home`, in which Ray keeps its files.
    """
    patches.require_supported_ray()
    (machine,) = this_machine()
    _, fault = _usable_gpus()
    if fault:
        print(f"Warning: the node {socket.gethostname()} runs without a GPU. {fault}", file=sys.stderr)
    logging.getLogger("ray").setLevel(logging.ERROR)
    memory, object_store = _memory_for_ray()
    try:
        with ignoring_warnings():
            return patches.start_node(
                node_address,
                head_address,
                num_cpus=int(machine.cpus),
                num_gpus=int(machine.gpus),
                memory=memory,
                object_store_memory=object_store,
                temp_dir=f"{home}/ray",
            )
    except RuntimeError as error:
        raise RunError(_version_mismatch(error) or first_line(error)) from None


def _version_mismatch(error: BaseException) -> str | None:
    """Return a message with all four versions if Ray raised `error` because the cluster's differ from ours."""
    versions = re.findall(r"Ray: (\S+)\s+Python: (\S+)", f"{error} {error.__cause__}")
    if len(versions) < 2:
        return None
    (cluster_ray, cluster_python), (our_ray, our_python) = versions[:2]
    return (
        f"the cluster runs Ray {cluster_ray} on Python {cluster_python}, and this process runs Ray {our_ray} on "
        f"Python {our_python}. Both versions must match. Use the cluster's Python environment here, or start the "
        "cluster from this one."
    )


@contextmanager
def _connected(address: str, environment: dict[str, str], **options: Any) -> Iterator[None]:
    """Call `ray.init` with these environment variables and options, and call `ray.shutdown` when the block ends.

    Signals are postponed during both calls, because interrupting either leaves processes behind.
    """
    open_files_limit = resource.getrlimit(resource.RLIMIT_NOFILE)  # Ray raises it
    try:
        with (
            signals_deferred(),
            patches.keeping_signal_handlers(),
            patches.keeping_random_state(),
            restoring_variables(["PYTHONBREAKPOINT"]),
            variables(environment),
            ignoring_warnings(),
        ):
            ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False, **options)
        yield
    finally:
        with signals_deferred(), patches.keeping_random_state():
            patches.shut_down()
            resource.setrlimit(resource.RLIMIT_NOFILE, open_files_limit)


@contextmanager
def joined(address: str | None) -> Iterator[bool]:
    """Connect to a running Ray cluster during the block, and yield whether there is a cluster.

    Args:
        address: The head's HOST:PORT, "auto", or None for no cluster. If the calling program is already connected to
            a Ray, that one is used instead.

    Raises:
        InputError: The installed version of Ray is not supported, or the cluster cannot be joined.
    """
    patches.require_supported_ray()
    with patches.without_automatic_start():
        if (connected := ray.is_initialized()) or address is None:
            yield connected
        else:
            with _joining(address):
                yield True


@contextmanager
def _joining(address: str) -> Iterator[None]:
    if address.startswith("ray://"):
        raise InputError(
            "--address: Ray Client addresses (ray://) are not supported. "
            "Run the command on the cluster's head node with --address auto."
        )
    if address != "auto":
        _require_listener(address)
    runtime_env = {"env_vars": {name: os.environ[name] for name in PRIVATE | QUIET}}
    with ExitStack() as stack:
        try:
            stack.enter_context(_connected(address, {}, runtime_env=runtime_env))
        except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            if mismatch := _version_mismatch(error):
                raise InputError(f"--address {address}: {mismatch}") from None
            raise InputError(
                f"--address {address}: nlichain could not join the Ray cluster ({first_line(error)}). "
                "Check the cluster with `ray status`."
            ) from None
        yield


def _require_listener(address: str) -> None:
    """Raise `InputError` if nothing accepts connections at this HOST:PORT. Ray itself would retry for many minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError, OverflowError):
        raise InputError(
            f"--address {address}: no Ray answers at that address. Give the HOST:PORT of the cluster's head, or auto."
        ) from None


def _read_error(store_url: str, name: str) -> str | None:
    """Return the reason why this node cannot read the named file of a store, or None if it can."""
    try:
        if Store(store_url).read(name) is None:
            return "a test file that the driver wrote there is not visible"
    except RunError as error:
        return str(error)
    return None


@using_ray()
def _require_shared_stores(stores: Sequence[Store], allocation: ResourceAllocation, timeout: float) -> None:
    """Raise `InputError` if a node that is large enough to train cannot read one of the stores.

    If the cluster has no such node yet, this makes it start one, and waits up to `timeout` seconds for it.
    """
    placements = [
        {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)}
        for node in ray.nodes()
        if node["Alive"] and _machines(node["Resources"]).workers_that_fit(allocation.cpus, allocation.gpus)
    ]
    if not placements:
        placements = [{"num_cpus": allocation.cpus, "num_gpus": allocation.gpus}]
    name = f"probe-{uuid.uuid4().hex}"
    for store in {store.url: store for store in stores}.values():
        store.write(name, b"")
        try:
            reads = [ray.remote(_read_error).options(**options).remote(store.url, name) for options in placements]
            reasons = [reason for reason in ray.get(reads, timeout=timeout) if reason]
        except ray.exceptions.GetTimeoutError:
            raise RunError(
                f"No worker node became available within resources.capacity_timeout ({timeout:g} s). "
                "Check the cluster with `ray status`, and run the same command again."
            ) from None
        except ray.exceptions.RayError as error:
            raise RunError(
                f"A node of the cluster could not run nlichain. Install it on every node. Ray reported: {error}"
            ) from None
        finally:
            store.remove(name)
        if reasons:
            raise InputError(
                f"{store.url}: not every node of the cluster can read this store ({reasons[0]}). "
                "Use an s3:// store that all nodes may access, or a folder that all of them mount."
            )
