"""Decides which pairs of a labelled file are scored, and under which labels. `predict` and `evaluate` both use it."""

import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.ensembling.evaluation.scores import Scored
from nlichain.ensembling.serving.export import Bundle, EnsembleConfig
from nlichain.trainables.common.metrics import Metric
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

MOST_LISTED = 5  # unknown labels in a message
UNRECORDED = (
    "this model does not record the pairs that trained or selected it, so any such pairs are scored too, and make the "
    "score too high. To record them, run `nlichain export` again, while the study's data files are in place"
)


class Unscorable(Exception):
    """No pair of a labelled file can be scored. The message says why, and what to do."""


@dataclass(frozen=True)
class Truth:
    """The pairs of a file that a model is scored on, with their true labels.

    Attributes:
        rows: The rows of the file that are scored.
        labels: The names of the labels that are scored, sorted as in a `Pool`.
        gold: For each of `rows`, the index of its true label.
        match: For each of the model's outputs, the index of the label that it counts as, or None if it is dropped.
        seen: The number of pairs that are left out because they trained or selected the model. None means unknown.
        merged: A sentence that says how the model's or the file's labels were merged, or None if they were not.
        warnings: The reasons why other labelled pairs are left out, or why the score may mislead.
    """

    rows: np.ndarray
    labels: tuple[str, ...]
    gold: np.ndarray
    match: tuple[int | None, ...]
    seen: int | None
    merged: str | None
    warnings: list[str]

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Convert the model's probabilities [rows, outputs] to those of `labels`, as zero-shot scoring does."""
        from nlichain.trainables.models.heads import merge  # imports torch

        return merge(outputs, self.match)

    def scored(self, outputs: np.ndarray, groups: np.ndarray) -> Scored:
        """Return the predictions to score, given the model's probabilities and the group number of each of `rows`."""
        pool = Pool([""] * len(self.rows), self.labels, self.gold, groups, {})
        return Scored(pool, self.probabilities(outputs).argmax(1))


def truth_of(
    config: EnsembleConfig,
    labels: Sequence[str | None],
    names: Mapping[str, str],
    seen: np.ndarray | None,
    given: Layout,
) -> Truth:
    """Return the pairs to score: those that have one of the model's labels, and did not train or select the model.

    Args:
        config: The model's configuration.
        labels: The standard name of each pair's label, or None for a pair without one. Some pair must have one.
        names: The file's name for each label, by its standard name.
        seen: Whether each pair trained or selected the model, or None if the model does not record that.
        given: The options that the user gave. A label that they name is one of the file's, even if no pair has it.

    Raises:
        Unscorable: The model has seen every pair, or has too few of the file's labels.
    """
    counts = Counter(filter(None, labels))
    named = {meaning_of(label_name(meaning), {}) for meaning in given.labels.values()}
    name_of = {NOT_ENTAILMENT: NOT_ENTAILMENT} | dict(zip(config.meanings, config.scored_names, strict=True))
    if config.test_score and {name_of.get(label) for label in counts} == set(config.test_score["labels"]):
        named |= set(config.meanings)  # the study's test split lacks the same labels, and was scored without merging
    task = _task(config, {*counts, *(named & {*config.meanings})})
    task.sort(key=name_of.__getitem__)
    index_of = {meaning: index for index, meaning in enumerate(task)}
    if NOT_ENTAILMENT in index_of:
        index_of = dict.fromkeys((NEUTRAL, CONTRADICTION), index_of[NOT_ENTAILMENT]) | index_of
    warnings = []
    if unknown := sorted(counts.keys() - index_of.keys()):
        listed = ", ".join(f"'{names[label]}'" for label in unknown[:MOST_LISTED])
        if len(unknown) > MOST_LISTED:
            listed += f" or {len(unknown) - MOST_LISTED:,} others"
        remedy = f"Map each to one of its labels ({', '.join(config.label_names)}) with --label NAME=MEANING"
        if len({index_of[label] for label in counts if label in index_of}) < 2:
            raise Unscorable(f"the pairs cannot be scored, because the model has no label {listed}. {remedy}")
        n_unknown = sum(counts[label] for label in unknown)
        warnings.append(f"{n_unknown:,} pairs are not scored, because the model has no label {listed}. {remedy}")
    gold = np.array([index_of.get(label or "", -1) for label in labels])
    is_known = gold >= 0
    rows = np.flatnonzero(is_known if seen is None else is_known & ~seen)
    n_seen = None if seen is None else int(is_known.sum()) - len(rows)
    if not len(rows):
        raise Unscorable(
            f"no pair can be scored, because all {n_seen:,} labelled pairs trained or selected this model. Give pairs "
            "that it has not seen"
        )
    if seen is None:
        warnings.append(UNRECORDED)
    if counts.keys() == {ENTAILMENT, NEUTRAL} and CONTRADICTION in task and CONTRADICTION not in named:
        warnings.append(
            f"no pair has the label '{name_of[CONTRADICTION]}', so each prediction of it counts as an error. If "
            f"'{names[NEUTRAL]}' means not entailment here, as in SciTail, add --label "
            f"{shlex.quote(names[NEUTRAL])}=not_entailment"
        )
    match = match_head(config.meanings, task)
    assert match is not None, "`_task` returns only labels that the model's match"
    merged = _merge_sentence(config, task, {label: names[label] for label in counts})
    return Truth(rows, tuple(name_of[meaning] for meaning in task), gold[rows], match, n_seen, merged, warnings)


def _task(config: EnsembleConfig, in_file: set[str]) -> list[str]:
    """Return the standard names of the labels to score: a two-way file's if the model fits them, or else its own."""
    task = [ENTAILMENT, NOT_ENTAILMENT] if NOT_ENTAILMENT in in_file else sorted(in_file)
    return task if match_head(config.meanings, task) else list(config.meanings)


def _merge_sentence(config: EnsembleConfig, task: Collection[str], in_file: Mapping[str, str]) -> str | None:
    """Return the sentence that says how the labels of the model or of the file were changed to those of `task`."""
    of_model = [
        f"'{name}'" for name, label in zip(config.label_names, config.meanings, strict=True) if label not in task
    ]
    of_file = [f"'{in_file[label]}'" for label in (CONTRADICTION, NEUTRAL) if label in in_file and label not in task]
    if NOT_ENTAILMENT not in task:
        if not of_model:
            return None
        return (
            f"The pairs have two labels, so the model's {of_model[0]} is dropped, and it chooses between the other "
            "two. To keep all three, add --label neutral=neutral."
        )
    sentences = []
    if of_model:
        sentences.append(f"The model's probabilities of {' and '.join(of_model)} are merged into 'not_entailment'.")
    if of_file:
        sentences.append(f"The pairs labelled {' or '.join(of_file)} are merged into 'not_entailment'.")
    return " ".join(sentences) or None


def with_test_score(bundle: Bundle, test: Scored | None, metric: Metric) -> Bundle:
    """Return the bundle with its score on its study's test split, if it has one. `metric` is the study's."""
    if test is None:
        return bundle
    labels = [label for label, figures in test.per_class().items() if figures["support"]]
    score = {"metric": metric, "labels": labels, **test.figures()}
    return replace(bundle, config=replace(bundle.config, test_score=score))


def seen_sentence(n_seen: int | None) -> str | None:
    """Return the sentence that says how many pairs a score leaves out as seen, or None if that is unknown."""
    if n_seen is None:
        return None
    if n_seen == 0:
        return "None of these pairs trained or selected the model."
    subject = "1 pair is" if n_seen == 1 else f"{n_seen:,} pairs are"
    return f"{subject} left out of the score as seen: such pairs trained or selected the model."
