import random

import pytest
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from nlichain.trainables.models import tokens

SPECIAL, LETTERS = ["[UNK]", "[CLS]", "[SEP]"], [*"abc患者"]
PIECES = ["a ", "ab ", "abc", "患者", " " * 20, "\n", "[SEP]"]


def numbered(pieces):
    return {piece: at for at, piece in enumerate([*SPECIAL, *pieces])}


def tokenizer_of(kind, cut_from):
    if kind == "python":
        return transformers.ByT5Tokenizer(truncation_side=cut_from)
    if kind == "wordpiece":
        made = Tokenizer(models.WordPiece(numbered([*LETTERS, *(f"##{each}" for each in LETTERS)])))
        made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        made.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    elif kind == "unigram":
        made = Tokenizer(models.Unigram([(piece, -1.0) for piece in numbered([*LETTERS, "▁", "▁ab"])], 0))
        made.pre_tokenizer = pre_tokenizers.Metaspace()
        made.post_processor = processors.TemplateProcessing(
            pair="$A [SEP] $B:1 [SEP]:1 [CLS]:2", single="$A", special_tokens=[("[CLS]", 1), ("[SEP]", 2)]
        )
    else:
        made = Tokenizer(models.BPE(numbered([*sorted(pre_tokenizers.ByteLevel.alphabet()), "ab"]), [("a", "b")]))
        made.pre_tokenizer = pre_tokenizers.ByteLevel()
        if kind == "bytes":
            made.post_processor = processors.RobertaProcessing(("[SEP]", 2), ("[CLS]", 1))
    names = ["input_ids", "token_type_ids"]
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=made, sep_token="[SEP]", truncation_side=cut_from, model_input_names=names
    )


@pytest.mark.parametrize("cut_from", ["right", "left"])
@pytest.mark.parametrize("kind", ["wordpiece", "unigram", "bytes", "bytes without special tokens", "python"])
def test_pairs_are_cut_as_the_tokenizer_itself_cuts_them(monkeypatch, kind, cut_from):
    monkeypatch.setattr(tokens, "_CHUNK", 300)
    draw, tokenizer = random.Random(0), tokenizer_of(kind, cut_from)
    sides = ["".join(draw.choices(PIECES, k=draw.choice([0, 1, 3, 6, 12, 25]))) for _ in range(120)]
    texts = [*zip(sides[::2], sides[1::2], strict=True), *((side, side) for side in sides[:10])]
    texts += [("a " * count, "b") for count in range(24)]
    both = [text[0] for text in texts], [text[1] for text in texts]
    whole = tokenizer(*both, split_special_tokens=True)["input_ids"]
    for limit in (20, 21):
        found = tokens.tokenize(tokenizer, texts, limit)
        expected = tokenizer(*both, split_special_tokens=True, truncation="longest_first", max_length=limit)
        rows = [slice(start, start + length) for start, length in zip(found.starts, found.lengths, strict=True)]
        assert [found.ids[row].tolist() for row in rows] == expected["input_ids"]
        types = None if found.types is None else [found.types[row].tolist() for row in rows]
        assert types == expected.get("token_type_ids")
        assert 0 < found.cut == sum(len(row) > limit for row in whole) < len(texts)
