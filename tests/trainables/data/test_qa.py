import json
import unicodedata

import pandas as pd
import pytest
from rouge_score.rouge_scorer import RougeScorer

from nlichain.trainables.data.qa import convert, sentence_spans

CONTEXT = (
    "FINDINGS: Dr. [**Name (NI) 4. Jr**] saw a 2.5 cm nodule in the\n left lung. No effusion is seen. "
    "The heart is normal.\n\nIMPRESSION:\n1. Stable nodule since [**2101-3-4**].\n2. The heart is normal."
)


def answer(text, shift=0):
    return {"text": text, "answer_start": CONTEXT.index(text) + shift}


def converted(tmp_path, questions, threshold=0.0):
    qas = [
        {"id": index, "question": "Are nodules seen in the lungs?", "answers": answers}
        for index, answers in enumerate(questions)
    ]
    (tmp_path / "qa.json").write_text(
        json.dumps({"data": [{"title": "r1", "paragraphs": [{"context": CONTEXT, "qas": qas}]}]})
    )
    counts = convert(tmp_path / "qa.json", tmp_path / "out.jsonl", threshold)[2]
    return [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()], counts


def positives(pairs):
    return [pair["premise"] for pair in pairs if pair["label"] == "entailment"]


def test_sentences_survive_wrapping_titles_numbers_and_marks():
    sentences = [CONTEXT[start:end].strip() for start, end in sentence_spans(CONTEXT)]
    assert sentences[0] == "FINDINGS: Dr. [**Name (NI) 4. Jr**] saw a 2.5 cm nodule in the\n left lung."
    assert sentences[-2:] == ["1. Stable nodule since [**2101-3-4**].", "2. The heart is normal."]


def test_every_answer_is_used_and_sentences_that_one_spans_are_joined(tmp_path):
    pairs, _ = converted(tmp_path, [[answer("seen. The heart"), answer("nodule since [**2101")]])
    assert positives(pairs) == ["No effusion is seen. The heart is normal.", "1. Stable nodule since ."]
    assert {pair["group"] for pair in pairs} == {"r1"}


def test_a_wrong_offset_moves_to_the_nearest_match_and_a_lost_answer_is_counted(tmp_path):
    late = {"text": "The heart is normal", "answer_start": len(CONTEXT) - 25}
    pairs, counts = converted(tmp_path, [[late], [{"text": "absent", "answer_start": 3}], [], []])
    assert positives(pairs) == ["2. The heart is normal."]
    assert {pair["question_id"] for pair in pairs} == {"0", "2", "3"}
    assert (counts["answer offsets repaired"], counts["questions skipped: no answer is in its context"]) == (1, 1)
    assert counts["repeated pairs, kept"] == 2 * len(pairs) // 3


def test_the_threshold_removes_only_negatives_below_it(tmp_path):
    everything, scorer = converted(tmp_path, [[answer("Stable")]])[0], RougeScorer(["rouge1"], use_stemmer=True)
    assert all(p["rouge1"] == scorer.score(p["hypothesis"], p["premise"])["rouge1"].fmeasure for p in everything)
    kept = converted(tmp_path, [[answer("Stable")]], 0.3)[0]
    assert kept == [pair for pair in everything if pair["label"] == "entailment" or pair["rouge1"] >= 0.3]
    assert len(positives(kept)) < len(kept) < len(everything)


@pytest.mark.parametrize("name", ["covid_qa/covid_qa.json", "squad2/dev-v2.0.json"])
@pytest.mark.slow
def test_every_real_answer_is_in_a_positive_pair(data, tmp_path, name):
    counts = convert(data / name, tmp_path / "out.jsonl", 0.2)[2]
    premises = {}
    for pair in map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()):
        premises.setdefault(pair["question_id"], []).extend(positives([pair]))
    articles = json.loads((data / name).read_text())["data"]
    for question in (q for article in articles for paragraph in article["paragraphs"] for q in paragraph["qas"]):
        for gold in question["answers"]:
            assert any(" ".join(gold["text"].split()) in premise for premise in premises[str(question["id"])])
    assert counts["answer offsets repaired"] == (234 if "covid" in name else 0)


@pytest.mark.parametrize(("of_context", "of_answer"), [("NFD", "NFD"), ("NFD", "NFC"), ("NFC", "NFD")])
def test_accents_may_be_composed_or_not(tmp_path, of_context, of_answer):
    qas = [{"question": "Which syndrome?", "answers": [{"text": unicodedata.normalize(of_answer, "Sjögren")}]}]
    context = unicodedata.normalize(of_context, "She has Sjögren syndrome.\0")
    (tmp_path / "qa.json").write_text(json.dumps({"data": [{"paragraphs": [{"context": context, "qas": qas}]}]}))
    convert(tmp_path / "qa.json", tmp_path / "out.jsonl", 0)
    (pair,) = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert (pair["premise"], pair["label"]) == ("She has Sjögren syndrome.", "entailment")


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet"])
def test_the_hubs_rows_give_the_same_pairs(tmp_path, name):
    questions = [[answer("nodule"), answer("Stable")], []]
    row = {"title": "r1", "context": CONTEXT, "question": "Are nodules seen in the lungs?"}
    frame = pd.DataFrame(
        row | {"id": index, "answers": {key: [item[key] for item in answers] for key in ("text", "answer_start")}}
        for index, answers in enumerate(questions)
    )
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    convert(tmp_path / name, tmp_path / "hub.jsonl", 0)
    assert list(map(json.loads, (tmp_path / "hub.jsonl").read_text().splitlines())) == converted(tmp_path, questions)[0]


def test_a_script_without_spaces_keeps_the_negatives_that_overlap_with_the_question(tmp_path):
    question = {"question": "左肺有结节吗？", "answers": [{"text": "小结节", "answer_start": 3}]}
    paragraph = {"context": "左肺有小结节。右肺没有积液。心脏正常。", "qas": [question]}
    (tmp_path / "qa.json").write_text(json.dumps({"data": [{"paragraphs": [paragraph]}]}))
    _, written, _ = convert(tmp_path / "qa.json", tmp_path / "out.jsonl", 0.2)
    assert list(written.sentences) == ["左肺有小结节。", "右肺没有积液。"]
    assert written.figures()["average question tokens"] == 6
