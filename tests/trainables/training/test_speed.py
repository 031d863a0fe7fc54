import torch
from kit import LABELS, hyperparameters, random_examples, tiny_model

from nlichain.trainables.models.encoders import model_files
from nlichain.trainables.models.packed.classifier import Packed
from nlichain.trainables.stage import Job, Stage
from nlichain.trainables.training.speed import seconds_per_token


def test_one_batch_is_timed_on_no_more_threads_than_a_worker_has(monkeypatch):
    calls = []
    real_logits = Packed.logits

    def logits(self, tokens, rows):
        calls.append((len(rows), torch.get_num_threads()))
        return real_logits(self, tokens, rows)

    monkeypatch.setattr(Packed, "logits", logits)
    model = tiny_model("bert")
    job = Job(Stage("e", None, "train", "dev", LABELS, LABELS, hyperparameters(batch_size=4)), "", "", threads=1)
    threads_before = torch.get_num_threads()
    assert seconds_per_token(job, model_files(model.config, model.state_dict(), ()), random_examples(8).tokens) > 0
    assert torch.get_num_threads() == threads_before
    assert calls[-2:] == [(4, 1)] * 2  # an earlier call may compare the padding-free step with the stock one
