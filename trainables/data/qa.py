"""Question answering to NLI: does this sentence contain the answer to this question?"""

import json
import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, groupby, repeat
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from rouge_score import scoring, tokenizers

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats import parquet as columnar
from nlichain.trainables.data.formats.row_types import NoHeader
from nlichain.trainables.data.formats.tables import read_table
from nlichain.trainables.data.formats.text_files import read_text, replacing
from nlichain.trainables.data.labels import ENTAILMENT, NOT_ENTAILMENT
from nlichain.trainables.data.preprocessing import clean_text, strip_marks
from nlichain.trainables.data.sentences import sentence_spans

MAX_CONTEXT_CHARACTERS = 1_000_000


class _Part(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Answer(_Part):
    text: str
    answer_start: int | None = None


class _Question(_Part):
    question: str
    answers: list[_Answer]
    id: str | None = None
    is_impossible: bool = False


class _Paragraph(_Part):
    context: str
    qas: list[_Question]
    document_id: str | None = None


class _Article(_Part):
    paragraphs: list[_Paragraph]
    title: str | None = None


class _File(_Part):
    data: list[_Article]


class _Rouge1:
    """rouge-score's stemmed F1. Each sentence meets every question, so its words are stemmed and counted only once."""

    def __init__(self) -> None:
        word = lru_cache(2**18)(tokenizers.DefaultTokenizer(use_stemmer=True).tokenize)
        self._counts = lru_cache(2**14)(lambda text: Counter(token for each in text.split() for token in word(each)))

    def __call__(self, question: str, sentence: str) -> float:
        asked, said = self._counts(question), self._counts(sentence)
        shared = sum(min(asked[token], said[token]) for token in asked.keys() & said.keys())
        return scoring.fmeasure(shared / max(said.total(), 1), shared / max(asked.total(), 1))


@dataclass
class Statistics:
    """Table 1 of Wu and others (2023). Tokens are words between spaces."""

    labels: Counter[str] = field(default_factory=Counter)
    questions: Counter[str] = field(default_factory=Counter)
    sentences: Counter[str] = field(default_factory=Counter)

    def add(self, pair: dict[str, Any]) -> None:
        self.labels[pair["label"]] += 1
        self.questions[pair["hypothesis"]] += 1
        self.sentences[pair["premise"]] += 1

    def figures(self) -> dict[str, Any]:
        def tokens(texts: Counter[str]) -> float:
            return sum(len(text.split()) * count for text, count in texts.items()) / max(1, texts.total())

        return {
            "average question tokens": tokens(self.questions),
            "average sentence tokens": tokens(self.sentences),
            "unique questions": len(self.questions),
            "unique sentences": len(self.sentences),
            ENTAILMENT: self.labels[ENTAILMENT],
            NOT_ENTAILMENT: self.labels[NOT_ENTAILMENT],
            "total pairs": self.labels.total(),
        }


def convert(path: Path, out: Path, threshold: float) -> tuple[Statistics, Statistics, Counter[str]]:
    """Write the pairs. Returns the statistics before and after the threshold, and what was repaired or skipped."""
    articles, raw, kept = _read(path), Statistics(), Statistics()
    if out.exists() and out.samefile(path):
        raise InputError(f"{out}: is the input file, and would be replaced. Choose another --out.")
    counts = Counter(dict.fromkeys(("questions", "questions with no answer", "answer offsets repaired"), 0))
    rouge1, seen = _Rouge1(), set()
    with replacing(out) as stream:
        for pair in _pairs(articles, counts):
            pair["rouge1"] = rouge1(pair["hypothesis"], pair["premise"])
            raw.add(pair)
            if pair["label"] == ENTAILMENT or pair["rouge1"] >= threshold:
                kept.add(pair)
                seen.add(hash((pair["premise"], pair["hypothesis"])))
                stream.write(json.dumps(pair) + "\n")
        if not raw.labels:
            raise InputError(f"{path}: holds no question with a usable context. Check the file.")
    counts["repeated pairs, kept"] = kept.labels.total() - len(seen)
    return raw, kept, counts


def _from_rows(path: Path) -> list[dict[str, Any]]:
    """The hub's layout, with a row for each question, as SQuAD's own. Empty for any other file."""

    def is_header(names: Sequence[str]) -> bool:
        return {"context", "question", "answers.text"} <= set(names)

    if path.suffix.lower() not in columnar.SUFFIXES and '"paragraphs"' in read_text(path):
        return []
    try:
        rows = [dict(zip(header, cells, strict=False)) for _, header, cells in read_table(path, is_header)]
    except NoHeader:
        raise InputError(
            f"{path}: has neither SQuAD's layout (data → paragraphs → context and qas), nor rows with context, "
            "question and answers → text. Save it in one of those, as JSON or Parquet."
        ) from None

    def question(row: dict[str, Any]) -> dict[str, Any]:
        starts = chain(row.get("answers.answer_start") or (), repeat(None))
        texts = row.get("answers.text")
        own = zip([texts] if isinstance(texts, str) else texts or (), starts, strict=False)
        return row | {"answers": [{"text": text, "answer_start": start} for text, start in own]}

    return [
        {"title": title, "paragraphs": [{"context": context, "qas": list(map(question, own))}]}
        for (title, context), own in groupby(rows, lambda row: (row.get("title"), row.get("context")))
    ]


def _read(path: Path) -> list[_Article]:
    try:
        content = _from_rows(path) or json.loads(read_text(path))
        articles = _File.model_validate(content if isinstance(content, dict) else {"data": content}).data
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Correct that line.") from None
    except RecursionError:
        raise InputError(f"{path}: JSON is nested too deeply to be SQuAD's layout. Check the file.") from None
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"{path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}. SQuAD's layout is data → paragraphs → "
            "context and qas → question and answers → text and answer_start."
        ) from None
    for number, article in enumerate(articles):
        if any(len(paragraph.context) > MAX_CONTEXT_CHARACTERS for paragraph in article.paragraphs):
            raise InputError(
                f"{path}: data.{number} has a context of over {MAX_CONTEXT_CHARACTERS:,} characters. Split it."
            )
    return articles


def _cleaned(text: str) -> str:
    return " ".join(strip_marks(clean_text(text)).replace("\0", " ").split())


def _pairs(articles: list[_Article], counts: Counter[str]) -> Iterator[dict[str, Any]]:
    ids: Counter[str] = Counter()
    for number, article in enumerate(articles):
        for paragraph in article.paragraphs:
            # RadQA splits one report into two paragraphs with ids of their own, so the title comes first.
            context, group = paragraph.context, article.title or paragraph.document_id or f"document-{number}"
            spans = sentence_spans(context) if paragraph.qas else []
            alone = [_cleaned(context[start:end]) for start, end in spans]
            for entry in paragraph.qas:
                counts["questions"] += 1
                question, question_id = _cleaned(entry.question), entry.id or f"question-{counts['questions']}"
                positives = _positives(context, spans, entry, counts) if question else "it has no text"
                if isinstance(positives, str):
                    counts[f"questions skipped: {positives}"] += 1
                    continue
                ids[question_id] += 1
                stem = question_id if ids[question_id] == 1 else f"{question_id}#{ids[question_id]}"
                at = 0
                while at < len(spans):
                    last = positives.get(at, at)
                    premise = alone[at] if last == at else _cleaned(context[spans[at][0] : spans[last][1]])
                    if premise:
                        label = ENTAILMENT if at in positives else NOT_ENTAILMENT
                        texts = {"premise": premise, "hypothesis": question}
                        yield {
                            "id": f"{stem}-{at}",
                            **texts,
                            "label": label,
                            "question_id": question_id,
                            "group": group,
                        }
                    at = last + 1


def _positives(
    context: str, spans: list[tuple[int, int]], entry: _Question, counts: Counter[str]
) -> dict[int, int] | str:
    """First -> last sentence of each run that holds an answer; or why the question is of no use."""
    if entry.is_impossible or not entry.answers:
        counts["questions with no answer"] += 1
        return {}
    located = [place for answer in entry.answers if (place := _locate(context, answer, counts))]
    if not located:
        return "no answer is in its context"  # its negatives could not be trusted
    starts, runs = [start for start, _ in spans], dict[int, int]()
    for first, last in sorted((bisect_right(starts, a) - 1, bisect_right(starts, b - 1) - 1) for a, b in located):
        begun = next((begun for begun, ended in runs.items() if first <= ended), first)
        runs[begun] = max(last, runs.get(begun, last))
    usable = any(_cleaned(context[spans[first][0] : spans[last][1]]) for first, last in runs.items())
    return runs if usable else "its answer's sentence is only a de-identification mark"


def _locate(context: str, answer: _Answer, counts: Counter[str]) -> tuple[int, int] | None:
    """Offsets in the context as it stands, marks and all. A wrong one moves to the nearest place that has the text."""
    text, stated = answer.text.strip(), answer.answer_start
    if text and stated is not None and stated >= 0 and context.startswith(answer.text, stated):
        start = stated + answer.text.index(text)
        return start, start + len(text)
    forms = {text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))}  # accents, composed or not
    pattern = "|".join(r"\s+".join(map(re.escape, form.split())) for form in sorted(forms))
    places = [found.span() for found in re.finditer(pattern, context)] if text else []
    counts["answer offsets repaired" if places else "answers skipped: not in their context"] += 1
    return min(places, key=lambda place: abs(place[0] - (stated or 0)), default=None)
