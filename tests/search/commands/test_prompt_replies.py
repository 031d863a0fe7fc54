"""The `prompt` command against servers that return reasoning, refuse requests or truncate replies."""

import json

import pytest
import yaml
from llm_server import COST, completion, number, oracle, refusal

from nlichain.search import run_prompts

pytestmark = pytest.mark.usefixtures("here")
SPENT = completion("", "length", {"prompt_tokens": 100, "completion_tokens": 64})
REFUSAL = refusal(400, "Error 1301")


def words(body):
    return oracle(body)[1]["choices"][0]["message"]["content"]


def stored(out):
    return [json.loads(path.read_text()) for path in out.glob("replies/*/*.json")]


@pytest.mark.parametrize(
    "dialect",
    [
        lambda text: f"Hmm. Answer: contain\n</think>\n\n{text}",
        lambda text: [
            {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]},
            {"type": "text", "text": text},
        ],
    ],
)
def test_thinking_is_neither_answer_nor_rationale(asking, server, dialect):
    server.script = lambda body: completion(dialect(words(body)))
    file, out = asking(shots=[4], chain_of_thought=[True])
    (row,) = run_prompts(file, out)["prompting"]
    rationales = {entry["rationale"] for entry in yaml.safe_load((out / "rationales.yaml").read_text())}
    assert (row["accuracy"], row["unparsed"], rationales - {""}) == (0.8, 0, {"Because."})


def test_a_passing_error_in_a_200_is_retried_and_then_shown(asking, server, cli):
    file, out = asking({"concurrency": 1})
    error = (200, {"error": {"code": 502, "message": "Upstream is down"}})
    server.script = lambda body: error
    status, _, stderr = cli("prompt", file, "--out", out)
    assert (status, "6 attempts: 502 Upstream is down" in stderr, stored(out)) == (1, True, [])
    server.script = lambda body: error if len(server.bodies) % 2 else oracle(body)
    assert run_prompts(file, out)["prompting"][0]["accuracy"] == 0.8


@pytest.mark.parametrize(
    ("reply", "advice", "fix", "most"),
    [
        (SPENT, "Raise `max_tokens`", {"max_tokens": 4096}, 7),
        (SPENT, "`reasoning_effort`", {"reasoning_effort": "none"}, 7),
        (refusal(400, "Could not finish the message because max_tokens"), "spent all 64", {"max_tokens": 4096}, 7),
        (completion("Okay, so the user", "length"), "Raise `max_tokens`", {"max_tokens": 4096}, 11),
        (completion("<think>Let me see:"), "{stop: []}", {"extra_body": {"stop": []}}, 7),
    ],
)
def test_reasoning_that_leaves_no_answer_stops_the_run_early(asking, server, cli, reply, advice, fix, most):
    def thinker(body):
        return oracle(body) if body["max_tokens"] > 64 or "reasoning_effort" in body or "stop" not in body else reply

    server.script = thinker
    file, out = asking({"concurrency": 64}, repeats=3)
    asked = []
    for _ in range(2):
        status, _, stderr = cli("prompt", file, "--out", out)
        assert (status, advice in stderr) == (2, True)
        asked.append(len(server.bodies))
    assert asked[0] == asked[1] <= most
    (row,) = run_prompts(*asking(fix))["prompting"]
    assert (row["accuracy"], len(server.bodies)) == (0.8, asked[0] + 20)


@pytest.mark.may_warn("replies count as wrong")
def test_odd_cut_replies_do_not_stop_the_run(asking, server):
    server.script = lambda body: SPENT if number(body) in (19, 18, 17, 3, 2) else oracle(body)
    (row,) = run_prompts(*asking(repeats=5))["prompting"]
    assert row["unparsed_reasons"] == {"reasoning used up max_tokens; raise it": 25}


@pytest.mark.may_warn("have no rationale", "replies count as wrong")
def test_rationales_that_ran_out_of_tokens_are_written_once_there_are_more(asking, server, cli):
    def rationales():
        return [bool(entry["rationale"]) for entry in yaml.safe_load((out / "rationales.yaml").read_text())]

    def thinker(body):
        too_few_tokens = number(body) >= 100 and body["max_tokens"] < (1000, 2000)[number(body) % 2]
        return SPENT if too_few_tokens else completion(f"Because. Answer: {'not ' * (number(body) % 2)}entailment")

    server.script = thinker
    way = {"shots": [2], "chain_of_thought": [True], "limit": 2}
    file, out = asking(**way)
    assert (cli("prompt", file, "--out", out)[0], len(server.bodies)) == (2, 2)
    run_prompts(*asking({"max_tokens": 1000}, **way))
    asked = len(server.bodies)
    run_prompts(file, out)
    assert (sorted(rationales()), len(server.bodies)) == ([False, True], asked)
    run_prompts(*asking({"max_tokens": 2000}, **way))
    assert rationales() == [True, True]


def test_request_fields_keep_their_types_and_a_change_sends_new_requests(asking, server):
    fields = {"seed": 7, "top_p": 0.5, "user": "007", "options": {"think": False, "order": ["a", 1e-05]}}
    run_prompts(*asking({"reasoning_effort": "Low", "extra_body": fields}, limit=1))
    run_prompts(*asking({"reasoning_effort": "low", "extra_body": fields}, limit=1))
    run_prompts(*asking({"extra_body": '{"user": "7", "stop": null}'}, limit=1))
    first, second = server.bodies
    assert json.dumps({name: first[name] for name in fields}, sort_keys=True) == json.dumps(fields, sort_keys=True)
    assert (first["reasoning_effort"], second["user"], {"stop", "reasoning_effort"} & second.keys()) == (
        "low",
        "7",
        set(),
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"extra_body": {"messages": []}}, "may not set `messages`"),
        ({"extra_body": '{"stream": true}'}, "may not set `stream`"),
        ({"extra_body": {"max_completion_tokens": 9}}, "Set `max_tokens` in the model's entry"),
        ({"extra_body": ["seed"]}, "extra_body`: the value should hold request fields"),
        ({"extra_body": '{"seed": NaN}'}, "extra_body`: the value should hold request fields"),
        ({"reasoning_effort": False}, "reasoning_effort`: the value should be a level"),
        ({"reasoning_effort": "low", "endpoint": None}, "has no `endpoint`"),
    ],
)
def test_bad_request_fields_are_refused(asking, cli, model, message):
    status, _, stderr = cli("check", asking(model)[0])
    assert (status, message in stderr) == (2, True)


@pytest.mark.parametrize(
    ("reply", "refused", "concurrency"),
    [
        (REFUSAL, {19}, 1),  # the first to be asked
        (REFUSAL, {0}, 1),  # the last
        (REFUSAL, set(range(1, 20)), 4),
        (REFUSAL, {0, *range(10, 20)}, 16),
        (refusal(413, "Error 1301"), {7}, 4),
        (refusal(403, "Error 1301", metadata={"flagged_input": "note 7"}), {7}, 4),
        ((200, {"choices": [{"error": {"code": 400, "message": "Error 1301"}}]}), {7}, 4),
    ],
)
@pytest.mark.may_warn("replies count as wrong", "scripted refused")
def test_a_refusal_of_some_prompts_leaves_those_unparsed(asking, server, cli, reply, refused, concurrency):
    server.script = lambda body: reply if number(body) in refused else oracle(body)
    file, out = asking({"concurrency": concurrency})
    status, stdout, stderr = cli("prompt", file, "--out", out)
    assert (status, "Error 1301" in stdout + stderr) == (0, True)
    asked = len(server.bodies)
    (row,) = run_prompts(file, out)["prompting"]
    assert (row["unparsed"], len(server.bodies), "Error 1301" in str(row)) == (len(refused), asked, False)


@pytest.mark.parametrize(("good", "limit"), [(0, None), (0, 2), (5, None), (19, None)])
def test_a_refusal_of_every_prompt_stops_the_run_and_is_not_stored(asking, server, cli, good, limit):
    server.script = lambda body: refusal(400, "Bad top_k") if len(server.bodies) > good else oracle(body)
    file, out = asking({"concurrency": 1}, limit=limit)
    for run in (1, 2):
        status, _, stderr = cli("prompt", file, "--out", out)
        assert (status, "Bad top_k. Correct this model's settings" in stderr) == (2, True)
        assert len(server.bodies) <= good + 7 * run
        assert [reply["fault"] for reply in stored(out)] == [None] * good
    server.script = oracle
    assert run_prompts(file, out)["prompting"][0]["unparsed"] == 0


def test_a_refusal_that_repeats_the_pair_is_withheld_and_names_no_setting(asking, server, cli):
    def echo(body):
        return refusal(400, body["messages"][0]["content"] + " temperature") if number(body) == 7 else oracle(body)

    server.script = echo
    file, out = asking()
    status, stdout, stderr = cli("prompt", file, "--out", out)
    assert (status, "is withheld" in stdout + stderr, "note 7" in stdout + stderr + str(stored(out))) == (
        0,
        True,
        False,
    )
    assert all("temperature" in body for body in server.bodies)


@pytest.mark.parametrize("words", ["`inputs` tokens + `max_tokens` must be <= 4097", "No room for max_tokens"])
@pytest.mark.may_warn("replies count as wrong", "scripted refused")
def test_a_setting_that_one_prompts_refusal_names_is_still_sent(asking, server, words):
    server.script = lambda body: refusal(400, words) if number(body) == 19 else oracle(body)
    assert run_prompts(*asking({"concurrency": 1}))["prompting"][0]["unparsed"] == 1
    assert all("max_tokens" in body for body in server.bodies if number(body) != 19)


@pytest.mark.may_warn("have no rationale", "scripted refused")
def test_one_refused_example_goes_without_a_rationale(asking, server):
    def picky(body):
        return REFUSAL if number(body) == number(server.bodies[0]) else oracle(body)

    server.script = picky
    assert run_prompts(*asking(shots=[4], chain_of_thought=[True]))["prompting"][0]["accuracy"] == 0.8


def test_a_free_refusal_does_not_let_max_cost_be_passed(asking, server, cli):
    server.script = lambda body: REFUSAL if number(body) == 19 else oracle(body)
    file, out = asking(max_cost=2.5 * COST)
    assert (cli("prompt", file, "--out", out)[0], len(server.bodies)) == (1, 3)


@pytest.fixture
def long_pair(asking, tmp_path):
    file = tmp_path / "test.jsonl"
    file.write_text(file.read_text().replace('"note 7"', f'"note 7{" and so on" * 400}"'))


@pytest.mark.usefixtures("long_pair")
@pytest.mark.may_warn("counted far fewer tokens", "replies count as wrong")
def test_a_prompt_beyond_the_window_is_not_sent_until_the_window_grows(asking, server, cli):
    file, out = asking({"window": 512})
    assert "1 of 20 prompts may not fit" in cli("check", file)[1]
    (row,) = run_prompts(file, out)["prompting"]
    assert row["unparsed_reasons"] == {"the prompt and its reply may not fit the model's window of 512 tokens": 1}
    assert sorted(map(number, server.bodies)) == [n for n in range(20) if n != 7]
    assert (run_prompts(*asking({"window": 4096}))["prompting"][0]["unparsed"], len(server.bodies)) == (0, 20)


@pytest.mark.usefixtures("long_pair")
@pytest.mark.may_warn("counted far fewer tokens", "replies count as wrong")
def test_the_servers_own_count_shows_a_cut(asking, server, cli):
    full = completion("contain", usage={"prompt_tokens": 4096, "completion_tokens": 2})
    server.script = lambda body: full if number(body) == 2 else oracle(body)
    file, out = asking()
    assert "far fewer tokens than 1 of the prompts" in "".join(cli("prompt", file, "--out", out)[1:])
    assert run_prompts(*asking({"window": 4096}))["prompting"][0]["unparsed"] == 1
