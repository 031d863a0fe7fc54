"""Conversion of Label Studio's JSON export to flat rows.

Each task in the export holds its pair under `data`, and each annotator's labels under `annotations`. A question is one
`<Choices>` or `<Taxonomy>` element of the labelling interface.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from nlichain.trainables.data.formats.cells import chosen_labels, shown
from nlichain.trainables.data.reading.columns import ROLE_NAMES, plain

JsonObject = dict[str, Any]
_LABEL_COLUMNS = frozenset(map(plain, ROLE_NAMES["label"]))


def is_task(record: JsonObject) -> bool:
    """Return whether a JSON object looks like a Label Studio task, which has an object under `data`."""
    return isinstance(record.get("data"), dict)


def question_names(tasks: Iterable[JsonObject]) -> list[str]:
    """Return the name of every `<Choices>` or `<Taxonomy>` question that is answered in at least one task.

    If the tasks have only other kinds of annotation, return ["label"]. That column then stays empty, so that a label
    which was imported with the data is not mistaken for the annotators' label.
    """
    annotated = [item for task in tasks for item in _annotations(task) if item.get("result")]
    names = dict.fromkeys(name for annotation in annotated for name in _answers(annotation))
    return ["label"] if annotated and not names else list(names)


def task_as_row(task: JsonObject, questions: Sequence[str]) -> JsonObject:
    """Flatten a task to a row that has the task's data and, for each question, a list of the annotators' labels.

    If there is only one question, its labels are also the column `label`. A label that was imported with the data is
    renamed to `data.label`. Cancelled and rejected annotations are left out, and one marked as ground truth overrides
    the others. A person who gives the same answer several times has one vote for it.
    """
    row = {name: value for name, value in task.items() if name == "id" or not isinstance(value, list | dict)}
    for name, value in (task["data"] if is_task(task) else task).items():
        row[f"data.{name}" if questions and (name in questions or plain(name) in _LABEL_COLUMNS) else name] = value
    annotations = _annotations(task)
    submitted = [
        item for item in annotations if not (item.get("was_cancelled") or item.get("last_action") == "rejected")
    ]
    ground_truth = [item for item in submitted if item.get("ground_truth")]
    for question in questions:
        votes = {
            (str(item.get("completed_by") or [position]), shown(labels).lower()): labels
            for position, item in enumerate(ground_truth or submitted)
            if (labels := _answers(item).get(question))
        }
        row[question] = [label for labels in votes.values() for label in labels]
    if len(questions) == 1 and plain(questions[0]) not in _LABEL_COLUMNS:
        row["label"] = row[questions[0]]
    return row | {"was_cancelled": bool(annotations) and not submitted}


def _objects_in(value: object) -> list[JsonObject]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _annotations(task: JsonObject) -> list[JsonObject]:
    return _objects_in(task.get("annotations") or task.get("completions"))  # Label Studio 0.x writes `completions`


def _answers(annotation: JsonObject) -> dict[str, list[Any]]:
    """Return the labels that one annotation chose, by the name of the question."""
    answers: dict[str, list[Any]] = {}
    for result in _objects_in(annotation.get("result")):
        labels = chosen_labels(result.get("value"))
        if labels != [result.get("value")]:  # other kinds of result, such as spans, are no answer to a question
            answers.setdefault(str(result.get("from_name", "label")), []).extend(labels)
    return answers
