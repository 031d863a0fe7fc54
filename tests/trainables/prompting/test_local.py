import pytest
import torch
import transformers as hf
from pretend_gpu import needs_gpu

from nlichain import RunError
from nlichain.trainables.prompting.local import Local
from nlichain.trainables.prompting.replies import Request

CONFIGS = {
    "causal": (
        hf.GPT2LMHeadModel,
        hf.GPT2Config(
            vocab_size=130, n_embd=16, n_layer=1, n_head=2, n_positions=40, initializer_range=1.0, eos_token_id=3
        ),
    ),
    "seq2seq": (
        hf.T5ForConditionalGeneration,
        hf.T5Config(
            vocab_size=130,
            d_model=16,
            d_kv=8,
            d_ff=16,
            num_layers=1,
            num_heads=2,
            decoder_start_token_id=0,
            n_positions=40,
        ),
    ),
}


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_batch_replies_as_single_prompts_do_and_a_long_prompt_is_never_cut(kind, tmp_path, encoder):
    torch.manual_seed(0)
    CONFIGS[kind][0](CONFIGS[kind][1]).save_pretrained(tmp_path)
    hf.AutoTokenizer.from_pretrained(encoder).save_pretrained(tmp_path)
    model = Local("tiny", str(tmp_path), 8, None)
    requests = [Request(prompt, 5, 0, (), 0) for prompt in ("the patient", "there is no fever on day 3", "fever " * 50)]
    together, alone = model.generate(requests), [model.generate([request])[0] for request in requests]
    assert [reply.text for reply in together] == [reply.text for reply in alone]
    assert [reply.prompt_tokens for reply in together] == [4, 9, 0]
    assert 0 < together[0].completion_tokens <= 5
    assert "window of 40 tokens" in together[2].fault


@pytest.fixture
def reply(tmp_path, encoder):
    """Returns a function that asks a new local model, which has these options, for one reply."""
    torch.manual_seed(0)
    hf.GPT2LMHeadModel(CONFIGS["causal"][1]).save_pretrained(tmp_path)
    hf.AutoTokenizer.from_pretrained(encoder).save_pretrained(tmp_path)
    request = Request("the patient", 5, 0, (), 0)
    return lambda **options: Local("tiny", str(tmp_path), 8, None, **options).generate([request])[0].text


def test_a_reply_leaves_the_programs_random_state_alone(reply):
    before = torch.get_rng_state()
    reply()
    assert torch.equal(torch.get_rng_state(), before)


def test_a_gpu_without_kernels_is_passed_over_and_a_chosen_one_is_used(reply, card):
    card.capabilities = [(7, 0), (9, 0)]
    with pytest.warns(UserWarning, match="runs on the CPU.*no kernels"):
        assert reply() == reply(device="cpu") == reply(device="cuda:1")
    assert card.moves == ["cuda:1"]


def test_a_full_gpu_is_not_blamed_on_the_model(reply, card, monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")

    card.free = 1000
    with pytest.raises(RunError, match=r"while loading.*0.0 of 80.0 GiB are free.*--device cpu"):
        reply()
    card.free = card.total
    monkeypatch.setattr(hf.GPT2LMHeadModel, "generate", fail)
    with pytest.raises(RunError, match=r"while generating.*GiB are free.*`batch_size`"):
        reply()


@pytest.mark.gpu
@needs_gpu
def test_a_real_gpu_replies_as_the_cpu_does(reply):
    assert reply() == reply(device="cuda:0") == reply(device="cpu")
