import copy
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import hyperparameters, random_examples, tiny_model, without_dropout

from nlichain.trainables.models import precision
from nlichain.trainables.models.packed import classifier as packed
from nlichain.trainables.models.packed import kernels
from nlichain.trainables.models.packed.classifier import Packed
from nlichain.trainables.models.packed.families import ADAPTERS, bert, is_packable
from nlichain.trainables.models.packed.padding import Shape
from nlichain.trainables.models.step import agrees_with_stock, choose_step
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import Tokens
from nlichain.trainables.training import devices
from nlichain.trainables.training.stepper import Stepper


def assert_same_as_stock(stock, tokens, rows, fused=False):
    fast = Packed(copy.deepcopy(without_dropout(stock).train()))
    fast.fused_attention = fused
    expected, found = Classifier(stock).logits(tokens, rows), fast.logits(tokens, rows)
    for logits in (expected, found):
        F.cross_entropy(logits, torch.from_numpy(rows % 3)).backward()
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    for (name, ours), theirs in zip(fast.model.named_parameters(), stock.parameters(), strict=True):
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in (ours, theirs)]
        torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4, msg=name)


@pytest.mark.parametrize("family", ADAPTERS)
@pytest.mark.parametrize("kernel", ["oneDNN", "torch", "fused attention"])
def test_logits_and_gradients_equal_the_stock_models(family, kernel, monkeypatch):
    monkeypatch.setitem(packed.GROUP_COST, "cpu", 2000)  # several groups
    monkeypatch.setattr(kernels, "_mkl_on_amd", lambda: kernel == "oneDNN")
    monkeypatch.setattr(kernels, "MIN_ELEMENTS_FOR_ONEDNN", 0)
    assert_same_as_stock(tiny_model(family), random_examples(40).tokens, np.arange(39, 15, -1), "fused" in kernel)


SWITCHES = {
    "deberta-v2": {
        "conv_kernel_size": [0, 3, 5],
        "share_att_key": [True, False],
        "position_buckets": [8, -1],
        "pos_att_type": [["p2c", "c2p"], ["c2p"], ["p2c"]],
        "relative_attention": [True, True, True, False],
        "position_biased_input": [False, True],
        "type_vocab_size": [0, 2],
        "norm_rel_ebd": ["layer_norm", "none"],
        "embedding_size": [32, 16],
    },
    "modernbert": {
        "classifier_pooling": ["mean", "cls"],
        "local_attention": [16, 2, 7],
        **{f"{part}_bias": [False, True] for part in ("attention", "mlp", "norm")},
    },
    "xlm-roberta": {"type_vocab_size": [1, 2]},
}


@pytest.mark.parametrize("family", SWITCHES)
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(data=st.data(), lengths=st.lists(st.integers(3, 70), min_size=1, max_size=6), layers=st.integers(1, 3))
def test_any_lengths_and_any_variant_of_a_family_match_too(family, data, lengths, layers):
    """To past the windows of relative and of local attention, and with padding tokens in the text."""
    options = data.draw(st.fixed_dictionaries({key: st.sampled_from(each) for key, each in SWITCHES[family].items()}))
    sizes, draw = np.array(lengths), np.random.default_rng(lengths)
    ids, types = draw.integers(0, 20, sizes.sum(), np.int32), draw.integers(0, 2, sizes.sum(), np.int8)
    with patch.dict(packed.GROUP_COST, cpu=data.draw(st.sampled_from([0, 10**6]))):
        model = tiny_model(family, num_hidden_layers=layers, **options)
        assert_same_as_stock(model, Tokens(ids, types, sizes, sizes.cumsum() - sizes, 0), np.arange(len(sizes)))


@pytest.mark.parametrize("family", ADAPTERS)
@pytest.mark.slow
def test_dropout_falls_where_the_stock_model_has_it(family):
    """The same noise everywhere gives the logits the same mean and spread."""
    rates = {f"{part}_dropout": 0.1 for part in ("attention", "mlp", "embedding") if family == "modernbert"}
    # One mask on DeBERTa's distances serves a whole batch.
    tokens, calls = random_examples(1, longest=12).tokens, 150 if family == "deberta-v2" else 1
    rows, model = np.zeros(6000 // calls, int), tiny_model(family, **rates)
    with torch.no_grad():
        found = []
        for classifier in (Classifier(model), Packed(model)):
            classifier.begin_epoch(1)
            found.append(torch.cat([classifier.logits(tokens, rows) for _ in range(calls)]))
    torch.testing.assert_close(found[1].std(0), found[0].std(0), rtol=0.06, atol=0)
    assert ((found[1].mean(0) - found[0].mean(0)).abs() < 4 * found[0].std(0) * (2 / len(rows)) ** 0.5).all()


@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_dropout_is_unbiased_at_its_rate(rate):
    dropout, ones = kernels.Dropout(0), torch.ones(1001, 999)
    for dropped in (dropout(ones, rate), dropout(ones, rate, residual=ones) - 1):
        assert (dropped == 0).float().mean() == pytest.approx(rate, abs=0.002)
        assert dropped.mean() == pytest.approx(1, abs=0.003)
    assert not torch.equal(dropout(ones, rate), dropout(ones, rate))


@pytest.mark.slow
def test_holding_only_the_used_embedding_rows_trains_the_same_model():
    examples, models = random_examples(32), [without_dropout(tiny_model("bert")) for _ in range(2)]
    start = models[0].get_input_embeddings().weight.detach().clone()
    for classifier in (Classifier(models[0]), Packed(models[1], examples.tokens)):
        stepper = Stepper(classifier, examples, devices.new_accelerator("fp32", False), hyperparameters())
        classifier.begin_epoch(0)
        for rows in np.arange(32).reshape(4, 8):
            stepper.step(rows, 1e-3)
        classifier.finalize()
    stock, fast = (model.get_input_embeddings().weight.detach() for model in models)
    torch.testing.assert_close(fast, stock, atol=2e-5, rtol=0)
    torch.testing.assert_close(fast[150:], stock[150:], atol=1e-7, rtol=1e-6)
    assert not torch.equal(fast[150:], start[150:])  # unused rows decayed too


@pytest.mark.parametrize("family", ADAPTERS)
def test_bf16_stays_close_to_fp32(family):
    (tokens, _), classifier = random_examples(8), Packed(without_dropout(tiny_model(family)).train())
    with torch.autocast("cpu", torch.bfloat16):
        low = classifier.logits(tokens, np.arange(8))
    low.float().sum().backward()
    assert low.dtype == torch.bfloat16
    torch.testing.assert_close(low.float(), classifier.logits(tokens, np.arange(8)), atol=0.05, rtol=0)


def test_the_self_check_notices_a_wrong_step(monkeypatch):
    model, tokens = tiny_model("bert"), random_examples(8).tokens
    assert agrees_with_stock(model, tokens)
    monkeypatch.setattr(bert, "linear", lambda rows, *own: torch.cat([rows @ each.weight.T for each in own], 1))
    assert not agrees_with_stock(model, tokens)


def test_other_families_take_the_stock_path():
    tokens = random_examples(4).tokens
    classifier, _ = choose_step(tiny_model("mpnet"), "tuned", tokens, tokens)
    assert classifier.step == "stock"
    assert classifier.logits(tokens, np.arange(4)).shape == (4, 3)


def test_a_family_that_has_not_run_on_a_gpu_takes_the_stock_step_there():
    packed_there = {family for family in ADAPTERS if is_packable(tiny_model(family).config, on_gpu=True)}
    assert (
        packed_there
        == ADAPTERS.keys() - {"deberta-v2", "modernbert", "xlm-roberta"}
        == {"bert", "roberta", "distilbert", "electra"}
    )


@pytest.mark.parametrize(
    ("hardware", "width", "chosen"), [(True, 768, "bf16"), (True, 128, "fp32"), (False, 768, "fp32")]
)
def test_a_cpu_uses_bf16_only_where_it_is_faster(hardware, width, chosen, monkeypatch):
    monkeypatch.setattr(precision, "cpu_has_bf16", lambda: hardware)
    assert precision.choose_precision("auto", False, width) == chosen


@pytest.mark.parametrize("kind", [Classifier, Packed])
def test_a_batch_is_built_apart_from_the_model_that_runs_it(kind):
    tokens, rows = random_examples(12).tokens, np.array([7, 2, 9, 0])
    builder, other = kind(tiny_model("bert").train()), kind(tiny_model("bert", intermediate_size=16).eval())
    batch = builder.batch(tokens, rows)
    for _ in range(2):
        assert torch.equal(other.forward(batch), other.logits(tokens, rows))


@pytest.mark.parametrize("family", ADAPTERS)
def test_filler_changes_no_logit_and_no_gradient(family):
    tokens = random_examples(12).tokens
    rows = np.array([7, 0, 3, 11, 4])
    model = tiny_model(family, max_position_embeddings=62)  # The filler reaches beyond the last position.
    classifier = Packed(without_dropout(model).train(), tokens)
    assert classifier.adapter.fits_cuda_graphs
    found = []
    for shape in (None, Shape(5, 256, 64), Shape(5, 320, 64)):
        batch = classifier.batch(tokens, rows, shape)
        assert shape is None or (len(batch.ids), batch.into_groups.groups[0].width) == shape[1:]
        logits = classifier.forward(batch)
        trained = list(classifier.trained().values())
        found.append([logits, *torch.autograd.grad(logits.square().sum(), trained, materialize_grads=True)])
    torch.testing.assert_close(found[1], found[0], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(found[2], found[0], atol=1e-4, rtol=1e-4)


def test_a_model_that_would_read_filler_or_wait_for_the_gpu_gets_no_graph():
    scaled = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}
    rope = dict.fromkeys(("full_attention", "sliding_attention"), scaled)
    for model in (tiny_model("deberta-v2", conv_kernel_size=3), tiny_model("modernbert", rope_parameters=rope)):
        assert not Packed(model).adapter.fits_cuda_graphs


def test_every_batch_fills_its_shape_exactly_and_few_shapes_cover_all():
    draw = np.random.default_rng(0)
    for pairs, longest in ((1, 9), (2, 600), (16, 30), (16, 512), (64, 200)):
        for _ in range(200):
            lengths = -np.sort(-draw.integers(1, longest + 1, pairs))
            shape = Shape.around(lengths)
            filled = shape.fill(lengths)
            assert (len(filled), filled.sum(), filled[0]) == shape
            assert (lengths <= filled).all()
            assert filled.max() == shape.width
    typical = draw.lognormal(np.log(32), 0.45, (200, 16)).astype(int)
    assert len({Shape.around(lengths) for lengths in typical}) <= 8
