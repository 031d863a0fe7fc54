import pytest

from nlichain.trainables.prompting.answers import answer_words, read_label, without_answer

TWO = ["contain", "not contain"]
PLAIN = ["entailment", "not entailment"]
THREE = ["contradiction", "entailment", "neutral"]


@pytest.mark.parametrize(
    ("reply", "answers", "reasoned", "label"),
    [
        ("Contain.", TWO, False, 0),
        ("It contains the answer", TWO, False, 0),
        ("not contain", TWO, False, 1),
        ("**Not_Contain**", TWO, False, 1),
        ("The sentence doesn't contain it.", TWO, False, 1),
        ("It does not explicitly contain the answer", TWO, False, 1),
        ("not\ncontain", TWO, False, 1),
        ("It does not appear to really contain it", TWO, False, 1),
        ("contain or not contain", TWO, False, None),
        ("a container", TWO, False, None),
        ("Not contain. The answer is missing; it only contains a date.", TWO, True, 1),
        ("The sentence contains a date.\nAnswer: No", TWO, True, None),
        ("It does not, however, contain the answer", TWO, False, 1),
        ("Nothing in the sentence contains the answer", TWO, False, 1),
        ("It contains a date. So the answer is not contain, as it contains no more", TWO, True, 1),
        ("", TWO, False, None),
        ("non-entailment", PLAIN, False, 1),
        ("It is not an entailment", PLAIN, False, 1),
        ("It is not entailment", THREE, False, None),
        ("Not a contradiction, so neutral", THREE, False, 2),
        ("Either neutral, maybe entailment", THREE, False, None),
        ("It could contain it, but no.\nAnswer: not contain", TWO, True, 1),
        ("Answer: contain. The rest does not contain more.", TWO, True, 0),
        ("It might not contain it. On reflection: contain", TWO, True, 0),
        ("<think>neutral?</think>entailment", THREE, False, 1),
        ("Neutral. No, wait.\n</think>\n\nentailment", THREE, False, 1),
        ("Answer: neutral? I am in <think> tags.</think>entailment", THREE, True, 1),
        ("neutral</think>contradiction</think>entailment", THREE, False, 1),
        ("[THINK]Answer: neutral[/THINK]entailment", THREE, False, 1),
        ("<think>Answer: neutral", THREE, True, None),
        ("Answer: neutral</think>", THREE, True, None),
    ],
)
def test_a_reply_names_a_label_or_none(reply, answers, reasoned, label):
    assert read_label(reply, answers, reasoned) == label


@pytest.mark.parametrize("opening", ["<think>", ""])
def test_thinking_is_no_part_of_a_rationale(opening):
    assert without_answer(f"{opening}Hmm. The answer is?</think>\nIt says so.\nAnswer: true") == "It says so."


def test_aligned_answers_follow_meanings_and_the_users_own_words():
    assert answer_words(["entailment", "not_entailment"], ["yes", "no"], True, {}) == TWO
    assert answer_words(THREE, ["refutes", "supports", "neutral"], True, {"refutes": "wrong"}) == [
        "wrong",
        "true",
        "unknown",
    ]
