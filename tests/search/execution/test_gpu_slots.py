"""Ray on a real NVIDIA GPU, with the variables that Slurm sets."""

import os
from unittest.mock import patch

import pytest
import ray
from pretend_gpu import needs_gpu

from nlichain.search.execution.ray import cluster


@pytest.mark.gpu
@needs_gpu
def test_ray_places_as_many_fractions_as_we_count_and_keeps_to_cuda_in_a_slurm_job():
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    job = {"CUDA_VISIBLE_DEVICES": gpu, "ROCR_VISIBLE_DEVICES": gpu, "SLURM_MEM_PER_NODE": "8192"}
    machine = cluster.Machines(4, 1)
    with patch.dict(os.environ, job), cluster.local_ray(machine):
        visible = ray.remote(num_gpus=0.4)(lambda: os.environ["CUDA_VISIBLE_DEVICES"])
        assert ray.get(visible.remote()) == gpu
        fits = machine.workers_that_fit(1, 0.4)
        assert ray.util.placement_group([{"CPU": 1, "GPU": 0.4}] * fits).wait(10)
