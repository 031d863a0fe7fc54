import os
import sys

import psutil
import ray
from kit import eventually

from nlichain.search.execution.cluster import Machines, local_ray
from nlichain.trainables.ray import workers


def test_workers_are_forks_that_take_spare_cores_and_start_by_themselves_if_the_server_dies():
    @ray.remote(max_calls=1)
    def facts():
        return "torch" in sys.modules, os.getppid()

    @ray.remote(max_calls=1)
    def threads():
        import torch

        worker, found = workers.Worker(1), []
        for key in ("granted", "another"):
            worker._key, worker._last_heartbeat = key, 0
            worker._heartbeat(0)
            found.append(torch.get_num_threads())
        return found

    with local_ray(Machines(1, 0), forked=True):
        loaded, parent = ray.get(facts.remote())
        server = psutil.Process(parent)
        assert (loaded, server.ppid()) == (True, os.getpid())
        workers.grant_cores("granted", 3)
        assert ray.get(threads.remote()) == [3, 1]
        server.kill()
        eventually(lambda: server.status() == psutil.STATUS_ZOMBIE)
        assert ray.get(facts.remote())[0] is False
