"""A small checkpoint of each family that users bring, with its own kind of tokenizer."""

import torch
import transformers as hf
from kit import LABELS
from tokenizers.pre_tokenizers import ByteLevel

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
    "t5": (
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
