"""The words that a model is asked to answer with, and the parsing of a label from its reply."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from nlichain.trainables.data.labels import CONTRADICTION, ENTAILMENT, NEUTRAL, NOT_ENTAILMENT

# Aligned answers are everyday words that match the prompt's instruction. They replace the NLI label names.
ALIGNED = (
    {ENTAILMENT: "contain", NOT_ENTAILMENT: "not contain"},
    {ENTAILMENT: "true", CONTRADICTION: "false", NEUTRAL: "unknown"},
)
_ANSWER_LINE = re.compile(r"\b(?:answer|label) ?:\s*(.*)")
_ANSWER_IS = re.compile(r"\b(?:answer|label) (?:is|would be)[\s:']*\Z")
_SENTENCE_START = re.compile(r"(?:\A|[.!?:\n])[ ']*\Z")
_SENTENCE_END = re.compile(r"[ ']*(?:[.!\n]|\Z)")
_THINKING_START = r"<think(?:ing)?>|\[THINK\]"
_THINKING_END = r"</think(?:ing)?>|\[/THINK\]"
_NEGATION = (
    r"(?:\b(?:not|no|non|none|nothing|never|cannot|neither|nor|without|fails? to|lacks?)|n['’]t)"
    r"(?:, \w+,)?\s+(?:\w+ ){0,4}?"
)


def answer_words(meanings: Sequence[str], names: Sequence[str], aligned: bool, custom: Mapping[str, str]) -> list[str]:
    """Return, for each label, the word that the model is asked to answer with.

    Args:
        meanings: Each label's standard name, such as "entailment".
        names: Each label's name in the user's data, in the same order.
        aligned: Whether to use everyday words, such as "true" and "false", instead of the labels' names.
        custom: The user's own aligned answers, by a label's name in the data or its standard name.
    """
    plain = [name.replace("_", " ") for name in names]
    if not aligned:
        return plain
    built_in = next((words for words in ALIGNED if words.keys() >= set(meanings)), {})
    return [
        custom.get(name) or custom.get(meaning) or built_in.get(meaning, word)
        for meaning, name, word in zip(meanings, names, plain, strict=True)
    ]


def without_thinking(reply: str) -> str:
    """Return a reply without the model's thinking, which is marked by tags such as <think> and </think>.

    Either tag may be missing. A chat template may write the opening tag, and a truncated reply has no closing tag.
    """
    return re.split(_THINKING_START, re.split(_THINKING_END, reply)[-1])[0]


def _normalize(text: str) -> str:
    return re.sub(r"[ \t_*`\"“”-]+", " ", text.lower())


class _Mention(NamedTuple):
    start: int
    end: int
    label: int


def _mentions(text: str, words: Mapping[str, int]) -> list[_Mention]:
    """Return each place where the text contains an answer word, with the label that the word stands for.

    A negated word stands for the label whose answer is "not WORD". If there is no such label, the word is ignored.
    """
    stems = "|".join(re.escape(word) for word in sorted(words, key=len, reverse=True))
    mentions = []
    for match in re.finditer(rf"(?<!\w)({stems})(?:s|ed|ing)?(?!\w)", text):
        word = match[1]
        negation = re.search(f"{_NEGATION}$", text[max(0, match.start() - 60) : match.start()])
        label = words.get(f"not {word}") if negation and not word.startswith("not ") else words[word]
        if label is not None:
            mentions.append(_Mention(match.start(), match.end(), label))
    return mentions


def read_label(reply: str, answers: Sequence[str], reasoned: bool) -> int | None:
    """Return the index of the label that a reply gives as its answer, or None if it gives no clear answer.

    The last "Answer:" line decides, if there is one. Otherwise the answer is the first label in a direct reply, or the
    last label in a reply with reasoning.

    Args:
        reply: The model's text.
        answers: The answer word of each label.
        reasoned: Whether the model was asked to reason before it answers.
    """
    text = _normalize(without_thinking(reply)).strip()
    words = {_normalize(word).strip(): label for label, word in enumerate(answers)}
    if ENTAILMENT in words:
        words["entail"] = words[ENTAILMENT]
        if "not entailment" in words:
            words["not entail"] = words["not entailment"]
    mentions = _mentions(text, words)
    for first, second in pairwise(mentions):  # "true or false" only repeats the options, and is not an answer
        if first.label != second.label and re.fullmatch(r"[ ,']*(?:or|/)[ ']*", text[first.end : second.start]):
            mentions = [mention for mention in mentions if mention not in (first, second)]
    if answer_lines := list(_ANSWER_LINE.finditer(text)):
        line = answer_lines[-1]
        return next((mention.label for mention in mentions if line.start(1) <= mention.start < line.end()), None)
    # A label that is a whole sentence, or that follows "the answer is", has priority over one inside other text.
    stated = [
        label
        for start, end, label in mentions
        if _ANSWER_IS.search(text[:start]) or (_SENTENCE_START.search(text[:start]) and _SENTENCE_END.match(text, end))
    ]
    labels = stated or [mention.label for mention in mentions]
    if not labels:
        return None
    if reasoned:
        return labels[-1]
    is_clear = stated or len(set(labels)) == 1 or mentions[0].start == 0
    return labels[0] if is_clear else None


def without_answer(reply: str) -> str:
    """Return the explanation in a chain-of-thought reply, without its final answer and without text in <think> tags."""
    text = without_thinking(reply)
    endings = list(re.finditer(r"(?i)(?:(?:so|therefore|thus),? )?(?:the )?(?:final )?answer\W{0,2}(?::| is\b)", text))
    return (text[: endings[-1].start()] if endings else text).strip(" \n*")
