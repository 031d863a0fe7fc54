"""Test the optimizer, and what each of the recipe's settings does to a step."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from kit import hyperparameters, random_examples, tiny_model, without_dropout

from nlichain.trainables.models.packed.classifier import Packed
from nlichain.trainables.models.step import choose_step
from nlichain.trainables.training.devices import new_accelerator
from nlichain.trainables.training.loop import schedule
from nlichain.trainables.training.recipe import freeze, set_dropout
from nlichain.trainables.training.stepper import ClippingAdamW, Stepper

EXAMPLES, ROWS = random_examples(16), np.arange(16)


def stepped(step, examples=EXAMPLES, **settings):
    """The loss of one step at the rate 0.01, and the most that it moves each tensor."""
    model, chosen = without_dropout(tiny_model("bert")), hyperparameters(**settings)
    before = {name: tensor.clone() for name, tensor in model.named_parameters()}
    freeze(model, chosen.frozen_layers)
    classifier, _ = choose_step(model, step, examples.tokens, examples.tokens)
    classifier.begin_epoch(0)
    loss = Stepper(classifier, examples, new_accelerator("fp32", False), chosen).step(ROWS, 0.01).item()
    classifier.finalize()
    return loss, {name: (tensor - before[name]).detach() for name, tensor in model.named_parameters()}


NAMES = ["bert.embeddings.word_embeddings", *(f"bert.encoder.layer.{at}.output.dense" for at in range(3)), "classifier"]


@pytest.mark.parametrize("step", ["tuned", "stock"])
@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({"layer_decay": 0.5}, [1 / 16, 1 / 8, 1 / 4, 1 / 2, 1]),
        ({"frozen_layers": 2}, [0, 0, 0, 1, 1]),
        ({"frozen_layers": 9}, [0, 0, 0, 0, 1]),
    ],
)
def test_each_layer_gets_its_share_of_the_rate(step, settings, shares):
    _, moved = stepped(step, weight_decay=0, **settings)  # Adam's first step is the rate itself
    assert [moved[f"{name}.weight"].abs().max().item() / 0.01 for name in NAMES] == pytest.approx(shares, rel=0.01)


@pytest.mark.parametrize("step", ["tuned", "stock"])
def test_weight_decay_reaches_unused_words_at_their_layers_rate(step):
    _, moved = stepped(step, weight_decay=0.8, layer_decay=0.5)
    unused = tiny_model("bert").get_input_embeddings().weight[150].detach()
    torch.testing.assert_close(moved[f"{NAMES[0]}.weight"][150], -0.01 * 0.8 / 16 * unused, atol=1e-7, rtol=1e-2)


def test_balanced_classes_weigh_the_same():
    examples = EXAMPLES._replace(gold=np.array([0] * 14 + [1] * 2))
    classifier, _ = choose_step(without_dropout(tiny_model("bert")), "stock", examples.tokens, None)
    losses = F.cross_entropy(
        classifier.logits(examples.tokens, ROWS), torch.from_numpy(examples.gold), reduction="none"
    )
    expected = (losses[:14].mean() + losses[14:].mean()).item() / 2
    assert stepped("stock", examples, class_weights="balanced")[0] / 16 == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("step", ["tuned", "stock"])
def test_without_dropout_a_training_pass_is_the_same_each_time(step):
    for rate, same in ((None, False), (0.0, True)):
        set_dropout(model := tiny_model("bert"), rate)
        classifier, _ = choose_step(model.train(), step, EXAMPLES.tokens, None)
        assert torch.equal(*(classifier.logits(EXAMPLES.tokens, ROWS) for _ in range(2))) == same


def test_annealing_holds_the_rate_and_ends_near_zero():
    rates = [schedule(step, 20, 5, "anneal") for step in range(100)]
    assert rates[9:70] == [1] * 61
    assert rates[70:] == sorted(set(rates[70:]), reverse=True)
    assert 0 < rates[-1] < 0.04


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_steps_and_keeps_its_state_as_clipping_and_torchs_adamw_do(dtype):
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(*shape)) for shape in ((4, 3), (9, 7), (5,), (2,))]
    theirs = [torch.nn.Parameter(each.detach().clone()) for each in ours]
    ours[0].grad_dtype = ours[1].grad_dtype = dtype
    own, stock = ClippingAdamW([{"params": ours}], 1.0), torch.optim.AdamW(theirs, fused=True)
    for size in (0.01, 30, 0.05, 2):  # below the limit and above
        for mine, other in zip(ours[:-1], theirs, strict=False):  # the last gets no gradient
            mine.grad = (size * torch.randn_like(mine)).to(mine.grad_dtype)
            other.grad = mine.grad.float().clone()
        torch.nn.utils.clip_grad_norm_(theirs, 1.0)
        own.step()
        stock.step()
    close = {"atol": 1e-6, "rtol": 1e-5} if dtype == torch.float32 else {"atol": 1e-3, "rtol": 1e-2}  # a rounded norm
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    torch.testing.assert_close(own.state_dict()["state"], stock.state_dict()["state"], **close)


def test_a_batch_that_is_split_sums_its_gradients_in_fp32(monkeypatch):
    examples, seen = random_examples(8), []
    classifier = Packed(without_dropout(tiny_model("bert")).train(), examples.tokens)
    stepper = Stepper(classifier, examples, new_accelerator("bf16", False), hyperparameters())
    weight, forward = classifier.model.classifier.weight, classifier.logits
    weight.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor.grad.dtype))
    stepper.step(np.arange(8), 1e-3)

    def tight(tokens, rows):
        if len(rows) > 4:
            raise MemoryError
        return forward(tokens, rows)

    monkeypatch.setattr(classifier, "logits", tight)
    stepper.step(np.arange(8), 1e-3)
    assert seen == [torch.bfloat16, torch.float32, torch.float32]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.05)])
def test_a_cpu_trains_on_a_long_batch_in_equal_parts_with_the_same_gradient(monkeypatch, precision, tolerance):
    def passes_and_gradient(tokens_per_pass):
        monkeypatch.setattr("nlichain.trainables.models.tokens.CPU_TOKENS_PER_PASS", tokens_per_pass)
        classifier, passes = Packed(without_dropout(tiny_model("bert")).train(), EXAMPLES.tokens), []
        stepper = Stepper(classifier, EXAMPLES, new_accelerator(precision, False), hyperparameters(batch_size=16))
        forward = classifier.logits
        monkeypatch.setattr(
            classifier, "logits", lambda tokens, rows: passes.append(len(rows)) or forward(tokens, rows)
        )
        monkeypatch.setattr(stepper, "_update", lambda: None)
        stepper.step(ROWS, 1e-3)
        gradients = [tensor.grad.flatten() for tensor in stepper.tensors if tensor.grad is not None]
        return passes, torch.cat(gradients), classifier

    n_tokens = len(EXAMPLES.tokens.ids)
    whole_passes, whole, _ = passes_and_gradient(n_tokens)
    passes, summed, classifier = passes_and_gradient(n_tokens // 3)
    assert (whole_passes, passes) == ([16], [6, 6, 4])
    assert classifier.model.classifier.weight.grad.dtype == torch.float32
    assert (summed - whole).norm() < tolerance * whole.norm()
