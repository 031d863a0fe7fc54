"""`prompt` against a scripted OpenAI-compatible server on loopback, and `curve` beside it."""

import json
import re
import threading
from statistics import mean

import pytest
import yaml
from kit import NLICHAIN, eventually, rows_of, started, summary_of
from llm_server import COST, completion, number, oracle, refusal

from nlichain.search import run_curve, run_prompts
from nlichain.search.report.sections.prompting import overtakes

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.may_warn("replies count as wrong")
def test_figures_are_exact_and_a_second_run_asks_nothing(asking, server, cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    server.script = lambda body: completion("no idea") if number(body) == 7 else oracle(body)
    file, out = asking(shots=[0, 4], aligned_answers=[False, True], repeats=2)
    assert "240 requests" in cli("check", file)[1]
    rows = run_prompts(file, out)["prompting"]
    assert (len(rows), len(server.bodies), server.keys) == (4, 240, {"Bearer sk-secret"})
    for row in rows:
        assert (row["accuracy"], row["sd"], row["unparsed"], row["prompt_tokens"], row["completion_tokens"]) == (
            0.75,
            0,
            2,
            4000,
            80,
        )
        assert row["cost"] == pytest.approx(40 * COST)
    assert (run_prompts(file, out)["prompting"], len(server.bodies)) == (rows, 240)
    assert not any(b"sk-secret" in path.read_bytes() for path in out.rglob("*") if path.is_file())
    run_prompts(*asking({"name": "another"}))
    assert len(server.bodies) == 260  # another model is asked anew, and with one way of asking dev is not


def test_figures_are_exact_after_a_kill(asking, server):
    (file, out), released = asking({"concurrency": 2}), threading.Event()
    server.script = lambda body: oracle(body) if len(server.bodies) <= 9 or released.wait() else None
    with started(*NLICHAIN, "prompt", file, "--out", out) as process:
        eventually(lambda: len(server.bodies) > 10 or process.poll() is not None)
    released.set()
    kept, asked = len(list(out.glob("replies/*/*.json"))), len(server.bodies)
    (row,) = run_prompts(file, out)["prompting"]
    assert (kept >= 8, len(server.bodies) - asked) == (True, 20 - kept)
    assert (row["accuracy"], row["unparsed"], row["prompt_tokens"], row["cost"]) == (
        0.8,
        0,
        2000,
        pytest.approx(20 * COST),
    )


@pytest.mark.parametrize("fault", [refusal(429, headers={"Retry-After": "0.07"}), refusal(503), None, (200, "busy")])
def test_passing_faults_are_retried_a_bounded_number_of_times(asking, server, cli, fault, monkeypatch):
    waits, wait = [], threading.Event.wait
    monkeypatch.setattr(
        threading.Event, "wait", lambda self, timeout=None: waits.append(timeout) or wait(self, timeout)
    )
    (file, out), server.script = asking({"concurrency": 1}), lambda body: fault
    status, _, said = cli("prompt", file, "--out", out)
    assert (status, len(server.bodies), "gave up after 6 attempts" in said) == (1, 6, True)
    assert (0.07 in waits) == (fault is not None and fault[0] == 429)
    server.script = lambda body: fault if len(server.bodies) % 7 < 2 else oracle(body)
    assert run_prompts(file, out)["prompting"][0]["accuracy"] == 0.8


@pytest.mark.parametrize(
    ("fault", "status", "cause"),
    [
        (refusal(429, code="insufficient_quota"), 1, "insufficient_quota"),
        (refusal(401, "Bad key"), 2, "OPENAI_API_KEY"),
        (refusal(400, "API key not valid. Please pass a valid API key."), 2, "OPENAI_API_KEY"),
        ((200, {"error": {"code": 402, "message": "Buy more credits"}}), 1, "Buy more credits"),
        ((200, {"error": {"code": "invalid_api_key", "message": "Who is that?"}}), 2, "Who is that?"),
        ((200, {"choices": [{"error": {"code": "404", "message": "No such model"}}]}), 2, "No such model"),
    ],
)
def test_lasting_faults_stop_at_once_and_finished_replies_stay(asking, server, cli, fault, status, cause):
    (file, out), server.script = (
        asking({"concurrency": 1}),
        lambda body: fault if len(server.bodies) == 6 else oracle(body),
    )
    found, _, said = cli("prompt", file, "--out", out)
    assert (found, cause in said, len(server.bodies)) == (status, True, 6)
    assert (cli("prompt", file, "--out", out)[0], len(server.bodies)) == (0, 21)


@pytest.mark.may_warn("scripted refused")
def test_refused_settings_are_adapted_and_recorded(asking, server):
    def picky(body):
        name = next((name for name in ("max_tokens", "temperature", "stop") if name in body), None)
        return (
            refusal(400, f"Unsupported parameter: '{name}'", param=None if name == "stop" else name)
            if name
            else oracle(body)
        )

    server.script = picky
    (row,) = run_prompts(*asking())["prompting"]
    assert (row["accuracy"], len(row["adapted"]), server.bodies[-1]["max_completion_tokens"]) == (0.8, 3, 64)


@pytest.mark.may_warn("replies count as wrong", "scripted refused")
def test_unreadable_replies_count_as_wrong_each_with_its_reason(asking, server):
    odd = {
        1: completion(None),
        2: completion(None, refusal="No."),
        3: refusal(400, code="content_filter"),
        4: completion("contain", "length"),
    }
    server.script = lambda body: odd.get(number(body)) or oracle(body)
    (row,) = run_prompts(*asking())["prompting"]
    assert (row["accuracy"], row["unparsed"], len(row["unparsed_reasons"])) == (0.6, 4, 4)


def test_without_usage_the_cost_is_unknown(asking, server):
    server.script = lambda body: completion("contain", usage=None)
    (row,) = run_prompts(*asking())["prompting"]
    assert (row["cost"], row["prompt_tokens"], row["accuracy"]) == (None, None, 0.5)


def test_max_cost_is_never_passed(asking, server, cli):
    file, out = asking(max_cost=7.5 * COST)
    for _ in range(2):
        status, _, said = cli("prompt", file, "--out", out)
        assert (status, "max_cost" in said, len(server.bodies)) == (1, True, 7)


def test_rationales_are_asked_again_when_wrong_and_the_users_edits_are_used(asking, server):
    def rationale_writer(body):
        told = re.search(r'right reply is "(.*?)"', body["messages"][0]["content"])
        return completion(f"Second thoughts. Answer: {told[1]}") if told else oracle(body)

    server.script, (file, out) = rationale_writer, asking(shots=[10], chain_of_thought=[True])
    run_prompts(file, out)
    entries = yaml.safe_load((out / "rationales.yaml").read_text())
    assert [entry["rationale"] for entry in entries] == [
        "Second thoughts." if e["premise"][-1] in "05" else "Because." for e in entries
    ]
    assert ({entry["source"] for entry in entries}, len({entry["rationale"] for entry in entries})) == (
        {"model-labelled by scripted"},
        2,
    )
    (out / "rationales.yaml").write_text((out / "rationales.yaml").read_text().replace("Because.", "Edited."))
    run_prompts(file, out)
    assert "Reasoning: Edited." in server.bodies[-1]["messages"][0]["content"]
    stale = [entry | {"label": "another", "rationale": "Stale."} for entry in entries]
    (out / "rationales.yaml").write_text(yaml.safe_dump(stale))
    run_prompts(file, out)
    assert yaml.safe_load((out / "rationales.yaml").read_text()) == entries


@pytest.mark.may_warn("replies count as wrong")
def test_the_template_can_be_replaced(asking, server, cli, tmp_path):
    (tmp_path / "own.j2").write_text("Sentence: {{ premise }} / {{ hypothesis }}")
    run_prompts(*asking(template="own.j2", limit=3))
    assert [
        bool(re.fullmatch(r"Sentence: note \d+ / What is seen\?", b["messages"][0]["content"])) for b in server.bodies
    ] == [True] * 3
    (tmp_path / "own.j2").write_text("{{ premis }}")
    assert cli("check", asking(template="own.j2")[0])[0] == 2


@pytest.mark.plots
@pytest.mark.undertrained
def test_the_curve_starts_from_the_few_shot_examples_and_meets_the_prompts_in_one_report(asking, server, here):
    from nlichain.trainables.data.reading.reader import read_pairs

    file, out = asking(shots=[10], limit=12)
    run_prompts(file, out)
    found = run_curve(file, out)
    shown = re.findall(r"Sentence: (note 1\d\d)", server.bodies[0]["messages"][0]["content"])
    train = read_pairs(file.with_name("train.jsonl"))
    assert here[0].stage.train == train.take(int(note[-2:]) for note in shown).digest
    assert [(row["size"], row["seeds"], row["pairs"]) for row in found["curve"]] == [(10, 2, 12), (40, 2, 12)]
    assert (found["prompting"][0]["pairs"], found["trials"], summary_of(out)) == (12, [], found)
    assert all(
        words in (out / "report.html").read_text() for words in ("10 dev labels", "against the number of labels")
    )
    overlap = rows_of(out / "tables/by-overlap.csv")
    assert len({row["positives"] for row in overlap}) == 1
    assert (
        int(overlap[-1]["positives"]) + int(overlap[-1]["negatives"])
        == 12
        > int(overlap[0]["positives"]) + int(overlap[0]["negatives"])
    )
    assert (run_curve(file, out), len(here)) == (found, 4)


@pytest.mark.undertrained
def test_prompted_and_curve_models_are_compared_on_the_pairs_that_both_predicted(asking, cli):
    file, out = asking(limit=12, repeats=2)
    (prompted,) = run_prompts(file, out)["prompting"]
    point = run_curve(file, out)["curve"][-1]
    low, high = prompted["accuracy_interval"]
    assert low < prompted["accuracy"] < high
    compared = [json.loads(cli("compare", "p000", trial, "--in", out, "--json")[1]) for trial in point["trials"]]
    assert [(each["pairs"], each["a"]["score"]) for each in compared] == [(12, prompted["accuracy"])] * 2
    assert mean(each["b"]["score"] for each in compared) == pytest.approx(point["accuracy"])


@pytest.mark.parametrize(("line", "found"), [(0.4, (None, 10)), (0.65, (500, 1000)), (0.9, (1000, None))])
def test_fine_tuning_overtakes_where_it_stays_above(line, found):
    assert overtakes([10, 100, 500, 1000], [0.5, 0.7, 0.6, 0.8], line) == found
