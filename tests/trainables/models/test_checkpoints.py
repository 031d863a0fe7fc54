"""Checkpoints that Transformers alone would read wrongly, or refuse without naming the cause."""

import json
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers as hf
from kit import LABELS
from stand_ins import FAMILIES, LETTERS, SIZES, WORD_PIECES, checkpoint, numbered
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from nlichain.ensembling.serving.export import Bundle, EnsembleConfig, Member, read_export, write_export
from nlichain.ensembling.serving.predictor import Predictor
from nlichain.ensembling.serving.single import single_model
from nlichain.trainables import InputError
from nlichain.trainables.data.preprocessing import Preprocessing
from nlichain.trainables.models.encoders import build_model, import_encoder, load_tokenizer, model_files
from nlichain.trainables.models.head_order import compare_orders
from nlichain.trainables.models.hub import encoder_key
from nlichain.trainables.models.tokens import high_unknown_share, tokenize
from nlichain.trainables.prompting.local import Local
from nlichain.trainables.prompting.replies import Request

CASED = [*WORD_PIECES, "The", "the", "Patient", "patient"]
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a2146\nsize 435779157\n"
PAIRS = [("The [E1] fever [/E1] is <s> [SEP] </s> gone", "no Fever"), ("a", "he typed <|endoftext|> and [CLS] here")]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def bert(folder, vocabulary=None, **settings):
    """A BERT with `vocab.txt` and these tokenizer settings, or with no tokenizer."""
    torch.manual_seed(0)
    hf.BertModel(hf.BertConfig(vocab_size=300, **SIZES)).save_pretrained(folder)
    if vocabulary:
        (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n", encoding="utf-8")
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def tokenizer_json(folder, vocabulary, **normalizer):
    made = Tokenizer(models.WordPiece(numbered(vocabulary), unk_token="[UNK]"))
    made.normalizer = normalizers.BertNormalizer(**normalizer)
    made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    made.add_special_tokens(vocabulary[:5])
    made.save(str(folder / "tokenizer.json"))


def read(folder, premise, hypothesis="a", lowercase=None, **options):
    """Return the encoder's record, and the tokens that training gets for one pair."""
    encoder, _, files = import_encoder("tiny", folder, None, lowercase, **options)
    tokenizer = load_tokenizer(files)
    return encoder, tokenizer.convert_ids_to_tokens(tokenize(tokenizer, [(premise, hypothesis)], 200).ids.tolist())


def require_one_reading(folder, **options):
    """Assert that training, `predict` and a plain pipeline on the single export read `PAIRS` in the same way."""
    _, weights, tokenizer_files = import_encoder("tiny", folder, None, None, **options)
    model = build_model(weights, LABELS)
    files = tokenizer_files | model_files(model.config, model.state_dict(), LABELS)
    members = {"t000": Member("trial", Preprocessing(max_length=64), ("m",))}
    config = EnsembleConfig(list(LABELS), list(LABELS), "sum", ["t000"], 1.0, members, {}, {})
    bundle = Bundle(config, lambda _: files)
    write_export(single_model(bundle, "t000", 1.0, []), "", folder / "single")
    classify = hf.pipeline("text-classification", str(folder / "single"), truncation=True)
    trained_on = tokenize(load_tokenizer(tokenizer_files), PAIRS, 64).ids.tolist()
    assert [id_ for pair in PAIRS for id_ in classify.tokenizer(*pair, truncation=True).input_ids] == trained_on
    expected = Predictor(bundle).probabilities(PAIRS)
    np.testing.assert_allclose(Predictor(read_export(folder / "single")).probabilities(PAIRS), expected, atol=1e-5)
    for batch_size in (1, 2):
        rows = classify([{"text": a, "text_pair": b} for a, b in PAIRS], top_k=None, batch_size=batch_size)
        found = [[each["score"] for each in sorted(row, key=lambda each: each["label"])] for row in rows]
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("layout", ["vocab.txt", "tokenizer.json", "generic class"])
def test_an_uncased_vocabulary_is_lower_cased_whatever_its_settings_say(tmp_path, layout):
    vocabulary = [*WORD_PIECES, "the", "patient", "<S>"]
    generic = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]", "unk_token": "[UNK]"}
    bert(tmp_path, vocabulary, do_lower_case=False, **(generic if layout == "generic class" else {}))
    if layout != "vocab.txt":
        (tmp_path / "vocab.txt").unlink()
        tokenizer_json(tmp_path, vocabulary, lowercase=False)
    encoder, tokens = read(tmp_path, "The Patient")
    assert ("the patient" in " ".join(tokens), encoder.lowercase, encoder.corrections[0]) == (True, True, "lowercase")
    for as_before in ({"lowercase": False}, {"corrections": ()}):
        old, tokens = read(tmp_path, "The Patient", **as_before)
        assert (tokens.count("[UNK]"), old.key != encoder.key) == (2, True)
    require_one_reading(tmp_path)


def test_lower_casing_keeps_the_accents_that_the_vocabulary_has(tmp_path):
    assert read(bert(tmp_path, [*WORD_PIECES, "café"], do_lower_case=False), "Café")[1][1] == "café"


def test_a_cased_vocabulary_with_few_capitals_keeps_its_case(tmp_path):
    vocabulary = [*WORD_PIECES, "The", *(first + second for first in LETTERS[:9] for second in LETTERS)]
    encoder, tokens = read(bert(tmp_path, vocabulary, do_lower_case=False), "The")
    assert (tokens[1], encoder.corrections) == ("The", ())


@pytest.mark.parametrize("settings", [None, {"model_max_length": 64}, {"tokenizer_class": "BertTokenizer"}])
@pytest.mark.parametrize(
    ("normalizer", "pieces", "corrections"),
    [
        ({"lowercase": False}, ["The", "café"], ("tokenizer.json",)),
        ({"lowercase": True, "strip_accents": False}, ["the", "café"], ("tokenizer.json",)),
        ({"lowercase": True}, ["the", "cafe"], ()),
    ],
)
def test_tokenizer_json_alone_is_followed(tmp_path, settings, normalizer, pieces, corrections):
    tokenizer_json(bert(tmp_path), [*CASED, "café", "cafe"], **normalizer)
    if settings:
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    encoder, tokens = read(tmp_path, "The café")
    assert (tokens, encoder.corrections) == (["[CLS]", *pieces, "[SEP]", "a", "[SEP]"], corrections)
    assert encoder.lowercase == normalizer["lowercase"]
    if not settings:
        require_one_reading(tmp_path)


@pytest.mark.parametrize("family", [*FAMILIES, "qwen2"])
def test_markers_stay_whole_and_typed_control_tokens_stay_text(tmp_path, family, monkeypatch):
    monkeypatch.setitem(FAMILIES, "qwen2", (SIZES | {"num_key_value_heads": 2}, *FAMILIES["llama"][1:]))
    checkpoint(tmp_path, family)
    tokenizer = hf.AutoTokenizer.from_pretrained(tmp_path)
    tokenizer.add_special_tokens({"extra_special_tokens": ["[E1]"]})
    tokenizer.add_tokens(["[/E1]"])
    tokenizer.save_pretrained(tmp_path)
    controls = set(tokenizer.special_tokens_map.values()) - {tokenizer.unk_token} or {tokenizer.eos_token}
    encoder, plain = read(tmp_path, "a")
    _, tokens = read(tmp_path, f"a [E1]b[/E1] {' '.join(controls)} c{'c'.join(controls)}")
    markers = [token.upper().lstrip("▁") for token in tokens if "1" in token]  # `add_tokens` normalises a marker too.
    assert (markers, "[E1]" in encoder.retokenized) == (["[E1]", "[/E1]"], True)
    assert [token for token in tokens if token in controls] == [token for token in plain if token in controls]
    require_one_reading(tmp_path)


@pytest.mark.parametrize("setting", ["additional_special_tokens", "never_split"])
def test_a_marker_in_the_vocabulary_stays_whole_and_changes_no_key(tmp_path, setting):
    encoder, tokens = read(bert(tmp_path, [*WORD_PIECES, "[unused1]"], **{setting: ["[unused1]"]}), "[unused1] a")
    assert (tokens[1], encoder.key) == ("[unused1]", encoder_key(tmp_path, True, 1))


def test_a_tokenizer_written_in_python_keeps_its_markers(tmp_path):
    tokenizer = hf.BertJapaneseTokenizer(str(bert(tmp_path, CASED) / "vocab.txt"), word_tokenizer_type="basic")
    tokenizer.add_special_tokens({"extra_special_tokens": ["[E1]"]})
    tokenizer.save_pretrained(tmp_path)
    assert read(tmp_path, "[E1] a")[1][1] == "[E1]"
    require_one_reading(tmp_path)


@pytest.mark.parametrize(
    ("family", "changes"), [("bert", {"type_vocab_size": 1}), ("roberta", {}), ("distilbert", {}), ("gpt2", {})]
)
def test_a_model_without_segments_gets_none_from_a_bert_tokenizer(tmp_path, family, changes):
    config = hf.AutoConfig.for_model(family, vocab_size=300, initializer_range=0.5, **FAMILIES[family][0] | changes)
    config.pad_token_id = 0
    hf.AutoModel.from_config(config).save_pretrained(tmp_path)
    hf.BertTokenizer(vocab=numbered(WORD_PIECES)).save_pretrained(tmp_path)
    assert read(tmp_path, "a")[0].key == encoder_key(tmp_path, True, 1)
    require_one_reading(tmp_path)


def test_a_decoder_gets_a_boundary_unless_its_head_was_trained_without_one(tmp_path):
    checkpoint(tmp_path, "gpt2")
    encoder, tokens = read(tmp_path, "ab", "c")
    assert (tokens, encoder.corrections, encoder.head) == (["a", "b", "<|endoftext|>", "c"], ("boundary",), ())
    assert encoder.key != encoder_key(tmp_path, False, 1) == read(tmp_path, "a", corrections=())[0].key
    encoder, tokens = read(tmp_path, "ab", "c", with_head=True)
    assert (tokens, encoder.marks_boundary, encoder.head) == (["a", "b", "c"], False, LABELS)
    tokenizer = load_tokenizer(import_encoder("tiny", tmp_path, None, None)[2])
    assert high_unknown_share(tokenizer, tokenize(tokenizer, [("a", "b")] * 20, 64)) is None


@pytest.mark.parametrize(
    ("label2id", "trusted"),
    [
        ({"contradiction": 0, "entailment": 1, "neutral": 2}, True),
        ({"LABEL_0": 0, "LABEL_1": 1, "LABEL_2": 2}, True),
        ({"contradiction": 2, "entailment": 0, "neutral": 1}, False),
        ({"REFUTES": "1", "SUPPORTS": "0", "NEI": "2"}, False),
    ],
)
def test_a_head_whose_label2id_contradicts_id2label_is_not_trusted(tmp_path, label2id, trusted):
    checkpoint(tmp_path, "bert")
    edit(tmp_path / "config.json", label2id=label2id)
    encoder, _ = read(tmp_path, "a", with_head=True)
    assert (encoder.head, "label2id" in encoder.head_doubt) == (LABELS if trusted else (), not trusted)


def test_the_texts_that_examine_a_tokenizer_cause_no_warning_about_length(tmp_path, monkeypatch):
    tokenizer_json(bert(tmp_path, CASED, model_max_length=4), CASED, lowercase=False)
    logged = []
    monkeypatch.setattr(hf.tokenization_utils_base.logger, "warning", logged.append)
    import_encoder("tiny", tmp_path, None, None)
    assert logged == []


def simulated_head(draw, n_pairs, skill, shares=(1 / 3,) * 3, bias=0):
    gold = draw.choice(3, n_pairs, p=shares)
    scores = np.exp(draw.normal(size=(n_pairs, 3)) + skill * np.eye(3)[gold] + [0, 0, bias])
    return scores / scores.sum(1, keepdims=True), gold


@pytest.mark.parametrize("n_pairs", [6, 15, 36, 96, 256])
def test_neither_chance_nor_a_weak_head_passes_for_another_order(n_pairs):
    draw = np.random.default_rng(0)
    heads = [{"skill": 0}, {"skill": 0.4}, {"skill": 0.4, "bias": 3, "shares": (0.9, 0.05, 0.05)}]
    assert not any(
        compare_orders(*simulated_head(draw, n_pairs, **head), (0, 1, 2))[3] for head in heads for _ in range(150)
    )


@pytest.mark.parametrize("order", [[0, 2, 1], [1, 0, 2], [2, 1, 0], [1, 2, 0], [2, 0, 1]])
def test_a_good_head_in_another_order_is_found(order):
    probabilities, gold = simulated_head(np.random.default_rng(0), 96, skill=2)
    assert compare_orders(probabilities[:, order], gold, (0, 1, 2))[::3] == (order, True)
    two_way = (0, 1, 1)  # Only the first output has a label of its own.
    assert compare_orders(probabilities[:, order], np.minimum(gold, 1), two_way)[3] == (order[0] != 0)


@pytest.mark.parametrize("match", [(0, 1, 1), (0, None, 1)])
def test_a_correct_head_that_calls_entailed_pairs_neutral_is_trusted(match):
    gold = np.arange(96) % 2  # entailed and contradicted pairs in turn
    scores = np.exp(np.random.default_rng(0).normal(size=(96, 3)) + np.array([[-3, 4, 0], [-8, 0, 4]])[gold])
    _, stated, best, is_clear = compare_orders(scores / scores.sum(1, keepdims=True), gold, match)
    assert (stated < 0.6, best > 0.9, is_clear) == (True, True, False)


def rename_weights(folder, rename):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    renamed = {rename(key): value.clone() for key, value in weights.items()}
    safetensors.torch.save_file(renamed, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize("kind", [hf.AutoModel, hf.AutoModelForSequenceClassification])
@pytest.mark.parametrize(
    "rename",
    ["_orig_mod.{}".format, "module._orig_mod.{}".format, lambda key: key.replace("encoder.", "encoder._orig_mod.")],
)
def test_weights_that_were_saved_through_a_wrapper_load(tmp_path, kind, rename):
    checkpoint(tmp_path, "bert", kind)
    plain, weights, _ = import_encoder("tiny", tmp_path, None, None, with_head=True)
    rename_weights(tmp_path, rename)
    wrapped, loaded, _ = import_encoder("tiny", tmp_path, None, None, with_head=True)
    assert (loaded, replace(wrapped, key=plain.key, seed_name=plain.key)) == (weights, plain)


def move_into(folder, *subfolders):
    files = list(folder.iterdir())
    for name in subfolders:
        (folder / name).mkdir(parents=True)
        for file in files:
            shutil.copy(file, folder / name)
    for file in files:
        file.unlink()


def sentence_transformers(folder, downloaded=True):
    move_into(folder, *["0_Transformer"] * downloaded)
    (folder / "config.json").write_text('{"__version__": "1.0.2"}')
    (folder / "modules.json").write_text('[{"idx": 0, "name": "0", "path": "0_Transformer"}]')


def trainer_output(folder):
    move_into(folder, "checkpoint-500", "checkpoint-1000", "checkpoint-1500")
    (folder / "checkpoint-1500/trainer_state.json").write_text('{"best_model_checkpoint": "out/checkpoint-1000"}')


def adapter(folder, alone=False):
    if alone:
        move_into(folder)
    (folder / "adapter_config.json").write_text('{"base_model_name_or_path": "some/base", "task_type": "SEQ_CLS"}')
    head = {"base_model.model.classifier.weight": torch.ones(3, 16)}
    safetensors.torch.save_file(head, folder / "adapter_model.safetensors")


def pickled_adapter(folder):
    adapter(folder, alone=True)
    torch.save(safetensors.torch.load_file(folder / "adapter_model.safetensors"), folder / "adapter_model.bin")
    (folder / "adapter_model.safetensors").unlink()


def custom(file, auto_map, **changes):
    return lambda folder: edit(folder / file, auto_map=auto_map, **changes)


REFUSALS = {
    "adapter beside weights": (adapter, "PEFT adapter(?s:.*)merge_and_unload"),
    "adapter alone": (lambda folder: adapter(folder, alone=True), '"some/base", num_labels=3.*merge_and_unload'),
    "adapter alone, as .bin": (pickled_adapter, '"some/base", num_labels=3.*merge_and_unload'),
    "adapter in the weights": (
        lambda folder: rename_weights(folder, lambda key: key.replace("ln_f.", "ln_f.lora_A.")),
        "include an adapter's",
    ),
    "sentence-transformers": (sentence_transformers, "Give the subfolder instead, such as .*/0_Transformer"),
    "sentence-transformers on the hub": (lambda folder: sentence_transformers(folder, False), "0_Transformer"),
    "trainer": (trainer_output, r"\(checkpoint-500, checkpoint-1000, checkpoint-1500\).* such as .*/checkpoint-1000"),
    "pointer to weights": (lambda folder: (folder / "model.safetensors").write_text(POINTER), "git lfs pull"),
    "pointer to tokenizer": (lambda folder: (folder / "tokenizer.json").write_text(POINTER), "of tokenizer.json"),
    "other prefix": (lambda folder: rename_weights(folder, "net.{}".format), "unknown names, such as net"),
    "custom config": (custom("config.json", {"AutoConfig": "own.OwnConfig"}, model_type="own"), "custom code"),
    "custom config, common name": (
        custom("config.json", {"AutoConfig": "own.BertConfig"}, model_type="own"),
        "custom code",
    ),
    "custom model": (custom("config.json", {"AutoModel": "org/repo--own.OwnModel"}), "custom code"),
    "custom tokenizer": (custom("tokenizer_config.json", {"AutoTokenizer": ["own.OwnTokenizer", None]}), "custom code"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_names_its_cause_and_asks_nothing(tmp_path, capsys, case):
    checkpoint(tmp_path, "gpt2", hf.AutoModelForCausalLM)
    spoil, cause = REFUSALS[case]
    spoil(tmp_path)
    with pytest.raises(InputError, match=cause):
        import_encoder("tiny", tmp_path, None, None)
    with pytest.raises(InputError, match=cause):
        Local("tiny", str(tmp_path), 1, None).generate([Request("a", 1, 0, (), 0)])
    assert capsys.readouterr().out == ""


def test_the_command_that_merges_an_adapter_is_valid_python_in_any_folder(tmp_path):
    adapter(bert(tmp_path / "Ann's model"))
    with pytest.raises(InputError) as refusal:
        import_encoder("tiny", tmp_path / "Ann's model", None, None)
    compile(shlex.split(str(refusal.value).splitlines()[-1])[2], "command", "exec")


def test_a_pointer_is_never_read_as_a_vocabulary(tmp_path):
    (bert(tmp_path, CASED) / "vocab.txt").write_text(POINTER)
    with pytest.raises(InputError, match=r"LFS pointer in place of vocab\.txt"):
        import_encoder("tiny", tmp_path, None, None)


def test_an_unused_pointer_and_code_that_transformers_has_adopted_are_no_obstacle(tmp_path):
    (bert(tmp_path, CASED) / "pytorch_model.bin").write_text(POINTER)
    edit(tmp_path / "config.json", auto_map={"AutoModel": "modeling_bert.BertModel"})
    require_one_reading(tmp_path)
