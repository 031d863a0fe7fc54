"""Label Studio's JSON export: a task holds its pair under `data`, and each annotator's labels under `annotations`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nlichain.trainables.data.reading.columns import ROLE_NAMES, plain

Task = dict[str, Any]
_LABEL_NAMES = set(map(plain, ROLE_NAMES["label"]))


def is_task(record: Task) -> bool:
    return isinstance(record.get("data"), dict)


def questions(tasks: Iterable[Task]) -> list[str]:
    """The names of the `<Choices>` and `<Taxonomy>` that any task has an answer to."""
    asked, annotated = dict[str, None](), False
    for annotation in (each for task in tasks for each in _annotations(task)):
        asked |= {name: None for name, _ in _answers(annotation)}
        annotated = annotated or bool(annotation.get("result"))
    return list(asked) or ["label"] * annotated  # so that a label which came with the data is not taken for theirs


def as_row(task: Task, asked: Sequence[str]) -> dict[str, Any]:
    """A column for each question, and `label` for a lone one. A label that came with the data becomes `data.label`."""
    row = {name: value for name, value in task.items() if name == "id" or not isinstance(value, list | dict)}
    for name, value in (task["data"] if is_task(task) else task).items():
        row[f"data.{name}" if asked and (name in asked or plain(name) in _LABEL_NAMES) else name] = value
    annotations = _annotations(task)
    kept = [each for each in annotations if not (each.get("was_cancelled") or each.get("last_action") == "rejected")]
    answers = [
        answer for each in [each for each in kept if each.get("ground_truth")] or kept for answer in _answers(each)
    ]
    row |= {name: [label for own, labels in answers if own == name for label in labels] for name in asked}
    if len(asked) == 1 and plain(asked[0]) not in _LABEL_NAMES:
        row["label"] = row[asked[0]]
    return row | {"was_cancelled": bool(annotations) and not kept}


def _objects(value: object) -> list[Task]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _annotations(task: Task) -> list[Task]:
    return _objects(task.get("annotations") or task.get("completions"))  # its name before version 1


def _answers(annotation: Task) -> Iterator[tuple[str, list[Any]]]:
    for result in _objects(annotation.get("result")):
        name, value = str(result.get("from_name", "label")), result.get("value")
        if isinstance(value, dict) and isinstance(value.get("choices"), list):
            yield name, value["choices"]
        elif isinstance(value, dict) and isinstance(value.get("taxonomy"), list):
            yield name, [path[-1] for path in value["taxonomy"] if isinstance(path, list) and path]
