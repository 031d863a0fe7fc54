"""Conversion of an extractive question-answering set to NLI pairs.

Each sentence of a context becomes a premise, with the question as its hypothesis. The label is entailment if the
sentence contains an answer.
"""

import json
import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, groupby, pairwise, repeat
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from rouge_score import scoring, tokenizers

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.output_files import replacing
from nlichain.trainables.common.threads import ignoring_warnings
from nlichain.trainables.data.formats.json_tables import invalid_json
from nlichain.trainables.data.formats.parquet import COLUMNAR_SUFFIXES
from nlichain.trainables.data.formats.row_types import NoHeader
from nlichain.trainables.data.formats.tables import read_table
from nlichain.trainables.data.formats.text_files import read_text
from nlichain.trainables.data.labels import ENTAILMENT, NOT_ENTAILMENT
from nlichain.trainables.data.preprocessing import MARK, clean_text, strip_marks
from nlichain.trainables.data.words import count_words, unspaced_ngrams

MAX_CONTEXT_CHARACTERS = 1_000_000
# Reports are hard-wrapped, so a line break ends a sentence only before a blank line, a heading or a list item.
_SECTION_BREAK = re.compile(r"\n(?=[ \t\r]*(?:\n|[A-Z][A-Za-z /]{1,40}:|\d{1,2}[.)] |[-*•] ))")
_MAX_BLOCK_CHARACTERS = 3000  # pySBD's running time grows faster than linearly with the length of its input
_stems = lru_cache(2**18)(tokenizers.DefaultTokenizer(use_stemmer=True).tokenize)


class _SquadModel(BaseModel, coerce_numbers_to_str=True):
    """A part of SQuAD's layout. A number is accepted where text is expected, as in an id."""


class _Answer(_SquadModel):
    text: str
    answer_start: int | None = None


class _Question(_SquadModel):
    question: str
    answers: list[_Answer]
    id: str | None = None
    is_impossible: bool = False


class _Paragraph(_SquadModel):
    context: str
    qas: list[_Question]
    document_id: str | None = None


class _Article(_SquadModel):
    paragraphs: list[_Paragraph]
    title: str | None = None


class _SquadFile(_SquadModel):
    data: list[_Article]


@lru_cache(2**14)  # each sentence is compared with every question of its context
def _stem_counts(text: str) -> Counter[str]:
    # rouge-score drops everything but ASCII letters and digits, so the characters of unspaced scripts are added.
    return Counter(stem for word in text.split() for stem in _stems(word)) + Counter(unspaced_ngrams(text, 1))


def _rouge1(question: Counter[str], sentence: Counter[str]) -> float:
    """Return the same ROUGE-1 F1 as the rouge-score package, from the counts of each text's stemmed tokens."""
    n_shared = sum(min(question[stem], sentence[stem]) for stem in question.keys() & sentence.keys())
    return scoring.fmeasure(n_shared / max(sentence.total(), 1), n_shared / max(question.total(), 1))


@dataclass
class Statistics:
    """Counts the labels, questions and sentences of converted pairs, as in Table 1 of Wu and others (2023)."""

    labels: Counter[str] = field(default_factory=Counter)
    questions: Counter[str] = field(default_factory=Counter)
    sentences: Counter[str] = field(default_factory=Counter)

    def add(self, pair: dict[str, Any]) -> None:
        """Add one pair's label, question and sentence to the counts."""
        self.labels[pair["label"]] += 1
        self.questions[pair["hypothesis"]] += 1
        self.sentences[pair["premise"]] += 1

    def figures(self) -> dict[str, Any]:
        """Return the mean lengths and the counts, by row title. Tokens are words, as `count_words` counts them."""

        def mean_tokens(texts: Counter[str]) -> float:
            return sum(count_words(text) * count for text, count in texts.items()) / max(1, texts.total())

        return {
            "average question tokens": mean_tokens(self.questions),
            "average sentence tokens": mean_tokens(self.sentences),
            "unique questions": len(self.questions),
            "unique sentences": len(self.sentences),
            ENTAILMENT: self.labels[ENTAILMENT],
            NOT_ENTAILMENT: self.labels[NOT_ENTAILMENT],
            "total pairs": self.labels.total(),
        }


def convert(path: Path, out: Path, threshold: float) -> tuple[Statistics, Statistics, Counter[str]]:
    """Convert a question-answering file to NLI pairs, and write them as JSON Lines.

    Args:
        path: A file in SQuAD's layout, or a table with one row for each question, as on the Hugging Face Hub.
        out: The file to write.
        threshold: Negative pairs whose ROUGE-1 between question and sentence is below this are left out.

    Returns:
        The statistics of all pairs, the statistics of the written pairs, and counts of what was repaired or skipped.
    """
    articles = _read_articles(path)
    if out.exists() and out.samefile(path):
        raise InputError(f"{out}: this is the input file, which would be replaced. Choose another --out.")
    counts = Counter(dict.fromkeys(("questions", "questions with no answer", "answer offsets repaired"), 0))
    generated = Statistics()
    written = Statistics()
    distinct = set()
    with replacing(out) as stream:
        for pair in _pairs(articles, counts):
            pair["rouge1"] = _rouge1(_stem_counts(pair["hypothesis"]), _stem_counts(pair["premise"]))
            generated.add(pair)
            if pair["label"] == ENTAILMENT or pair["rouge1"] >= threshold:
                written.add(pair)
                distinct.add(hash((pair["premise"], pair["hypothesis"])))
                stream.write(json.dumps(pair) + "\n")
        if not generated.labels:
            raise InputError(f"{path}: the file holds no question with a usable context. Check its content.")
    counts["repeated pairs, kept"] = written.labels.total() - len(distinct)
    return generated, written, counts


def _articles_from_rows(path: Path) -> list[dict[str, Any]]:
    """Convert a table with one row for each question to SQuAD's articles. Return [] for a file in SQuAD's layout."""

    def is_header(names: Sequence[str]) -> bool:
        return {"context", "question", "answers.text"} <= set(names)

    if path.suffix.lower() not in COLUMNAR_SUFFIXES and '"paragraphs"' in read_text(path):
        return []
    try:
        rows = [dict(zip(header, cells, strict=False)) for _, header, cells in read_table(path, is_header)]
    except NoHeader:
        raise InputError(
            f"{path}: the file has neither SQuAD's layout (data → paragraphs → context and qas) nor rows with the "
            "columns context, question and answers.text. Save it in one of those layouts, as JSON or Parquet."
        ) from None

    def question(row: dict[str, Any]) -> dict[str, Any]:
        starts = chain(row.get("answers.answer_start") or (), repeat(None))
        texts = row.get("answers.text")
        answers = zip([texts] if isinstance(texts, str) else texts or (), starts, strict=False)
        return row | {"answers": [{"text": text, "answer_start": start} for text, start in answers]}

    return [
        {"title": title, "paragraphs": [{"context": context, "qas": list(map(question, context_rows))}]}
        for (title, context), context_rows in groupby(rows, lambda row: (row.get("title"), row.get("context")))
    ]


def _read_articles(path: Path) -> list[_Article]:
    try:
        content = _articles_from_rows(path) or json.loads(read_text(path))
        articles = _SquadFile.model_validate(content if isinstance(content, dict) else {"data": content}).data
    except json.JSONDecodeError as error:
        raise invalid_json(path, error.lineno, error) from None
    except RecursionError:
        raise InputError(f"{path}: the JSON is nested too deeply to be in SQuAD's layout. Check the file.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"{path}: the value at {'.'.join(map(str, problem['loc']))} is invalid ({problem['msg']}). Use SQuAD's "
            "layout: data → paragraphs → context and qas → question and answers → text and answer_start."
        ) from None
    for number, article in enumerate(articles):
        if any(len(paragraph.context) > MAX_CONTEXT_CHARACTERS for paragraph in article.paragraphs):
            raise InputError(
                f"{path}: the article data.{number} has a context of over {MAX_CONTEXT_CHARACTERS:,} characters. "
                "Split that context into shorter ones."
            )
    return articles


def _cleaned(text: str) -> str:
    return " ".join(strip_marks(clean_text(text)).replace("\0", " ").split())


def _pairs(articles: list[_Article], counts: Counter[str]) -> Iterator[dict[str, Any]]:
    """Yield a pair for each question and each sentence of its context. Sentences that one answer spans are joined."""
    id_occurrences: Counter[str] = Counter()
    for number, article in enumerate(articles):
        for paragraph in article.paragraphs:
            context = paragraph.context
            # RadQA splits one report into two paragraphs with different document ids, so the title is preferred.
            group = article.title or paragraph.document_id or f"document-{number}"
            spans = sentence_spans(context) if paragraph.qas else []
            sentences = [_cleaned(context[start:end]) for start, end in spans]
            for entry in paragraph.qas:
                counts["questions"] += 1
                question = _cleaned(entry.question)
                question_id = entry.id or f"question-{counts['questions']}"
                runs = _answer_runs(context, spans, entry, counts) if question else "it has no text"
                if isinstance(runs, str):
                    counts[f"questions skipped: {runs}"] += 1
                    continue
                id_occurrences[question_id] += 1
                suffix = "" if id_occurrences[question_id] == 1 else f"#{id_occurrences[question_id]}"
                first = 0
                while first < len(spans):
                    last = runs.get(first, first)
                    premise = sentences[first] if last == first else _cleaned(context[spans[first][0] : spans[last][1]])
                    if premise:
                        yield {
                            "id": f"{question_id}{suffix}-{first}",
                            "premise": premise,
                            "hypothesis": question,
                            "label": ENTAILMENT if first in runs else NOT_ENTAILMENT,
                            "question_id": question_id,
                            "group": group,
                        }
                    first = last + 1


def _answer_runs(
    context: str, spans: list[tuple[int, int]], entry: _Question, counts: Counter[str]
) -> dict[int, int] | str:
    """Find the runs of consecutive sentences that contain a question's answers.

    Returns:
        {index of the first sentence: index of the last sentence} for each run. If the question must be skipped, the
        reason is returned instead.
    """
    if entry.is_impossible or not entry.answers:
        counts["questions with no answer"] += 1
        return {}
    offsets = [span for answer in entry.answers if (span := _locate_answer(context, answer, counts))]
    if not offsets:
        return "no answer is in its context"  # a sentence labelled as negative might then contain the answer
    starts = [start for start, _ in spans]
    sentence_ranges = [(bisect_right(starts, start) - 1, bisect_right(starts, end - 1) - 1) for start, end in offsets]
    runs: dict[int, int] = {}
    for first, last in sorted(sentence_ranges):
        run_start = next((start for start, end in runs.items() if first <= end), first)
        runs[run_start] = max(last, runs.get(run_start, last))
    has_text = any(_cleaned(context[spans[first][0] : spans[last][1]]) for first, last in runs.items())
    return runs if has_text else "its answer's sentence is only a de-identification mark"


def _locate_answer(context: str, answer: _Answer, counts: Counter[str]) -> tuple[int, int] | None:
    """Return the (start, end) character offsets of an answer in the uncleaned context, or None if it is absent.

    If the answer's text is not at its stated offset, the nearest occurrence of that text is used.
    """
    text = answer.text.strip()
    stated_start = answer.answer_start
    if text and stated_start is not None and stated_start >= 0 and context.startswith(answer.text, stated_start):
        start = stated_start + answer.text.index(text)
        return start, start + len(text)
    forms = {text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))}  # accents may be composed or not
    pattern = "|".join(r"\s+".join(map(re.escape, form.split())) for form in sorted(forms))
    matches = [match.span() for match in re.finditer(pattern, context)] if text else []
    counts["answer offsets repaired" if matches else "answers skipped: not in their context"] += 1
    return min(matches, key=lambda span: abs(span[0] - (stated_start or 0)), default=None)


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Split a text into sentences, and return the (start, end) character offsets of each.

    The spans cover everything except blank stretches, and no span ends inside a de-identification mark.
    """
    with ignoring_warnings():
        import pysbd

    segmenter = pysbd.Segmenter(language="en", clean=False)
    masked = MARK.sub(lambda mark: "X" * len(mark[0]), text)
    section_edges = [0, *(match.end() for match in _SECTION_BREAK.finditer(masked)), len(text)]
    single_line = re.sub(r"\s", " ", masked)
    starts = set()
    for position, end in pairwise(section_edges):
        while position < end:
            starts.add(position)
            block = single_line[position : min(end, position + _MAX_BLOCK_CHARACTERS)]
            block_starts = []
            offset = 0
            for sentence in map(str.strip, segmenter.processor(block).process() or []):
                if (index := block.find(sentence, offset)) >= 0:
                    block_starts.append(position + index)
                    offset = index + len(sentence)
            starts.update(block_starts[1:])
            if position + len(block) == end:
                break
            if len(block_starts) > 1:
                position = block_starts[-1]  # the last sentence may continue, so the next block begins with it
            else:
                position += block.rfind(" ") + 1 or len(block)
    return [(start, end) for start, end in pairwise([*sorted(starts), len(text)]) if text[start:end].strip()]
