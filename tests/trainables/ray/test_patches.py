"""Ray's private names stay in one module, which copes with a Ray that lacks them. These tests start no Ray."""

import ast
import re
import tomllib
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import ray
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import OutOfMemoryError, RayActorError

from nlichain.search.execution.ray import cluster, tune
from nlichain.search.tuning.allocation import ResourceAllocation
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.ray import patches

ROOT = Path(__file__).parents[3]
PRIVATE_NAME = re.compile(r"^ray\.(\w+\.)*(_[a-z]|experimental\b|tune\.execution\b)|\.temporary_state\b|__internal")


@pytest.fixture(autouse=True)
def init(monkeypatch):
    """A mock in place of `ray.init`."""
    monkeypatch.setattr(ray, "init", Mock())
    return ray.init


def private_ray_names(source):
    """Return the private Ray names that the source imports, reaches as attributes, or spells in strings."""
    tree = ast.parse(source)
    imported = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {alias.asname or alias.name: package + alias.name for alias in node.names}
    names = set(imported.values())
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            names.add(f"{imported.get(first, first)}.{rest}")
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.add(node.value)
    return sorted(filter(PRIVATE_NAME.search, names))


@pytest.mark.parametrize(
    "source",
    [
        "import ray._private.node",
        "from ray._private import utils",
        "from ray.air import _internal",
        "from ray.experimental import internal_kv",
        "from ray import tune\ntune.registry._global_registry",
        "patch('ray._private.node.Node')",
        "trial.temporary_state.ray_actor",
    ],
)
def test_the_search_for_private_names_finds_each_spelling(source):
    assert private_ray_names(source)


def test_only_the_patches_module_uses_private_names_of_ray():
    files = [file for folder in ("api", "search", "trainables", "ensembling") for file in (ROOT / folder).rglob("*.py")]
    users = [file for file in files if "ray" in file.read_text() and private_ray_names(file.read_text())]
    assert users == [ROOT / "trainables/ray/patches.py"]


def test_the_supported_range_is_the_one_in_pyproject():
    assert patches.RAY_REQUIREMENT in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


@pytest.mark.parametrize("version", ["2.9.3", "{}.{}.0".format(*patches.FIRST_UNSUPPORTED_RAY), "3.0.0.dev0"])
@pytest.mark.parametrize("command", ["check", "run"])
def test_an_unsupported_ray_gets_one_line_with_the_remedy(study, cli, tmp_path, monkeypatch, init, version, command):
    monkeypatch.setattr(ray, "__version__", version)
    monkeypatch.setattr(patches, "pkgutil", None)  # looking up any private name would now raise
    status, _, errors = cli(command, study(), "--out", tmp_path / "out")
    assert status == 2
    assert f"Ray {version} is installed" in errors.splitlines()[-1]
    assert f"pip install '{patches.RAY_REQUIREMENT}'" in errors.splitlines()[-1]
    init.assert_not_called()


@pytest.mark.parametrize(
    "name",
    [
        "ray._private.ray_constants.ENABLE_RAY_CLUSTER",
        "ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER",
        "ray._private.utils.set_sigterm_handler",
        "ray._config",
    ],
)
def test_ray_does_not_start_without_a_name_that_privacy_or_signals_need(monkeypatch, init, name):
    monkeypatch.delattr(name)
    with pytest.raises(InputError, match=f"has no `{name}.*pip install"), cluster.local_ray(cluster.Machines(1, 0)):
        pass
    init.assert_not_called()


@pytest.mark.parametrize(
    "name",
    [
        "ray.experimental.internal_kv._internal_kv_get",
        "ray.experimental.internal_kv._internal_kv_put",
        "ray.air.execution._internal.actor_manager.RayActorManager._actor_task_failed",
    ],
)
def test_no_stage_starts_without_a_name_that_recovery_needs(monkeypatch, name):
    monkeypatch.delattr(name)
    with pytest.raises(InputError, match=f"has no `{name}`.*pip install"):
        tune.run_stages(Mock(), ResourceAllocation(1, 0, 1, 1, 1), {}, Mock())


def test_a_trial_that_hides_its_process_gives_a_message():
    with pytest.raises(InputError, match="temporary_state"):
        patches.kill_trial_process(SimpleNamespace())


@pytest.mark.parametrize("name", ["ray._private.parameter.RayParams", "ray._private.node.Node.start_api_server"])
def test_ray_starts_without_a_name_that_only_saves_time(monkeypatch, init, name):
    monkeypatch.delattr(name)
    with cluster.running(ResourceAllocation(1, 0, 1, 1, 1)):
        init.assert_called_once()


def test_an_option_that_only_saves_time_is_left_out_if_ray_does_not_take_it(monkeypatch):
    monkeypatch.setattr("ray._private.parameter.RayParams", lambda no_monitor=False: no_monitor)
    with patches.without_unused_processes():
        assert ray._private.parameter.RayParams() is True


def test_a_worker_that_ray_kills_for_memory_is_a_lost_actor_to_tune():
    task = Mock()
    error = OutOfMemoryError("killed due to the node running low on memory")
    with patches.surviving_memory_kills():
        RayActorManager._actor_task_failed(Mock(), tracked_actor_task=task, exception=error)
    reported = task._on_error.call_args.args[1]
    assert isinstance(reported, RayActorError)
    assert "low on memory" in str(reported)
    with pytest.raises(RuntimeError, match="unexpected exception"):  # once Tune handles it, the patch can be removed
        RayActorManager._actor_task_failed(Mock(), tracked_actor_task=task, exception=error)
