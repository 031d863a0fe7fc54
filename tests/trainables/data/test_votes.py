"""Several annotations of one pair, as annotation tools export them."""

import json

import pandas as pd
import pytest

from nlichain.trainables import InputError
from nlichain.trainables.data.annotations.votes import TIE, agreement
from nlichain.trainables.data.reading.columns import Layout
from nlichain.trainables.data.reading.reader import EveryPair, read_pairs

E, N, C = "entailment", "neutral", "contradiction"
ANNOTATIONS = {"a": [N, E, E], "b": [C, C, C], "c": [E, N]}


def written(tmp_path, rows, name="pairs.jsonl"):
    if name.endswith(".csv"):
        pd.DataFrame(rows).to_csv(tmp_path / name, index=False)
    else:
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)) if name.endswith("l") else json.dumps(rows))
    return tmp_path / name


def pair(key, **more):
    return {"premise": "p", "hypothesis": key, **more}


def row_per_vote(columns):
    """Return one row for each annotation, ordered by annotator."""
    votes = sorted((index, key, label) for key, labels in ANNOTATIONS.items() for index, label in enumerate(labels))
    return [pair(key, label=label, **columns(key, index)) for index, key, label in votes]


def annotation(*choices, name="verdict", **more):
    return {"result": [{"from_name": name, "type": "choices", "value": {"choices": list(choices)}}], **more}


def task(key, *annotations, **data):
    return {"id": key, "data": pair(key, **data), "annotations": list(annotations), "predictions": [annotation(N)]}


def labels_of(pairs):
    return {pair.hypothesis: pair.label for pair in pairs.pairs}


FORMS = {
    "list.jsonl": [pair(key, label=labels) for key, labels in ANNOTATIONS.items()],
    "list.csv": [pair(key, annotator_labels=labels) for key, labels in ANNOTATIONS.items()],
    "choices.csv": [pair(key, label=json.dumps({"choices": labels})) for key, labels in ANNOTATIONS.items()],
    "task-ids.csv": row_per_vote(lambda key, index: {"id": key, "annotator": index}),
    "row-ids.csv": row_per_vote(lambda key, index: {"id": f"{key}{index}", "Rater ID": index}),
    "no-ids.jsonl": row_per_vote(lambda key, index: {"_annotator_id": f"s-{index}", "answer": "accept"}),
    "no-annotators.csv": row_per_vote(lambda key, index: {"id": key}),
    "studio.json": [task(key, *map(annotation, labels)) for key, labels in ANNOTATIONS.items()],
}


@pytest.mark.parametrize("name", FORMS)
def test_the_majority_wins_and_a_tie_is_skipped(tmp_path, name):
    pairs = read_pairs(written(tmp_path, FORMS[name], name))
    assert (labels_of(pairs), len(pairs), pairs.skipped) == ({"a": E, "b": C}, 2, {TIE: 1})
    result = agreement(pairs.tallies)
    assert (result.pairs, result.opinions, result.unanimous, result.pairwise) == (3, 8, 1 / 3, 0.5)


def test_a_file_for_each_annotator_is_one_set(tmp_path):
    for user in ("ana", "ben"):
        written(tmp_path, [pair("a", id=1, label=[E]), pair("b", id=2, label=[C] * (user == "ben"))], f"{user}.jsonl")
    pairs = read_pairs(tmp_path / "*.jsonl")
    assert (labels_of(pairs), len(pairs), pairs.skipped) == ({"a": E, "b": C}, 2, {})


def test_a_column_of_annotators_can_be_named_and_each_has_one_vote(tmp_path):
    path = written(
        tmp_path, [pair("a", label=label, who=who) for who, label in zip("xxxyz", [N, N, N, E, E], strict=True)]
    )
    assert len(read_pairs(path)) == 5
    assert [pair.label for pair in read_pairs(path, Layout({"annotator": "who"})).pairs] == [E]


def test_copies_and_other_patients_are_not_annotations_of_one_pair(tmp_path):
    assert len(read_pairs(written(tmp_path, [pair("a", id=1, label=E)] * 3))) == 3
    assert len(read_pairs(written(tmp_path, [pair("a", label=E, annotator="x")] * 3))) == 3
    assert (
        len(read_pairs(written(tmp_path, [pair("a", label=E, annotator=index, patient=index) for index in range(3)])))
        == 3
    )


def test_alpha_is_that_of_krippendorffs_worked_example():
    """From "Computing Krippendorff's Alpha-Reliability" (2011), part C: nominal, four observers, gaps."""
    units = ["111", "2232", "3333", "3333", "2222", "1234", "4444", "1121", "2222", "555", "11"]
    tallies = {tuple(sorted(unit)): sum(sorted(unit) == sorted(other) for other in units) for unit in units}
    assert agreement(tallies).alpha == pytest.approx(0.743, abs=0.0005)
    assert agreement({(E, E): 4}).alpha is None


@pytest.mark.parametrize(
    ("column", "kept", "refused", "reason"),
    [
        ("answer", "accept", "reject", "rejected"),
        ("answer", "accept", "ignore", "ignored"),
        ("was_cancelled", False, True, "cancelled"),
        ("AssignmentStatus", "Approved", "Rejected", "rejected"),
    ],
)
@pytest.mark.parametrize("name", ["pairs.jsonl", "pairs.csv"])
def test_a_row_that_its_tool_refuses_is_not_gold(tmp_path, name, column, kept, refused, reason):
    path = written(tmp_path, [pair("a", label=E, **{column: kept}), pair("b", label=N, **{column: refused})], name)
    assert (labels_of(pairs := read_pairs(path)), pairs.skipped) == ({"a": E}, {f"marked as {reason} in `{column}`": 1})
    assert len(read_pairs(path, Layout(where={column: [str(kept), str(refused)]}))) == 2
    with pytest.raises(InputError, match=f"no pairs; 1 skipped: marked as {reason}"):
        read_pairs(written(tmp_path, [pair("b", label=N, **{column: refused})], name))


def test_a_status_counts_only_beside_annotators(tmp_path):
    rows = [pair("a", label=E, status="cancelled"), pair("b", label=N, status="done")]
    assert len(read_pairs(written(tmp_path, [row | {"reviewer": "x"} for row in rows]))) == 2
    assert len(read_pairs(written(tmp_path, [row | {"annotator": "x"} for row in rows]))) == 1


def test_answers_to_questions_are_not_statuses(tmp_path):
    rows = [pair("a", label=E, answer="rejected"), pair("b", label=N, answer="a kidney")]
    assert len(read_pairs(written(tmp_path, rows))) == 2


def test_rejecting_a_label_is_a_vote_against_it(tmp_path):
    votes = {"a": [(E, "accept"), (E, "reject"), (E, "reject")], "b": [(C, "accept"), (N, "reject"), (C, "ignore")]}
    rows = [
        pair(key, label=label, answer=answer, _annotator_id=index)
        for key, values in votes.items()
        for index, (label, answer) in enumerate(values)
    ]
    pairs = read_pairs(written(tmp_path, rows))
    assert (labels_of(pairs), pairs.skipped) == ({"b": C}, {"marked as rejected in `answer`": 1})
    assert agreement(pairs.tallies).pairwise == pytest.approx(1 / 3)


def test_argillas_discarded_responses_do_not_vote(tmp_path):
    states = {"a": ["discarded", "discarded", "submitted"], "b": ["discarded"] * 3}
    flat = [
        pair(key, **{"label.responses": [N, N, E], "label.responses.status": values}) for key, values in states.items()
    ]
    assert labels_of(read_pairs(written(tmp_path, flat, "flat.csv"))) == {"a": E}
    responses = [{"value": label, "status": state} for label, state in zip([N, N, E], states["a"], strict=True)]
    nested = written(tmp_path, [pair("a", responses={"label": responses})])
    assert labels_of(read_pairs(nested, Layout({"label": "responses.label"}))) == {"a": E}


@pytest.mark.parametrize("name", ["pairs.jsonl", "pairs.csv"])
def test_one_hot_labels_are_refused(tmp_path, name):
    rows = [pair("a", label=[0, 1, 0]), pair("b", label=[1, 0, 0])]
    with pytest.raises(InputError, match="one-hot vectors"):
        read_pairs(written(tmp_path, rows, name))
    assert len(read_pairs(written(tmp_path, [*rows, pair("c", label=[1, 1, 0])], name))) == 3


def test_a_label_that_came_with_the_data_is_never_mistaken_for_the_annotators(tmp_path):
    def answered(value):
        return written(tmp_path, [task("a", {"result": [{"from_name": "nli", "value": value}]}, label=N)], "p.json")

    assert labels_of(read_pairs(answered({"taxonomy": [["nli", E]]}))) == {"a": E}
    assert not read_pairs(answered({"text": ["looks right"]})).labelled
    flat = written(tmp_path, [pair("a", label=N, nli=E, annotation_id=1)], "p.csv")
    assert "`columns: {label: nli}`" in read_pairs(flat).notes[0]


def test_prodigys_choice_overrides_the_label_that_it_was_shown(tmp_path):
    path = written(tmp_path, [pair("a", label=N, accept=[E], answer="accept")])
    assert labels_of(read_pairs(path)) == {"a": E}


def test_label_studio_counts_only_what_annotators_submitted(tmp_path):
    tasks = [
        task("unseen", label=N),
        task("skipped", annotation(E, was_cancelled=True)),
        task("one left", annotation(E, was_cancelled=True), annotation(C), label=N),
        task("settled", annotation(N), annotation(N), annotation(E, ground_truth=True)),
    ]
    pairs = read_pairs(written(tmp_path, tasks, "project.json"))
    assert (labels_of(pairs), pairs.pairs[0].id) == ({"one left": C, "settled": E}, "one left")
    assert pairs.skipped == {"marked as cancelled in `was_cancelled`": 1, "no label": 1}


def test_of_several_questions_in_label_studio_none_is_guessed(tmp_path):
    both = {"result": annotation(E)["result"] + annotation("typo", name="flaw")["result"]}
    path = written(tmp_path, [task("a", annotation("typo", name="flaw"), label=N), task("b", both)], "project.json")
    assert not read_pairs(path).labelled
    assert labels_of(read_pairs(path, Layout({"label": "verdict"}))) == {"b": E}


def test_a_file_of_labels_is_put_to_the_vote_too(tmp_path):
    texts = written(tmp_path, [pair(key, id=key) for key in "abcd"])
    rows = [{name: row[name] for name in ("id", "annotator", "label")} for row in FORMS["task-ids.csv"]]
    labels = written(tmp_path, [*rows, {"id": "d", "annotator": 0, "label": "NA"}], "labels.csv")
    pairs = read_pairs(texts, label_file=labels)
    assert (labels_of(pairs), pairs.skipped) == ({"a": E, "b": C}, {TIE: 1, "no label": 1})
    with pytest.raises(InputError, match=r"id a appears twice.*`annotator`"):
        read_pairs(
            texts, label_file=written(tmp_path, [{"id": r["id"], "label": r["label"]} for r in rows], "bare.jsonl")
        )


@pytest.mark.parametrize(("name", "rows"), [("task-ids.csv", 3), ("studio.json", 3), ("row-ids.csv", 8)])
def test_every_id_is_there_to_predict_and_each_pair_is_scored_once(tmp_path, name, rows):
    every = EveryPair(written(tmp_path, FORMS[name], name), Layout())
    pairs = list(every)
    assert (len({pair.id for pair in pairs}), [pair.label for pair in pairs if pair.label]) == (rows, [E, C])
    assert f"1 pairs not scored: {TIE}" in every.notes


def test_repeated_annotations_that_begin_after_the_first_row_are_voted_on_too(tmp_path):
    pairs = list(EveryPair(written(tmp_path, [pair("z", id="z"), *FORMS["task-ids.csv"]]), Layout()))
    assert [pair.label for pair in pairs] == [None, E, C, None]


@pytest.mark.parametrize("name", ["task-ids.csv", "row-ids.csv", "no-ids.jsonl"])
@pytest.mark.parametrize("changes", [{}, {"id": "new"}])
def test_an_opinion_that_was_saved_again_counts_once(tmp_path, name, changes):
    again = FORMS[name][0] | (changes if name == "row-ids.csv" else {})
    pairs = read_pairs(written(tmp_path, [*FORMS[name], again, again], name))
    assert (labels_of(pairs), len(pairs), pairs.skipped) == ({"a": E, "b": C}, 2, {TIE: 1})


def test_two_tasks_with_the_same_text_keep_their_own_votes(tmp_path):
    rows = [pair("a", id=key, annotator=who, label=label) for key, label in [(1, E), (2, N)] for who in "xy"]
    assert [pair.label for pair in read_pairs(written(tmp_path, rows)).pairs] == [E, N]


@pytest.mark.parametrize("who", [lambda number: number, lambda number: {"id": number, "email": "x"}])
def test_one_person_has_one_vote_on_a_label_studio_task(tmp_path, who):
    votes = [annotation(label, completed_by=who(person)) for person, label in [(1, N)] * 3 + [(2, E), (3, E)]]
    pairs = read_pairs(written(tmp_path, [task("a", *votes)], "project.json"))
    assert (labels_of(pairs), pairs.tallies) == ({"a": E}, {(E, E, N): 1})


@pytest.mark.parametrize("first_ids", [(1, 41, 207), (1, 1, 1), (1, 1, 207)])
@pytest.mark.parametrize("annotators", [(1, 1, 1), ("admin",) * 3, ("ana", "ben", "cy"), None])
def test_exports_from_each_persons_own_installation_are_put_to_the_vote(tmp_path, first_ids, annotators):
    for person, first_id in enumerate(first_ids):
        votes = [(key, labels[person]) for key, labels in ANNOTATIONS.items() if person < len(labels)]
        rows = [
            pair(key, id=number, annotator=annotators[person], label=label)
            if annotators
            else task(key, annotation(label, completed_by=1)) | {"id": number}
            for number, (key, label) in enumerate(votes, first_id)
        ]
        written(tmp_path, rows, f"export-{person}.{'csv' if annotators else 'json'}")
    pairs = read_pairs(tmp_path / "export-*")
    assert (labels_of(pairs), len(pairs), pairs.skipped) == ({"a": E, "b": C}, 2, {TIE: 1})


def test_files_that_repeat_their_pairs_without_naming_annotators_get_a_warning(tmp_path):
    for number in range(3):
        written(tmp_path, [pair("a", id=number, label=[E])], f"{number}.jsonl")
    assert "add a column `annotator`" in read_pairs(tmp_path / "*.jsonl").notes[0]


@pytest.mark.parametrize("people", [["ana", "Ana", "ana", "ben", "cy"], [1, 1.0, 1, 2, 3]])
def test_one_person_in_several_files_has_one_vote(tmp_path, people):
    for number, (who, label) in enumerate(zip(people, [N, N, N, E, E], strict=True)):
        written(tmp_path, [pair("a", id=number, annotator=who, label=label)], f"{number}.csv")
    assert [pair.label for pair in read_pairs(tmp_path / "*.csv").pairs] == [E]


@pytest.mark.parametrize("name", ["pairs.jsonl", "pairs.csv"])
def test_rejections_of_one_fixed_label_are_the_second_class(tmp_path, name):
    answers = {"a": "accept", "b": "reject", "c": "ignore"}
    path = written(tmp_path, [pair(key, label="ENTAILMENT", answer=answer) for key, answer in answers.items()], name)
    for layout, labels in [(Layout(), [E, "not_entailment"]), (Layout({"label": "answer"}), ["accept", "reject"])]:
        pairs = read_pairs(path, layout)
        assert (list(labels_of(pairs).values()), pairs.skipped) == (labels, {"marked as ignored in `answer`": 1})
        assert set(pairs.names) == set(labels)


def test_rejections_are_no_class_if_each_file_shows_another_label(tmp_path):
    for label in (E, C):
        rows = [pair(label, label=label, answer="accept"), pair(f"not {label}", label=label, answer="reject")]
        written(tmp_path, rows, f"{label}.jsonl")
    assert labels_of(read_pairs(tmp_path / "*.jsonl")) == {E: E, C: C}


@pytest.mark.parametrize("name", ["min.json", "export.csv"])
@pytest.mark.parametrize("paths", [[[N]], [["not entailed", N]], [["not entailed"], ["not entailed", N]]])
def test_a_taxonomys_label_is_the_end_of_its_path(tmp_path, name, paths):
    label = [{"taxonomy": paths}]
    rows = [pair("a", label=json.dumps(label) if name.endswith("csv") else label)]
    assert labels_of(read_pairs(written(tmp_path, rows, name))) == {"a": N}
