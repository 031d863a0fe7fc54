"""Read a checkpoint's tokenizer, correct it, and convert it to the files that the store keeps.

Every correction is written into those files, so training, `predict` and a plain pipeline get the same token ids.
"""

import json
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer

from nlichain.trainables.common.drafts import scratch_folder
from nlichain.trainables.models.folders import read_settings
from nlichain.trainables.models.tokens import MATCHES_ADDED_TOKENS

TOKENIZER_CONFIG = "tokenizer_config.json"
PLACEHOLDER = re.compile(r"<(extra_id_|special)\d+>")  # an added token that ByT5 or XLM reserves, and no marker
RARE = 0.001  # Entries that make up at most this share of a vocabulary are strays, and say nothing about its text.


def _pieces(tokenizer: Any, text: str) -> list[str]:
    """Return the tokens of a sample text, without Transformers' warning that it is too long for the model."""
    return list(tokenizer.tokenize(text, **({"verbose": False} if tokenizer.is_fast else {})))


class CheckpointTokenizer:
    """A checkpoint's tokenizer, with a padding token and the casing that its vocabulary needs.

    Args:
        folder: The checkpoint.
        config: Its config, which gets the padding token's id if it has none.
        lowercase: Whether the tokenizer must lower-case text. With None, the checkpoint's files decide.
        allowed: The only corrections that may be made, or None for any. They are the keys of `CORRECTIONS`, and
            `added tokens`.

    Attributes:
        tokenizer: The Transformers tokenizer, as corrected so far.
        corrections: The corrections that were made and that can change the tokens of any pair.
        retokenized: The added tokens that are now read differently if they occur in a text.

    Raises:
        ValueError: The tokenizer is not usable.
    """

    def __init__(self, folder: Path, config: Any, lowercase: bool | None, allowed: Collection[str] | None) -> None:
        self._folder = folder
        self._config = config
        self._allowed = allowed
        self._settings = read_settings(folder / TOKENIZER_CONFIG)
        self.corrections: list[str] = []
        self.retokenized: list[str] = []
        self._load(lowercase)
        if lowercase and not self.lowercases:
            raise ValueError("its tokenizer cannot lower-case text, so remove `lowercase: true` from the study file")
        if lowercase is None:
            self._follow_tokenizer_json()
            self._lowercase_if_uncased()
        if self._allows("added tokens"):
            self._correct_added_tokens()
        if getattr(config, "pad_token_id", None) in (None, -1):
            config.pad_token_id = self.tokenizer.pad_token_id

    def _allows(self, correction: str) -> bool:
        return self._allowed is None or correction in self._allowed

    def _load(self, lowercase: bool | None, **options: Any) -> None:
        vocabulary_file = self._folder / "vocab.txt"
        if lowercase is None and "do_lower_case" not in self._settings and vocabulary_file.exists():
            # Without this setting Transformers silently lower-cases the text, which is wrong for a cased vocabulary.
            words = [word for word in vocabulary_file.read_text(encoding="utf-8").split() if not word.startswith("[")]
            lowercase = sum(word != word.lower() for word in words) < 0.02 * len(words)
        if lowercase is not None:
            options["do_lower_case"] = lowercase
        self.tokenizer = tokenizer = transformers.AutoTokenizer.from_pretrained(
            self._folder, config=self._config, trust_remote_code=False, **options
        )
        if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
            raise ValueError("it has no vocabulary, so every word would become the unknown token")
        if tokenizer.pad_token_id is None:
            if tokenizer.eos_token is None:
                raise ValueError("its tokenizer has no padding token, and no end-of-sequence token to use as one")
            tokenizer.pad_token = tokenizer.eos_token  # This is the convention for decoder models.
        entries = tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()
        self._entries = sorted(entry.lstrip("▁") for entry in entries if not entry.startswith(("[", "<")))
        words = [word for word in self._entries if word.isalpha() and word.title() != word == word.title().lower()]
        self._words = words[:: len(words) // 200 + 1]  # a sample of the vocabulary's lower-case words

    @property
    def lowercases(self) -> bool:
        """Whether the tokenizer lower-cases text."""
        text = " ".join(["the patient", *self._words])
        return _pieces(self.tokenizer, text.title()) == _pieces(self.tokenizer, text)

    @property
    def marks_boundary(self) -> bool:
        """Whether the tokenizer puts a token between the two texts of a pair."""
        return bool(re.search("01+0", "".join(map(str, self._sample_pair()["special_tokens_mask"]))))

    def _sample_pair(self) -> Any:
        word = (self._words or self._entries or ["a"])[-1]
        return self.tokenizer(word, word, return_special_tokens_mask=True, verbose=False)

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Any]]:
        """Yield the content of tokenizer.json, and then replace the tokenizer with one that follows it to the letter.

        A model's own tokenizer class would not do, because it rebuilds all but the vocabulary whenever it is loaded.
        """
        old = self.tokenizer
        content = json.loads(old.backend_tokenizer.to_str())
        yield content
        names = (*old.SPECIAL_TOKENS_ATTRIBUTES, "model_input_names", "model_max_length")
        kept = {name: getattr(old, name) for name in (*names, "padding_side", "truncation_side")}
        self.tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=Tokenizer.from_str(json.dumps(content)),
            **{name: value for name, value in kept.items() if value is not None},
        )

    def _loses_capitals(self, tokenizer: Any) -> bool:
        """Return whether the vocabulary is uncased, and `tokenizer` makes its words unknown if they are capitalised."""
        if sum(entry != entry.lower() for entry in self._entries) > RARE * len(self._entries):
            return False
        encoded = (tokenizer.encode(word.title(), add_special_tokens=False) for word in self._words)
        return sum(self.tokenizer.unk_token_id in ids for ids in encoded) > len(self._words) / 2

    def _follow_tokenizer_json(self) -> None:
        """Split text as tokenizer.json says, if no setting overrides that file and the class's defaults differ."""
        path = self._folder / "tokenizer.json"
        is_overridden = self._settings.keys() & {"do_lower_case", "add_prefix_space"}
        if is_overridden or not (self._allows("tokenizer.json") and self.tokenizer.is_fast and path.exists()):
            return
        stated = transformers.PreTrainedTokenizerFast(tokenizer_file=str(path))
        words = " ".join(self._words)
        text = f"The naïve Café, 患者 12. {words} {words.title()} {' '.join(self._entries[:200])}"
        if _pieces(stated, text) != _pieces(self.tokenizer, text) and not self._loses_capitals(stated):
            stated_content = read_settings(path)
            with self._editing() as content:
                content |= {part: stated_content.get(part) for part in ("normalizer", "pre_tokenizer", "model")}
            self.corrections.append("tokenizer.json")

    def _lowercase_if_uncased(self) -> None:
        if not (self._allows("lowercase") and self._loses_capitals(self.tokenizer)):
            return
        # BERT's tokenizer also strips accents when it lower-cases, which is wrong if the vocabulary has them.
        decomposed = (unicodedata.normalize("NFD", entry) for entry in self._entries)
        has_accents = sum(any(map(unicodedata.combining, entry)) for entry in decomposed) > RARE * len(self._entries)
        self._load(True, **({"strip_accents": False} if has_accents else {}))
        if not self.lowercases and self.tokenizer.is_fast:
            with self._editing() as content:
                steps = [content["normalizer"], {"type": "Lowercase"}]
                content["normalizer"] = {"type": "Sequence", "normalizers": list(filter(None, steps))}
        if self.lowercases:
            self.corrections.append("lowercase")

    def _correct_added_tokens(self) -> None:
        """Keep markers such as `[E1]` whole in a text, and make control tokens such as `[SEP]` ordinary text there.

        Pairs are tokenized with `split_special_tokens`, so a marker must not count as a special token.
        """
        tokenizer = self.tokenizer
        pair = self._sample_pair()
        template = [id_ for id_, special in zip(pair["input_ids"], pair["special_tokens_mask"], strict=True) if special]
        controls = {str(getattr(tokenizer, name) or "") for name in tokenizer.SPECIAL_TOKENS_ATTRIBUTES} - {""}
        controls |= set(tokenizer.convert_ids_to_tokens(template))
        added = [token for token in tokenizer.added_tokens_decoder.values() if token.content not in controls]
        if not tokenizer.is_fast:  # A tokenizer written in Python matches either all its added tokens, or none.
            if markers := [token.content for token in added if not PLACEHOLDER.fullmatch(token.content)]:
                tokenizer.init_kwargs[MATCHES_ADDED_TOKENS] = True
                self.retokenized = sorted({*markers, *controls})
            return
        never_split = set(self._settings.get("never_split") or ()) & tokenizer.get_vocab().keys()
        never_split -= tokenizer.get_added_vocab().keys()
        markers = [token.content for token in added if token.special]
        # A SentencePiece vocabulary lists the control tokens among its pieces, so they are found in text all the same.
        matched = sorted(control for control in controls if len(control) > 1 and self._matches_in_text(control))
        self.retokenized = sorted({*markers, *never_split, *matched})
        if not self.retokenized:
            return
        with self._editing() as content:
            for token in content["added_tokens"]:
                token["special"] = token["content"] in controls
            if matched:  # No piece can span the split that this makes after a control token's first character.
                pattern = "|".join(f"{re.escape(control[0])}(?={re.escape(control[1:])})" for control in matched)
                split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "MergedWithPrevious"}
                steps = [content["pre_tokenizer"], split | {"invert": False}]
                content["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": list(filter(None, steps))}
        self.tokenizer.add_tokens([transformers.AddedToken(token, normalized=False) for token in sorted(never_split)])

    def _matches_in_text(self, control: str) -> bool:
        options = {"add_special_tokens": False, "split_special_tokens": True}
        encoding = self.tokenizer(control, **options).encodings[0]
        pieces = zip(encoding.tokens, encoding.offsets, strict=True)
        return any(piece == control and end - start == len(control) for piece, (start, end) in pieces)

    def mark_boundary(self) -> None:
        """Put the separator, or else the end-of-sequence token, between the texts of a pair that has nothing there."""
        tokenizer = self.tokenizer
        if self.marks_boundary or not (self._allows("boundary") and tokenizer.is_fast):
            return
        pair = self._sample_pair()
        sides = pair.sequence_ids()
        before = pair.tokens()[: sides.index(0)]
        after = pair.tokens()[len(sides) - sides[::-1].index(1) :]
        separator = str(tokenizer.sep_token or tokenizer.eos_token or tokenizer.pad_token)

        def special(tokens: list[str]) -> list[dict[str, Any]]:
            return [{"SpecialToken": {"id": token, "type_id": 0}} for token in tokens]

        first, second = ({"Sequence": {"id": side, "type_id": 0}} for side in "AB")
        with self._editing() as content:
            content["post_processor"] = {
                "type": "TemplateProcessing",
                "single": [*special(before), first, *special(after)],
                "pair": [*special(before), first, *special([separator]), second, *special(after)],
                "special_tokens": {
                    token: {"id": token, "ids": [tokenizer.convert_tokens_to_ids(token)], "tokens": [token]}
                    for token in (*before, separator, *after)
                },
            }
        self.corrections.append("boundary")

    def set_segment_ids(self, wanted: bool) -> None:
        """Make the tokenizer return token type ids, or stop it from returning them."""
        names = ["input_ids", *(["token_type_ids"] if wanted else []), "attention_mask"]
        if set(names) != set(self.tokenizer.model_input_names):
            self.tokenizer.model_input_names = self.tokenizer.init_kwargs["model_input_names"] = names

    def files(self) -> dict[str, bytes]:
        """Return the contents of the tokenizer's files, by their names."""
        if type(self.tokenizer) is transformers.PreTrainedTokenizerFast:  # Its class does not supply these settings.
            self.tokenizer.init_kwargs["model_input_names"] = self.tokenizer.model_input_names
        with scratch_folder() as scratch:
            self.tokenizer.save_pretrained(scratch)
            files = {path.name: path.read_bytes() for path in Path(scratch).iterdir()}
        # Transformers 4 knows this class only by its older name.
        files[TOKENIZER_CONFIG] = files[TOKENIZER_CONFIG].replace(b'"TokenizersBackend"', b'"PreTrainedTokenizerFast"')
        return files
