import json
import random

import pytest

from nlichain.trainables.data.audit import audit
from nlichain.trainables.data.pair_kinds import features
from nlichain.trainables.data.pairs import Pair, PairSet


def pairs_of(*rows):
    pairs = [Pair(str(index), *row[:3], row[3] if len(row) > 3 else row[0]) for index, row in enumerate(rows)]
    return PairSet("", pairs, {pair.label: pair.label for pair in pairs})


def test_duplicates_conflicts_and_overlaps_are_counted():
    train = pairs_of(
        ("A b.", "x", "yes", "p1"), ("a b", "x", "no", "p1"), ("c", "y", "no", "p2"), ("c", "y", "no", "p2")
    )
    dev = pairs_of(("a b .", "x", "yes", "p3"), ("c", "z", "no", "p3"), ("d", "z", "no", "p2"), ("e", "z", "no", "p4"))
    result = audit({"train": train, "dev": dev}, {"other": pairs_of(("e", "z", "no"))})
    assert (result.profiles[0].duplicates, result.profiles[0].conflicts) == (2, 1)
    shares = {
        (overlap.name, overlap.other): (overlap.pairs, overlap.premises, overlap.groups) for overlap in result.overlaps
    }
    assert shares["dev", "train"] == (0.25, 0.5, 0.25)
    assert shares["dev", "other (intermediate)"] == (0.25, 0.25, None)


def test_a_patient_whose_leading_zeros_were_dropped_is_still_shared():
    train = pairs_of(("a", "x", "yes", "0070"), ("b", "x", "no", "0080"))
    test = pairs_of(("c", "y", "yes", "70"), ("d", "y", "no", "8"))
    assert audit({"train": train, "test": test}, {}).overlaps[0].groups == 0.5


@pytest.mark.parametrize(
    ("order", "flagged"), [(list, True), (sorted, True), (lambda x: random.Random(0).sample(x, len(x)), False)]
)
def test_labels_that_follow_row_order_are_flagged(order, flagged):
    pairs = pairs_of(*((f"p{index}", "h", label) for index, label in enumerate(order(list("ecn" * 40)))))
    assert any("row order" in warning for warning in audit({"test": pairs}, {}).warnings()) == flagged


def test_kinds_of_pair_follow_the_stated_rules():
    pairs = pairs_of(("Has COPD.", "b", "x"), ("Seen [**2101**].", "Denies pain", "x"), ("s/p 2 falls", "Nothing", "x"))
    assert features(pairs) == {"numbers": [2], "abbreviations": [0, 2], "negation": [1, 2]}


def test_healthver_shows_its_overlap_and_its_one_sided_accuracy(data, cli):
    result = json.loads(cli("inspect", data / "healthver", "--json")[1])
    assert result["overlaps"][0]["premises"] == pytest.approx(0.92, abs=0.005)
    assert result["one_sided"][0]["premise"] == pytest.approx(0.61, abs=0.015)
    assert result["one_sided"][0]["majority"] == pytest.approx(0.40, abs=0.005)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("K > 5", "K < 5", False),
        ("K >= 5", "K > 5", False),
        ("It is HER2+.", "It is HER2-.", False),
        ("It is HER2.", "It is HER2-.", False),
        ("ER-/PR+", "ER+/PR-", False),
        ("Gave 2.5 mg", "Gave 25 mg", False),
        ("Gave 2,5 mg", "Gave 25 mg", False),
        ("Gave .5 mg", "Gave 5 mg", False),
        ("1-2 tabs", "12 tabs", False),
        ("1/2 tab", "1-2 tab", False),
        ("0,125 mg", "0125 mg", False),
        ("1 1/2 tabs", "11/2 tabs", False),
        ("BE -4", "BE 4", False),
        ("Culture (-)", "Culture", False),
        ("HIV -ve", "HIV +ve", False),
        ("Gave 2.5 mg.", "gave 2 . 5mg", True),
        ("1,000 mg", "1000 mg", True),
        ("A well-known 5-day course.", "a well - known 5 day course", True),
        ("COVID-19, K>5.", "covid 19 k > 5", True),
        ("他发烧，用了５片。", "他 发烧, 用了5片", True),
        ("用了２．５片", "用了25片", False),
        ("ไม่\u200bดี", "ไม่ดี", True),
    ],
)
def test_signs_and_numbers_tell_texts_apart_and_other_punctuation_does_not(one, other, same):
    profile = audit({"train": pairs_of(("p", one, "yes"), ("p", other, "no"))}, {}).profiles[0]
    assert (profile.duplicates, profile.conflicts) == (same, same)


def test_shared_hypotheses_are_a_leak():
    train, dev = (
        pairs_of(*((f"{prefix}{index}", f"h{index % period}", "yes") for index in range(8)))
        for prefix, period in (("a", 2), ("b", 4))
    )
    result = audit({"train": train, "dev": dev}, {})
    assert result.leaks() == ["dev overlaps train: of its rows, 50.0% share their hypothesis with train"]


@pytest.mark.parametrize(
    ("target", "other", "expected"),
    [
        ("entailment neutral contradiction", "entailment neutral conflict", "has 'conflict' and lacks 'contradiction'"),
        ("entailment neutral contradiction", "entailment neutral", "it lacks 'contradiction'"),
        ("entailment not_entailment", "entailment neutral contradiction", ""),
        ("entailment neutral", "similar different", ""),
    ],
)
def test_sets_that_share_only_some_labels_are_named(target, other, expected):
    train, first = (
        pairs_of(*((labels, f"{labels}{label}", label) for label in labels.split())) for labels in (target, other)
    )
    result = [text for text in audit({"train": train}, {"first": first}).warnings() if "only some" in text]
    assert len(result) == (1 if expected else 0)
    assert all(text.startswith("first (intermediate)") and expected in text for text in result)


UNSPACED_WORDS = {  # subjects, the adverb of each label, and predicates
    "Chinese": ("老师 医生 学生 护士 工人 邻居", "已经 大概 从未", "看书 喝茶 开车 写信 种花 修门"),
    "Japanese": ("猫は 犬は 兄は 姉は 母は 父は", "もう たぶん けっして", "走る 泳ぐ 眠る 歌う 帰る 笑う"),
    "Thai": ("ครู หมอ แมว เด็ก พ่อ แม่", "เคย อาจจะ ไม่เคย", "วิ่ง กินข้าว นอน ว่ายน้ำ อ่าน ร้องเพลง"),
}


@pytest.mark.parametrize("language", UNSPACED_WORDS)
def test_a_hypothesis_without_spaces_that_gives_the_label_away_is_found(language):
    subjects, adverbs, predicates = map(str.split, UNSPACED_WORDS[language])
    rows = [
        (subject + adverb + predicate, label)
        for subject in subjects
        for predicate in predicates
        for adverb, label in zip(adverbs, "xyz", strict=True)
    ]
    shuffled = random.Random(0).sample(rows, len(rows))
    result = audit({"train": pairs_of(*((f"p{row}", *pair) for row, pair in enumerate(shuffled)))}, {})
    assert result.one_sided[0].hypothesis > 0.9
    assert ["the hypothesis alone predicts" in leak for leak in result.leaks()] == [True]


@pytest.mark.parametrize(
    ("text", "n_words"),
    [("他有COPD，不发烧。", 6), ("猫はベッドで 2 回", 8), ("ไม่ดี", 3), ("Café au lait.", 3), ("열이 없다", 2)],
)
def test_each_letter_of_a_script_without_spaces_counts_as_a_word(text, n_words):
    assert audit({"train": pairs_of((text, "word", "yes"))}, {}).profiles[0].words == (n_words + 1,) * 3


def test_an_abbreviation_is_found_inside_a_script_without_spaces():
    assert features(pairs_of(("他有COPD吗", "有", "x"), ("他有病", "有", "x")))["abbreviations"] == [0]


def test_a_sentence_without_spaces_is_not_quoted_as_a_column_name(cli, tmp_path):
    for row, is_quoted in (("患者昨天发高烧,患者没有发烧,矛盾", False), ("前提,假设,标签", True)):
        (tmp_path / "pairs.csv").write_text(f"{row}\n")
        status, _, said = cli("inspect", tmp_path / "pairs.csv")
        assert (status, row[:2] in said) == (2, is_quoted)
