"""Decides under which labels a model is scored on a file whose labels differ from its own, such as a two-way file.

`predict`, `evaluate` and `compare` all use it, so that they give the same score.
"""

from collections.abc import Collection, Mapping, Sequence

from nlichain.trainables.data.labels import (
    CONTRADICTION,
    ENTAILMENT,
    NEUTRAL,
    NOT_ENTAILMENT,
    label_name,
    match_head,
    meaning_of,
)
from nlichain.trainables.data.reading.columns import Layout


def named_labels(given: Layout) -> set[str]:
    """Return the standard names of the labels that the user mapped some name to."""
    return {meaning_of(label_name(meaning), {}) for meaning in given.labels.values()}


def task_of(of_model: Sequence[str], in_file: Collection[str], named: Collection[str]) -> list[str]:
    """Return the labels to score: a two-way file's if the model fits them, or else the model's own.

    Args:
        of_model: The standard name of each of the model's outputs.
        in_file: The standard names of the labels of all the file's pairs, including those that are not scored.
        named: Further labels that count as the file's if the model has them, even though no pair does.
    """
    labels = {*in_file, *(label for label in named if label in of_model)}
    task = [ENTAILMENT, NOT_ENTAILMENT] if NOT_ENTAILMENT in labels else sorted(labels)
    return task if labels != set(of_model) and match_head(of_model, task) else list(of_model)


def counted_as(label: str, task: Collection[str]) -> str:
    """Return the label that a pair's true label is scored as. It is unchanged unless it joins `not_entailment`."""
    is_merged = label in (NEUTRAL, CONTRADICTION) and label not in task and NOT_ENTAILMENT in task
    return NOT_ENTAILMENT if is_merged else label


def merge_warning(of_model: Mapping[str, str], in_file: Mapping[str, str], task: Collection[str]) -> str | None:
    """Return the warning that says how the model's or the file's labels were changed to those of `task`, if they were.

    `of_model` and `in_file` give the name of each of their labels, by its standard name.
    """
    outputs = [f"'{name}'" for label, name in of_model.items() if label not in task]
    if outputs and NOT_ENTAILMENT not in task:
        return (
            f"no pair is labelled {outputs[0]}, so the model's probability of it is dropped, and the score is for its "
            "choice between the other two labels. A small sample of three-way pairs may lack that label by chance. For "
            "the three-way score, add --label neutral=neutral (in Python, labels={'neutral': 'neutral'})"
        )
    merged = []
    if outputs:
        merged.append(f"the model's probabilities of {' and '.join(outputs)}")
    if names := [f"'{name}'" for label, name in in_file.items() if counted_as(label, task) != label]:
        merged.append(f"the pairs labelled {' or '.join(names)}")
    return f"{', and '.join(merged)} are merged into 'not_entailment'" if merged else None
