"""A small checkpoint of each family that users bring, with its own kind of tokenizer."""

import io

import numpy as np
import pytest
import sentencepiece
import torch
import transformers as hf
from kit import LABELS
from tokenizers.pre_tokenizers import ByteLevel

from nlichain.trainables.data.labels import match_head
from nlichain.trainables.models.encoders import build_model, import_encoder, load_tokenizer, model_files
from nlichain.trainables.models.heads import relabel
from nlichain.trainables.models.stock import Classifier
from nlichain.trainables.models.tokens import tokenize
from nlichain.trainables.training.recipe import depths

TEXTS = [("no fever", "a fever"), ("the patient has had no fever since monday", "he is well"), ("he typed </s>", "ok")]
LETTERS = list("abcdefghijklmnopqrstuvwxyz")
WORD_PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{each}" for each in LETTERS)]
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def numbered(pieces):
    return {piece: at for at, piece in enumerate(pieces)}


def word_pieces(kind, *first):
    return lambda: kind(vocab=numbered([*first, *WORD_PIECES]))


def byte_pairs(kind, *special):
    return lambda: kind(vocab=numbered([*special, *sorted(ByteLevel.alphabet())]), merges=[])


def unigrams(kind, *special, **options):
    pieces = [(each, 0.0) for each in special] + [(each, -1.0) for each in ["▁", *LETTERS, *"</>"]]
    return lambda: kind(vocab=pieces, **options)


SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
DEBERTA = {"relative_attention": True, "position_buckets": 8, "norm_rel_ebd": "layer_norm", "pos_att_type": "p2c|c2p"}
DEBERTA |= SIZES | {"pooler_hidden_size": 16, "position_biased_input": False}
BART = {"d_model": 16} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 24}.items()
}
IDS = {"pad_token_id": 0, "bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
# The config, the tokenizer, and the modules that only a head has.
FAMILIES = {
    "bert": (SIZES, word_pieces(hf.BertTokenizer), "classifier"),
    "roberta": (SIZES | {"type_vocab_size": 1}, byte_pairs(hf.RobertaTokenizer, *SPECIAL), "classifier"),
    "xlm-roberta": (SIZES, unigrams(hf.XLMRobertaTokenizer, *SPECIAL), "classifier"),
    "distilbert": (
        {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24},
        word_pieces(hf.DistilBertTokenizer),
        ("pre_classifier", "classifier"),
    ),
    "electra": (SIZES | {"embedding_size": 8}, word_pieces(hf.BertTokenizer), "classifier"),
    "albert": (
        SIZES | {"embedding_size": 8, "num_hidden_groups": 2},
        unigrams(hf.AlbertTokenizer, "<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"),
        "classifier",
    ),
    "mpnet": (SIZES, word_pieces(hf.MPNetTokenizer, *SPECIAL), "classifier"),
    "deberta-v2": (DEBERTA, unigrams(hf.DebertaV2Tokenizer, *WORD_PIECES[:5]), "classifier"),
    "modernbert": (SIZES | IDS | {"classifier_pooling": "mean"}, word_pieces(hf.DistilBertTokenizer), "classifier"),
    "xlnet": (
        {"d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 24},
        unigrams(hf.XLNetTokenizer, "<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"),
        "logits_proj",
    ),
    "bart": (BART, byte_pairs(hf.RobertaTokenizer, *SPECIAL), "classification_head"),
    "t5": (  # its tokenizer reads a typed "</s>" as the end token
        {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0},
        unigrams(hf.T5Tokenizer, "<pad>", "</s>", "<unk>", extra_ids=0),
        "classification_head",
    ),
    "gpt2": ({"n_embd": 16, "n_layer": 2, "n_head": 2}, byte_pairs(hf.GPT2Tokenizer, "<|endoftext|>"), "score"),
    "llama": (SIZES, byte_pairs(hf.GPT2Tokenizer, "<|endoftext|>"), "score"),
}


def checkpoint(folder, family, kind=hf.AutoModelForSequenceClassification):
    sizes, tokenizer, _ = FAMILIES[family]
    config = hf.AutoConfig.for_model(family, vocab_size=300, id2label=dict(enumerate(LABELS)), **sizes)
    torch.manual_seed(0)
    model = kind.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return model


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
