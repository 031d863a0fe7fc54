import os
from dataclasses import replace

import numpy as np
import psutil
import pytest
import ray
from kit import LABELS, first_job, random_examples, tiny_model

from nlichain.search.execution.ray.cluster import Machines, local_ray
from nlichain.trainables.common.store import Store
from nlichain.trainables.models.tokens import length_batches
from nlichain.trainables.ray.workers import WorkerGroup
from nlichain.trainables.stage import load_probabilities
from nlichain.trainables.training.batches import StageData, gold_key, tokens_key
from nlichain.trainables.training.run_stage import run_stage


def test_shards_cover_every_row_once():
    tokens = random_examples(22).tokens
    rows = [row for rank in range(3) for batch in length_batches(tokens, 200, rank, 3) for row in batch]
    assert sorted(rows) == list(range(22))


def test_a_local_ray_listens_only_on_loopback_and_requires_a_token(monkeypatch):
    monkeypatch.delenv("RAY_AUTH_MODE", raising=False)
    with local_ray(Machines(1, 0)):
        assert ray.get(ray.remote(lambda: os.environ["RAY_AUTH_MODE"]).remote()) == "token"
        processes = {psutil.Process(), *psutil.Process().children(recursive=True)}
        pids = {process.pid for process in processes}
        sockets = [sock for sock in psutil.net_connections() if sock.pid in pids and sock.status == "LISTEN"]
    assert len(sockets) >= 4  # at least the GCS, the raylet, the worker and the driver
    assert {sock.laddr.ip for sock in sockets} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_two_and_three_workers_train_and_score_as_one_does(tmp_path):
    # 25 pairs at batch 8 end in a batch of one, which leaves the other workers with nothing.
    data = StageData(random_examples(25), random_examples(22, 1))
    model = tiny_model("bert", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    alone = first_job(Store(tmp_path / "1"), model)
    *_, expected = run_stage(alone, data)

    @ray.remote(num_cpus=0)
    def train(job, object_refs):
        group = WorkerGroup(job)
        group.begin(job, object_refs)
        while not getattr(result := group.step(), "done", True):
            pass
        return result

    with local_ray(Machines(3, 0)):
        object_refs = {
            tokens_key("", 64, name): ray.put(getattr(data, name).tokens) for name in ("train", "validation")
        }
        object_refs |= {gold_key(name, LABELS): ray.put(getattr(data, name).gold) for name in ("train", "validation")}
        for workers in (2, 3):
            store, bundles = Store(tmp_path / str(workers)), ray.util.placement_group([{"CPU": 1}] * workers)
            place = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(bundles)
            job = replace(first_job(store, model), workers=workers)
            outcome = ray.get(train.options(scheduling_strategy=place).remote(job, object_refs))
            ray.util.remove_placement_group(bundles)
            assert outcome.workers == workers
            assert [e.loss for e in outcome.epochs] == pytest.approx([e.loss for e in expected.epochs], abs=1e-4)
            probabilities = load_probabilities(store, job.stage.key, "result")
            assert probabilities.shape == (22, 3)
            np.testing.assert_allclose(
                probabilities, load_probabilities(Store(alone.store), job.stage.key, "result"), atol=1e-4
            )
