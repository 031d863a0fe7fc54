import torch
from kit import LABELS, random_examples, tiny_model
from threadpoolctl import threadpool_info, threadpool_limits

from nlichain.trainables.models.encoders import model_files
from nlichain.trainables.models.packed.classifier import Packed
from nlichain.trainables.training.speed import seconds_per_token


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_sample_is_timed_on_no_more_cores_than_a_worker_has(monkeypatch):
    model, seen = tiny_model("bert"), []
    monkeypatch.setattr(
        Packed, "logits", lambda *_: seen.append((torch.get_num_threads(), blas_threads())) or torch.ones(1)
    )
    with threadpool_limits(2, "blas"):
        seconds_per_token(model_files(model.config, model.state_dict(), ()), LABELS, random_examples(8).tokens, 1)
        assert blas_threads() == {2}
    assert seen == [(1, {1})] * 2
