"""The padding-free step is compared with the stock model before it is used."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from kit import first_job, random_examples, tiny_model

from nlichain.ensembling import predict_pairs
from nlichain.trainables.common.store import Store
from nlichain.trainables.models import step
from nlichain.trainables.models.packed.classifier import Packed
from nlichain.trainables.models.packed.families import ADAPTERS
from nlichain.trainables.models.step import choose_step
from nlichain.trainables.stage import load_probabilities
from nlichain.trainables.training.batches import StageData
from nlichain.trainables.training.run_stage import run_stage

EXAMPLES = random_examples(16)
TOKENS = EXAMPLES.tokens
EXPORT = Path(__file__).parents[2] / "fixtures/format-1/export"


@pytest.fixture(autouse=True)
def compared(monkeypatch):
    """Forget earlier comparisons, and return a list that gets the family of each model that is compared."""
    families, compare = [], step.agrees_with_stock

    def recording(model, sample):
        families.append(model.config.model_type)
        return compare(model, sample)

    monkeypatch.setattr(step, "_comparisons", {})
    monkeypatch.setattr(step, "agrees_with_stock", recording)
    return families


@pytest.fixture
def changed_transformers(monkeypatch):
    """Make the stock BERT strongly prefer its first label, in a way that the padding-free step knows nothing of."""
    forward = hf.BertForSequenceClassification.forward

    def changed(self, **inputs):
        output = forward(self, **inputs)
        output.logits = output.logits + 50 * torch.eye(self.num_labels)[0]
        return output

    monkeypatch.setattr(hf.BertForSequenceClassification, "forward", changed)


@pytest.mark.slow
def test_a_stage_falls_back_to_the_stock_step_and_warns(changed_transformers, tmp_path):
    store = Store(tmp_path)
    job = first_job(store, tiny_model("bert"), max_epochs=1)
    examples = EXAMPLES._replace(gold=np.zeros(16, int))
    *_, outcome = run_stage(job, StageData(examples, examples))
    (warning,) = outcome.warnings
    assert outcome.step == "stock"
    assert "on this CPU, so the stock Transformers step was used" in warning
    assert load_probabilities(store, job.stage.key, "result")[:, 0].min() > 0.999


@pytest.mark.may_warn("did not reproduce the logits")
def test_an_export_falls_back_too_and_compares_its_members_once(changed_transformers, compared, monkeypatch, tmp_path):
    export = shutil.copytree(EXPORT, tmp_path / "export")  # Opening an old export upgrades it in place.
    pairs = [("The patient has fever.", "There is no fever."), ("He is well.", "He is well today.")]
    with pytest.warns(UserWarning, match="so the stock Transformers step was used"):
        predicted = predict_pairs(export, pairs)
    monkeypatch.setattr(step, "is_packable", lambda *_: False)
    assert predicted == predict_pairs(export, pairs)
    assert compared == ["bert"]


@pytest.mark.parametrize("family", ADAPTERS)
@pytest.mark.slow
def test_an_encoder_is_compared_once_for_all_its_stages_and_labels(family, compared, tmp_path):
    first = first_job(Store(tmp_path), tiny_model(family), max_epochs=1)
    labels = ("a", "b", "c", "d")
    child = replace(first.stage, parent=first.stage.key, labels=labels, validation_labels=labels)
    for job in (first, replace(first, stage=child)):
        *_, outcome = run_stage(job, StageData(EXAMPLES, EXAMPLES))
        assert (outcome.step, outcome.warnings) == ("tuned", ())
    assert compared == [family]
    choose_step(tiny_model(family, initializer_range=0.03), "tuned", TOKENS, None)
    assert compared == [family] * 2


@pytest.mark.parametrize("family", ADAPTERS)
@pytest.mark.parametrize("training", [True, False])
def test_the_comparison_changes_nothing_and_ignores_autocast(family, training):
    model = tiny_model(family).train(training)
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    random_state = torch.get_rng_state()
    with torch.autocast("cpu", torch.bfloat16):
        assert step.agrees_with_stock(model, TOKENS)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert {module.training for module in model.modules()} == {training}
    assert all(tensor.requires_grad and tensor.grad is None for tensor in model.parameters())
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)


def test_long_pairs_are_compared_on_their_first_and_last_tokens():
    model, seen = tiny_model("bert"), []
    model.register_forward_pre_hook(lambda _, __, inputs: seen.append(inputs), with_kwargs=True)
    tokens = random_examples(50, longest=500).tokens
    choose_step(model, "tuned", tokens, None)
    (inputs,) = seen
    first_pair = tokens.ids[: tokens.lengths[0]].tolist()
    assert inputs["attention_mask"].sum(1).tolist() == [32, 16, 8]
    assert inputs["input_ids"][0].tolist() == first_pair[:16] + first_pair[-16:]


@pytest.mark.parametrize(
    ("error", "out_of_memory"),
    [
        (RuntimeError("CUDA error: out of memory"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), True),
        (RuntimeError("The operation failed in the TorchScript interpreter.\nRuntimeError: CUDA out of memory."), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), True),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
        (TypeError("forward() takes 3 positional arguments but 4 were given"), False),
    ],
)
def test_any_error_but_lack_of_memory_counts_as_a_mismatch(error, out_of_memory, monkeypatch):
    def fail(*_):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(Packed, "forward", fail)
        if out_of_memory:
            with pytest.raises(RuntimeError):
                choose_step(tiny_model("bert"), "tuned", TOKENS, None)
        else:
            choose_step(tiny_model("bert"), "tuned", TOKENS, None)
    assert choose_step(tiny_model("bert"), "tuned", TOKENS, None)[0].step == ("tuned" if out_of_memory else "stock")


def test_a_worker_that_knows_its_answer_still_follows_one_that_finds_a_mismatch(monkeypatch):
    """Two threads stand for the workers, and reduce through a real gloo group. Only one has a stored answer."""
    models = [tiny_model("bert"), tiny_model("bert", intermediate_size=16)]
    assert choose_step(models[0], "tuned", TOKENS, None)[0].step == "tuned"
    monkeypatch.setattr(step, "agrees_with_stock", lambda *_: False)
    meeting = torch.distributed.HashStore()
    limit = timedelta(seconds=60)
    with ThreadPoolExecutor(2) as pool:
        groups = list(pool.map(lambda rank: torch.distributed.ProcessGroupGloo(meeting, rank, 2, limit), range(2)))
        monkeypatch.setattr(torch.distributed, "all_reduce", lambda tensor: groups.pop().allreduce([tensor]).wait())
        chosen = pool.map(lambda model: choose_step(model, "tuned", TOKENS, None, workers=2), models)
        assert [(classifier.step, len(warnings)) for classifier, warnings in chosen] == [("stock", 1)] * 2
