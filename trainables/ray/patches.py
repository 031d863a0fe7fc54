"""Every use of a private name of Ray, on the driver and on the workers.

Each name is looked up when it is used. A patch that only saves time is skipped if its name is missing. A name that
privacy or correctness depends on raises `InputError` if it is missing.
"""

import inspect
import itertools
import os
import pkgutil
import random
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import ray

from nlichain.trainables.common.environment import variables
from nlichain.trainables.common.errors import InputError

# A test keeps this range equal to the one in pyproject.toml. Before you widen it, check in the new version's source
# that a local Ray still stays on loopback, requires a token, and contacts no cloud metadata address.
OLDEST_RAY = (2, 53)
FIRST_UNSUPPORTED_RAY = (2, 62)
RAY_REQUIREMENT = "ray[tune]>={}.{},<{}.{}".format(*OLDEST_RAY, *FIRST_UNSUPPORTED_RAY)

_KV_GET = "ray.experimental.internal_kv._internal_kv_get"
_KV_PUT = "ray.experimental.internal_kv._internal_kv_put"
_KV_NAMESPACE = b"nlichain-heartbeats"
_RAY_PARAMS = "ray._private.parameter.RayParams"
_HEAD_RESOURCE = "node:__internal_head__"
_job_ids = itertools.count(1_000_000)  # Ray itself counts from 1


def require_supported_ray() -> None:
    """Raise `InputError` if the installed version of Ray is outside the supported range."""
    version = tuple(int(number) for number in re.findall(r"\d+", ray.__version__)[:2])
    if not OLDEST_RAY <= version < FIRST_UNSUPPORTED_RAY:
        raise InputError(
            f"Ray {ray.__version__} is installed, and nlichain does not support that version. "
            f"Install a supported one with: pip install '{RAY_REQUIREMENT}'"
        )


def _missing_name_error(name: str) -> InputError:
    return InputError(
        f"The installed Ray {ray.__version__} has no `{name}`, which nlichain needs. "
        f"Install an official release with: pip install --force-reinstall '{RAY_REQUIREMENT}'"
    )


def _optional(name: str) -> Any:
    """Return the object with this dotted name, or None if Ray has no such name."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return None


def _required(name: str) -> Any:
    """Return the object with this dotted name, or raise `InputError` if Ray has no such name."""
    if (value := _optional(name)) is None:
        raise _missing_name_error(name)
    return value


def _required_patch(name: str, replacement: object) -> AbstractContextManager[object]:
    _required(name)
    return patch(name, replacement)


def _optional_patch(name: str, replacement: object) -> AbstractContextManager[object]:
    return nullcontext() if _optional(name) is None else patch(name, replacement)


@contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Prevent `ray.init` from installing its signal handlers.

    Those for SIGTERM, one in Python and one in C++, would end the driver without a message. Those of `faulthandler`
    would stay after Ray has stopped.
    """
    with (
        _optional_patch("ray._private.worker.faulthandler", SimpleNamespace(is_enabled=bool, enable=lambda **_: None)),
        _required_patch("ray._private.utils.set_sigterm_handler", lambda _: None),
        _required_patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        yield


def without_tune_signal_handlers() -> AbstractContextManager[object]:
    """Return a context in which Tune leaves Ctrl-C and SIGUSR1 to the program.

    Tune's handler makes `fit` return as if every trial had ended, and is never removed from SIGUSR1.
    """
    return _required_patch("ray.tune.tune._setup_signal_catching", threading.Event)


@contextmanager
def without_automatic_start() -> Iterator[None]:
    """Make Ray and Tune raise an error if they are used without a connection.

    They would otherwise start a Ray with its defaults: on the machine's outside address, and with a dashboard.
    """
    with (
        _required_patch("ray._private.auto_init_hook.enable_auto_connect", False),
        variables({"TUNE_DISABLE_AUTO_INIT": "1"}),
    ):
        yield


@contextmanager
def keeping_random_state() -> Iterator[None]:
    """Give Ray its own random number generator, so that it neither advances the program's nor shares its seed."""
    _optional("ray._private.external_storage")  # it draws too, and is imported only while Ray starts
    own = random.Random()
    generator = SimpleNamespace(**{name: getattr(own, name, getattr(random, name)) for name in random.__all__})
    with ExitStack() as stack:
        for name, module in sys.modules.copy().items():
            if name.startswith(("ray._", "ray.air.")) and vars(module).get("random") is random:
                stack.enter_context(patch.object(module, "random", generator))
        yield


def with_unique_job_id() -> AbstractContextManager[object]:
    """Return a context in which `ray.init` takes a job id that no other Ray of this process has had.

    Every new Ray would give its first job, and so its objects, the same ids. Freeing a reference that is left from an
    earlier Ray would then delete an object of the running one.
    """
    return _optional_patch("ray._private.state.next_job_id", lambda: ray.JobID.from_int(next(_job_ids)))


def shut_down() -> None:
    """Call `ray.shutdown`, and ignore the object references that are freed meanwhile.

    Ray ends the whole process if another thread frees one at that time, as any thread's garbage collection can.
    """
    worker = _optional("ray._private.worker.global_worker")
    if hasattr(worker, "core_worker"):
        worker.core_worker = _ClosingCoreWorker(worker.core_worker)
    ray.shutdown()


class _ClosingCoreWorker:
    def __init__(self, core_worker: object) -> None:
        self._core_worker = core_worker

    def __getattr__(self, name: str) -> Any:
        return getattr(self._core_worker, name)

    def remove_object_ref_reference(self, reference: object) -> None:
        pass


def giving_processes(environment: dict[str, str]) -> AbstractContextManager[object]:
    """Return a context in which the processes that Ray starts, and no others, get these environment variables."""
    name = "ray._private.services.start_ray_process"
    original = _required(name)

    def start_ray_process(*arguments: Any, env_updates: dict[str, str] | None = None, **options: Any) -> Any:
        return original(*arguments, env_updates=environment | (env_updates or {}), **options)

    return patch(name, start_ray_process)


def listening_on_loopback(loopback_only: bool) -> AbstractContextManager[object]:
    """Return a context in which a new Ray listens on loopback only or, if False, on the machine's outside address.

    Ray's public switch is RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER, but Ray reads it on import, which may have happened
    before nlichain could set it.
    """
    return _required_patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", not loopback_only)


@contextmanager
def requiring_token() -> Iterator[None]:
    """Make a Ray that starts in the block require an authentication token, unless the user has set RAY_AUTH_MODE.

    Without a token, any user of the machine could run code on it. Ray requires one by default only from version 2.59.
    """
    reread_variables = partial(_required("ray._config.initialize"), "")  # Ray caches its settings in C++
    try:
        with variables({"RAY_AUTH_MODE": os.environ.get("RAY_AUTH_MODE", "token")}):
            reread_variables()
            yield
    finally:
        reread_variables()


@contextmanager
def without_unused_processes() -> Iterator[None]:
    """Make a new Ray node start without its autoscaler, log monitor and API server, which take a second each.

    The node's agent also gets a free port. Its default port is fixed, and another Ray on the machine may be using it.
    """
    options = {"no_monitor": True, "include_log_monitor": False, "dashboard_agent_listen_port": 0}
    ray_params = _optional(_RAY_PARAMS)
    if ray_params is not None:
        accepted = inspect.signature(ray_params).parameters
        ray_params = partial(ray_params, **{name: value for name, value in options.items() if name in accepted})
    with (
        _optional_patch(_RAY_PARAMS, ray_params),
        _optional_patch("ray._private.node.Node.start_api_server", lambda *_, **__: None),
    ):
        yield


def start_node(node_address: str, head_address: str | None, **options: Any) -> str:
    """Start a Ray node on this machine, on ports that the system picks, and return the head's HOST:PORT.

    The node is the head if `head_address` is None. The public alternative, `ray start`, uses fixed ports and relies
    on `ray stop`, which ends all of the user's Ray processes on the machine. `options` are arguments of `RayParams`.
    """
    with without_unused_processes():
        settings = _required(_RAY_PARAMS)(
            gcs_address=head_address,
            node_ip_address=node_address,
            include_dashboard=False,
            **options,
        )
        node = _required("ray._private.node.Node")(settings, head=head_address is None, shutdown_at_exit=False)
    return str(node.gcs_address)


def head_node_resources() -> dict[str, float]:
    """Return the resource request that places a task on the head of the connected cluster."""
    if _HEAD_RESOURCE not in ray.cluster_resources():
        raise _missing_name_error(_HEAD_RESOURCE)
    return {_HEAD_RESOURCE: 0.001}


def surviving_memory_kills() -> AbstractContextManager[object]:
    """Return a context in which Tune treats a worker that Ray killed for lack of memory as a lost actor.

    Tune does not expect that error during a step, and would end the whole run.
    """
    name = "ray.air.execution._internal.actor_manager.RayActorManager._actor_task_failed"
    original = _required(name)

    def actor_task_failed(manager: object, tracked_actor_task: object, exception: Exception) -> None:
        if isinstance(exception, ray.exceptions.OutOfMemoryError):
            exception = ray.exceptions.RayActorError(error_msg=str(exception))
        original(manager, tracked_actor_task, exception)

    return patch(name, actor_task_failed)


def kill_trial_process(trial: Any) -> None:
    """Kill the process of a running Tune trial. Tune's own way to stop a trial needs the process to respond."""
    try:
        actor = trial.temporary_state.ray_actor
    except AttributeError:
        raise _missing_name_error("Trial.temporary_state.ray_actor") from None
    ray.kill(actor)


def require_key_value_store() -> None:
    """Raise `InputError` if Ray lacks the key-value store that `put_value` and `get_value` use."""
    _required(_KV_GET)
    _required(_KV_PUT)


def put_value(key: str, value: str) -> None:
    """Store a value in the key-value store on Ray's head. The public alternative, an actor, needs its own process."""
    _required(_KV_PUT)(key, value, namespace=_KV_NAMESPACE)


def get_value(key: str) -> str:
    """Return the value that `put_value` last stored under this key on any node, or "" if there is none."""
    return (_required(_KV_GET)(key, namespace=_KV_NAMESPACE) or b"").decode()
