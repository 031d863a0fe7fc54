import numpy as np
import pytest
import torch
from kit import hyperparameters, random_examples, tiny_model, without_dropout

from nlichain.trainables.models.packed.classifier import Packed
from nlichain.trainables.training.devices import new_accelerator
from nlichain.trainables.training.optimizer import ClippingAdamW
from nlichain.trainables.training.stepper import Stepper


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
