import pytest

from nlichain.trainables.prompting.completions import Malformed, ServerError, read_completion
from nlichain.trainables.prompting.replies import CUT, SPENT, UNFINISHED

THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "false?"}]}
PROMPT = "Decide.\n\nPremise: Jane Roe has a temperature of 39.\nHypothesis: She is ill."


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    ("message", "finish", "usage", "expected"),
    [
        ({"content": [THINKING, text("tr"), text("ue")]}, "stop", {}, ("true", None)),
        ({"content": [{"type": "reasoning", "text": "false"}, "true", None]}, "stop", {}, ("true", None)),
        ({"content": "true", "reasoning_content": "false"}, "stop", {}, ("true", None)),
        ({"content": [{"type": "refusal", "refusal": "No."}]}, "stop", {}, ("", "the model refused")),
        ({"content": []}, "stop", None, ("", "the reply has no content")),
        ({"content": [THINKING]}, "length", {}, ("", SPENT)),
        ({"content": None}, "length", {}, ("", SPENT)),
        ({"content": ""}, "stop", {"completion_tokens": 64}, ("", SPENT)),
        ({"content": "<think>true"}, "length", {}, ("<think>true", SPENT)),
        ({"content": "It"}, "length", {"completion_tokens_details": {"reasoning_tokens": 63}}, ("It", SPENT)),
        ({"content": "It"}, "length", {"completion_tokens_details": {"reasoning_tokens": 0}}, ("It", CUT)),
        ({"content": "<think>true"}, "stop", {}, ("<think>true", UNFINISHED)),
        ({"content": None, "reasoning": "true"}, "stop", {"completion_tokens": "9"}, ("", UNFINISHED)),
    ],
)
def test_a_completion_gives_its_text_or_its_fault(message, finish, usage, expected):
    reply = read_completion(
        {"choices": [{"message": message, "finish_reason": finish}], "usage": usage, "error": None}, 64
    )
    assert (reply.text, reply.fault) == expected


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"error": {"code": 429, "message": "Slow down."}}, 429, "429 Slow down"),
        ({"choices": [], "error": {"code": "context_length_exceeded", "message": "Long"}}, 400, "400 Long"),
        ({"choices": [{"message": {"content": "true"}, "error": {"code": 502, "message": "Gone"}}]}, 502, "502 Gone"),
        ({"choices": [{"message": {"content": "true"}, "finish_reason": "error"}]}, 500, "the reply ended in an error"),
        ({"error": "Unexpected endpoint"}, 500, "Unexpected endpoint"),
        ({"object": "error", "code": 404, "message": "No model"}, 404, "404 No model"),
        ([{"error": {"code": 403, "message": "Not sk-secret\x1b[2J"}}], 403, "403 Not <key>?[2J"),
        (
            {"error": {"code": 400, "message": "Provider", "metadata": {"raw": '{"error": {"message": "No seed"}}'}}},
            400,
            "400 Provider: No seed",
        ),
        ({"error": {"code": 403, "message": "Flagged", "metadata": {"flagged_input": PROMPT}}}, 403, "403 Flagged"),
        ({"detail": [{"loc": ["body", "seed"], "msg": "No", "input": PROMPT}]}, 500, "body.seed: No"),
    ],
)
def test_an_error_in_a_200_has_a_status_and_the_servers_words(body, status, message):
    with pytest.raises(ServerError) as caught:
        read_completion(body, 64)
    assert (caught.value.status, caught.value.safe_message(PROMPT, "sk-secret"), str(caught.value)) == (
        status,
        message,
        "",
    )


@pytest.mark.parametrize("message", [f"Bad: {PROMPT!r}", "Bad: Roe has a temperature", "Near 'Jane Roe'"])
def test_words_that_repeat_the_prompt_are_withheld(message):
    assert ServerError({"message": message}, 400).safe_message(PROMPT, "") == (
        "400 (its message repeats the prompt, and is withheld)"
    )


@pytest.mark.parametrize("body", ["busy", None, [], {}, {"choices": 3}])
def test_anything_else_is_malformed(body):
    with pytest.raises(Malformed):
        read_completion(body, 64)
