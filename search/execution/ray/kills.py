"""Finds out whether the kernel killed a worker for lack of memory. Ray reports such a kill like any other crash."""

from collections import Counter
from contextlib import suppress

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nlichain.search.execution.memory import kernel_kills

ANSWER_SECONDS = 20


class KernelKills:
    """The kernel's kills on the connected Ray's nodes since this object was created."""

    def __init__(self) -> None:
        self._explained = _kills_by_node()

    def explain_a_death(self) -> bool:
        """Return whether there is a kill that has not explained the death of another process yet."""
        new_kills = _kills_by_node() - self._explained
        self._explained.update(list(new_kills)[:1])
        return bool(new_kills)


def _kills_by_node() -> Counter[str]:
    """Return each node's count of kills. A node that does not answer in time is left out."""
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    if len(nodes) == 1:  # the driver runs on it, and a task would need a new process
        return Counter({nodes[0]: kernel_kills()})
    task = ray.remote(num_cpus=0, max_retries=0)(kernel_kills)
    counts = {
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(): node
        for node in nodes
    }
    kills: Counter[str] = Counter()
    for count in ray.wait(list(counts), num_returns=len(counts), timeout=ANSWER_SECONDS)[0]:
        with suppress(ray.exceptions.RayError):
            kills[counts[count]] = ray.get(count)
    return kills
