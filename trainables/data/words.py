"""Counting and comparing words, also in scripts that put no spaces between them."""

import re

# Thai, Lao, Tibetan, Myanmar, Khmer, Japanese kana and Chinese characters.
_SCRIPTS = (
    r"\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\uff66-\uff9f"
    r"\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
)
UNSPACED = re.compile(rf"[{_SCRIPTS}]+")
_LETTER_OR_WORD = re.compile(rf"(?=\w)(?:[{_SCRIPTS}]|[^\s{_SCRIPTS}]+)")
_WORD_OR_MARK = re.compile(r"\w+|\S|^$")


def has_unspaced_script(text: str) -> bool:
    """Return whether the text has a character of a script without spaces between words, such as Chinese or Thai."""
    return not text.isascii() and UNSPACED.search(text) is not None


def count_words(text: str) -> int:
    """Return the number of words. Each letter of a script without spaces counts as a word."""
    return len(_LETTER_OR_WORD.findall(text)) if has_unspaced_script(text) else text.count(" ") + 1


def unspaced_ngrams(text: str, longest: int) -> list[str]:
    """Return each sequence of up to `longest` characters within the stretches of a script without spaces."""
    return [
        stretch[start : start + length]
        for stretch in UNSPACED.findall(text)
        for length in range(1, longest + 1)
        for start in range(len(stretch) - length + 1)
    ]


def bag_of_words(text: str) -> list[str]:
    """Return a text's words and punctuation marks, and in a script without spaces its character n-grams."""
    return _WORD_OR_MARK.findall(UNSPACED.sub(" ", text)) + unspaced_ngrams(text, 3)
