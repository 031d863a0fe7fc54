import json

import pytest
import torch
import transformers as hf

from nlichain.trainables import InputError
from nlichain.trainables.models.encoders import build_model, import_encoder, load_tokenizer
from nlichain.trainables.models.tokens import tokenize

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def old_checkpoint(folder, words, config_name="config.json", **options):
    """As BioBERT and its like were saved: no model_type, no tokenizer settings, a pickle, gamma and beta."""
    sizes = {"vocab_size": 5 + len(words), "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 16, "max_position_embeddings": 512}
    model = options.get("kind", hf.BertForPreTraining)(hf.BertConfig(**sizes, num_labels=3))
    torch.nn.init.normal_(model.bert.embeddings.LayerNorm.weight)
    renamed = {
        k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v
        for k, v in model.state_dict().items()
    }
    torch.save(
        {key: value.to(options.get("dtype", torch.float32)) for key, value in renamed.items()},
        folder / "pytorch_model.bin",
    )
    (folder / config_name).write_text(json.dumps(sizes))
    (folder / "vocab.txt").write_text("\n".join(SPECIAL + words) + "\n")
    return model


@pytest.mark.parametrize("config_name", ["config.json", "bert_config.json"])
@pytest.mark.parametrize(
    ("words", "lowercase", "pieces"),
    [
        (["The", "the", "Patient", "patient"], None, ["The", "Patient"]),
        (["the", "patient"], None, ["the", "patient"]),
        (["The", "the", "Patient", "patient"], True, ["the", "patient"]),
    ],
)
def test_an_old_checkpoint_loads_with_its_weights_and_its_casing(tmp_path, config_name, words, lowercase, pieces):
    original = old_checkpoint(tmp_path, words, config_name)
    encoder, weights, vocabulary = import_encoder("old", tmp_path, None, lowercase)
    assert load_tokenizer(vocabulary).tokenize("The Patient") == pieces
    assert (encoder.family, encoder.tunable, encoder.lowercase) == ("bert", True, pieces[0] == "the")
    loaded = build_model(weights, ("a", "b")).bert.state_dict()
    assert all(torch.equal(value, loaded[key]) for key, value in original.bert.state_dict().items())


def test_half_precision_weights_load_as_fp32_and_an_old_head_is_dropped(tmp_path):
    original = old_checkpoint(tmp_path, ["a", "b"], kind=hf.BertForSequenceClassification, dtype=torch.float16)
    model = build_model(import_encoder("old", tmp_path, None, None)[1], ("a", "b", "c"))
    assert model.dtype == torch.float32
    assert not torch.allclose(model.classifier.weight, original.classifier.weight, atol=1e-3)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "pytorch_model.bin").write_bytes(b"junk"), "cannot be loaded"),
        (lambda folder: torch.save({"other": torch.ones(1)}, folder / "pytorch_model.bin"), "weights are missing"),
        (
            lambda f: [(f / "vocab.txt").unlink(), hf.BertConfig.from_json_file(f / "config.json").save_pretrained(f)],
            "vocab",
        ),
    ],
)
def test_a_broken_checkpoint_is_refused(tmp_path, spoil, cause):
    old_checkpoint(tmp_path, ["a", "b"])
    spoil(tmp_path)
    with pytest.raises(InputError, match=cause):
        import_encoder("old", tmp_path, None, None)


def test_both_sides_of_a_long_pair_keep_tokens_and_the_cut_is_counted(tmp_path):
    old_checkpoint(tmp_path, ["a", "b"])
    tokenizer = load_tokenizer(import_encoder("old", tmp_path, None, None)[2])
    tokens = tokenize(tokenizer, [("a " * 2000, "b " * 300), ("a " * 200, "b " * 53), ("a [SEP]", "b")], 256)
    first = tokens.ids[:256].tolist()
    assert (tokens.lengths[:2].tolist(), tokens.cut) == ([256, 256], 1)
    assert min(first.count(5), first.count(6)) > 120
    assert tokens.ids[512:].tolist().count(3) == 2  # the "[SEP]" that the user typed is text
