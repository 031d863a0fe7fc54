from unittest.mock import Mock

import pytest
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import OutOfMemoryError, RayActorError

from nlichain.search.execution.ray.tune import surviving_memory_kills


def test_a_worker_that_ray_kills_for_memory_is_a_lost_actor_to_tune():
    manager, task, kill = Mock(), Mock(), OutOfMemoryError("killed due to the node running low on memory")
    with surviving_memory_kills():
        RayActorManager._actor_task_failed(manager, tracked_actor_task=task, exception=kill)
    told = task._on_error.call_args.args[1]
    assert (isinstance(told, RayActorError), "low on memory" in str(told)) == (True, True)
    with pytest.raises(RuntimeError, match="unexpected exception"):  # once Tune copes by itself, the wrapper can go
        RayActorManager._actor_task_failed(manager, tracked_actor_task=task, exception=kill)
