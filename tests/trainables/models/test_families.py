"""Loads and runs a small checkpoint of each family that users bring."""

import io

import numpy as np
import pytest
import sentencepiece
import torch
import transformers as hf
from kit import LABELS
from stand_ins import FAMILIES, checkpoint

from nlichain.trainables.data.labels import match_head
from nlichain.trainables.models.encoders import build_model, import_encoder, load_tokenizer, model_files
from nlichain.trainables.models.heads import relabel
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import tokenize
from nlichain.trainables.training.recipe import depths

TEXTS = [("no fever", "a fever"), ("the patient has had no fever since monday", "he is well"), ("he typed this", "ok")]


@pytest.fixture(scope="module", params=FAMILIES)
def imported(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return checkpoint(folder, request.param), folder, *import_encoder("tiny", folder, None, None, with_head=True)[1:]


@torch.no_grad()
def test_a_kept_head_gives_the_logits_of_the_checkpoint_in_any_batch(imported):
    original, folder, weights, vocabulary = imported
    tokenizer = hf.AutoTokenizer.from_pretrained(folder, split_special_tokens=True)
    alone = torch.cat([original(**tokenizer(*pair, return_tensors="pt")).logits for pair in TEXTS])
    classifier, tokens = Classifier(build_model(weights).eval()), tokenize(load_tokenizer(vocabulary), TEXTS, 64)
    for rows in ([0, 1], [2, 1, 0]):
        torch.testing.assert_close(classifier.logits(tokens, np.array(rows)), alone[rows], atol=1e-4, rtol=0)

    labels, rows = ("entailment", "not_entailment"), np.arange(2)
    relabel(classifier.model, match_head(LABELS, labels), labels, lambda: classifier.logits(tokens, rows))
    expected = torch.stack([alone[rows, 1], alone[rows][:, [0, 2]].logsumexp(1)], 1)
    stored = build_model(model_files(classifier.model.config, classifier.model.state_dict(), labels)).eval()
    torch.testing.assert_close(Classifier(stored).logits(tokens, rows), expected, atol=0.05, rtol=0)


def test_every_weight_but_the_head_is_loaded(imported):
    original, folder, *_ = imported
    encoder, weights, _ = import_encoder("tiny", folder, None, None)
    loaded = build_model(weights, LABELS, fresh_head=True).state_dict()
    fresh = {key for key, value in original.state_dict().items() if not torch.equal(value, loaded[key])}
    assert fresh == {key for key in loaded if key.startswith(FAMILIES[encoder.family][2])}
    assert encoder.version == (2 if encoder.family in ("deberta-v2", "modernbert", "xlnet") else 1)


def test_depths_follow_the_forward_pass(imported):
    model, called = build_model(imported[2]), []
    depth, layers = depths(model)
    for prefix, module in model.named_modules():
        own = [f"{prefix}.{name}" for name, _ in module.named_parameters(recurse=False)]
        module.register_forward_pre_hook(lambda *_, own=own: called.extend(name for name in own if name in depth))
    Classifier(model).logits(tokenize(load_tokenizer(imported[3]), TEXTS, 64), np.arange(2))
    order = [depth[name] for name in called if not ("decoder." in name and "embed" in name)]
    assert order == sorted(order)
    assert (layers, order[-1], set(depth.values())) == (2, 3, {0, 1, 2, 3})


def test_modernbert_keeps_its_pretrained_dense_layer_except_in_an_old_study(tmp_path):
    original = checkpoint(tmp_path, "modernbert", hf.AutoModelForMaskedLM)
    for version, kept in ((None, True), (1, False)):
        encoder, weights, _ = import_encoder("tiny", tmp_path, None, None, version=version)
        assert torch.equal(build_model(weights, LABELS).head.dense.weight, original.head.dense.weight) == kept
        assert encoder.head == ()


@pytest.mark.parametrize("version", [1, 2])
def test_xlnet_gets_segments_and_left_padding_except_in_an_old_study(tmp_path, version):
    checkpoint(tmp_path, "xlnet", hf.AutoModel)
    _, weights, vocabulary = import_encoder("tiny", tmp_path, None, None, version=version)
    model = build_model(weights, LABELS)
    batch = Classifier(model).batch(tokenize(load_tokenizer(vocabulary), TEXTS, 64), np.arange(2))
    assert ("token_type_ids" in batch, batch["attention_mask"][0, -1]) == (version == 2, version == 2)


def test_a_deberta_with_only_its_sentencepiece_model_loads(tmp_path):
    checkpoint(tmp_path, "deberta-v2", hf.AutoModel)
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false, "vocab_type": "spm"}')
    special = {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(text for pair in TEXTS for text in pair),
        model_writer=(written := io.BytesIO()),
        vocab_size=40,
        hard_vocab_limit=False,
        minloglevel=2,
        **{f"{name}_id": at for at, name in enumerate(special)},
        **{f"{name}_piece": piece for name, piece in special.items()},
    )
    (tmp_path / "spm.model").write_bytes(written.getvalue())
    tokens = tokenize(load_tokenizer(import_encoder("tiny", tmp_path, None, None)[2]), TEXTS[:1], 64)
    first, second = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue()).encode(list(TEXTS[0]))
    assert tokens.ids.tolist() == [1, *first, 2, *second, 2]
